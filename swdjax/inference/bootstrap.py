"""The paper's bootstrap: the law of √n · S(P_n^B, P_n) stands in for that of √n · S(P_n, P)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from swdjax.arrays import HostArray, namespace, real_array, require
from swdjax.calibration import calibrated
from swdjax.core import chosen, for_solver
from swdjax.inference.observations import (
    check_resampling,
    checked_level,
    contrast,
    convert_to_threefry,
    counts,
    pose_observations,
    subset,
)
from swdjax.loops import only_if
from swdjax.measure import Sample
from swdjax.replicates import Numbers, Replicates, Reweighted, replicate
from swdjax.results import result
from swdjax.runner import Runner
from swdjax.solvers.base import PerAtom, Rows, Scalar, Sides, Solver
from swdjax.solvers.choice import Task

# Pairs of subsets of each size, for the radius. On a line their distance varies most, and costs least.
MOST_PAIRS, MOST_PAIRS_ON_A_LINE = 64, 256
FEW_ROWS = 3.0  # the radius grows by this over n − 1: a small sample is usually narrower than its population


@result
class Bootstrap:
    """Replicates of √n · S(P_n^B, P_n).

    Attributes:
        distribution: one value for each resample, in the order drawn.
        error: the solver's absolute error in a replicate, on average. Monte Carlo error comes on top.
        converged: whether the solver reached its accuracy in every replicate.

    Examples:
        >>> found = bootstrap(jax.random.key(1), jax.random.normal(jax.random.key(0), (200,)), 1.0)
        >>> found.distribution.shape, found.radius([0.9, 0.95]).shape
        ((999,), (2,))
    """

    distribution: Float[Array, "resamples"]
    error: Scalar
    converged: Bool[Array, ""]
    _rows: Scalar
    _widening: Scalar

    def quantile(self, q: Any) -> Array:
        """The least replicate with a share `q` of them at or below it. The axes of `q` come last."""
        q = real_array(q, "q")
        q = q.astype(jnp.result_type(float, q)) if isinstance(q, jax.Array) else q.astype(float)
        valid = (q >= 0) & (q <= 1)
        require(valid.all(), "q must lie between 0 and 1")
        return self._ranked(_rank(q, self.distribution.shape[-1]), valid)

    def radius(self, confidence_level: Any = 0.95) -> Array:
        """The radius, in units of S, of a ball round the sample that holds its population.

        It is the quantile over √n, widened where σ is too small or the sample too few for the asymptotics.
        It is infinite for one row, and for a level that the number of resamples cannot reach.
        """
        level, valid = checked_level(confidence_level)
        count = self.distribution.shape[-1]
        ranks = _rank(level, count + 1)
        rows, widening, error = (
            figure.reshape(figure.shape + (1,) * level.ndim)
            for figure in (self._rows, self._widening, self.error)
        )
        quantile = self._ranked(ranks, valid)
        radius = (quantile * widening * (1 + FEW_ROWS / jnp.maximum(rows - 1, 1)) + error) / jnp.sqrt(rows)
        reached = jnp.broadcast_to(ranks <= count, radius.shape) & (rows > 1)
        return jnp.where(reached | jnp.isnan(quantile), radius, jnp.inf)

    def _ranked(self, ranks: HostArray, valid: HostArray) -> Array:
        values = jnp.sort(self.distribution)[..., ranks.clip(1, self.distribution.shape[-1]) - 1]
        whole = ~jnp.isnan(self.distribution).any(-1)
        return jnp.where(jnp.logical_and.outer(whole, jnp.asarray(valid)), values, jnp.nan)


def _rank(share: HostArray, count: int) -> HostArray:
    # The margin keeps a rank such as 0.95 · 1000 from rounding up, even where the share was float32.
    return namespace(share).ceil(share * count * (1 - 2e-7)).astype(int)


def bootstrap(
    key: PRNGKeyArray,
    x: Sample,
    sigma: Any,
    *,
    n_resamples: int = 999,
    rtol: float | None = None,
    solver: Solver | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Bootstrap:
    """Draw `n_resamples` values of √n · S(P_n^B, P_n), where P_n^B resamples the rows of `x`.

    Args:
        key: replicate i depends on this key and on i alone.
        x: independent observations. Rows of weight 0 are padding; other unequal weights are refused.
        sigma: the standard deviation of the smoothing.
        n_resamples: the number of replicates.
        rtol: the relative error to aim for in each replicate. Default: a trade of accuracy for speed.
        solver: one of `swdjax.solvers`. Default: chosen from the data.
        batch_size: replicates solved at a time. It changes speed and memory, and not the result.
        mesh: devices that share the replicates.
        progress: whether an eager call shows a bar.

    Examples:
        >>> x = jax.random.normal(jax.random.key(0), (200,))
        >>> bool(1 < bootstrap(jax.random.key(1), x, 1.0).quantile(0.95) < 2.5)
        True
    """
    check_resampling(key, n_resamples)
    runner, problem = Runner(batch_size, mesh, progress), pose_observations({"x": x}, sigma)
    solver = chosen(problem, solver, Task.REPLICATES, rtol)
    # At most half the rows are drawn twice, and of 256 or more it is all but certain that half are drawn.
    side = min(problem.sides.positive, max(256, problem.sides.positive // 2))
    draw_key, solver_key = jax.random.split(convert_to_threefry(key))
    scheme = Reweighted(
        for_solver(problem._replace(sides=Sides(side, side)), solver),
        Partial(_weights, draw_key, problem.weights),
    )

    most_pairs = MOST_PAIRS_ON_A_LINE if problem.points.shape[1] == 1 else MOST_PAIRS
    extra = 2 * min(n_resamples // 4 + 1, most_pairs)
    rough = replicate(
        scheme, solver, rtol, solver_key, range(-extra, max(n_resamples, solver.anchors)), runner
    )
    anchors = extra + np.arange(solver.anchors)
    replicates = calibrated(scheme, rough, -extra, anchors, solver.anchors, rtol, solver_key, runner)[0]
    return _summary(replicates, problem.weights, extra, n_resamples)


def _weights(key: PRNGKeyArray, weights: PerAtom, numbers: Numbers) -> Rows:
    """From 0 up, P_n^B − P_n. Below, two disjoint subsets: halves if the number is even, or eighths."""
    live = weights > 0
    n = live.sum(dtype=jnp.uint32)

    def subsets(key: PRNGKeyArray, number: Array) -> PerAtom:
        size = jnp.maximum(jnp.where(number % 2 == 0, n // 2, n // 8), 1).astype(int)
        first = subset(key, live, size)
        return contrast(first, subset(key, live & ~first, size), weights)

    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)
    pairs = only_if((numbers < 0).any(), lambda: jax.vmap(subsets)(keys, numbers))
    resamples = jnp.where(live[None], counts(keys, weights) - 1, 0) / n.astype(weights.dtype)
    return jnp.where(numbers[:, None] < 0, pairs, resamples)


@partial(jax.jit, static_argnames=("extra", "count"))
def _summary(replicates: Replicates, weights: PerAtom, extra: int, count: int) -> Bootstrap:
    halves, eighths = replicates.value[:extra].reshape(-1, 2).mean(0)
    values, errors, converged = replicates.at(slice(extra, extra + count))
    # Four times the rows shrink a distance by this rate: ½ where the asymptotics hold, and up to 1 where σ is
    # small. Halves are as far apart as a quarter of the rows are from P, so it leads from them to S(P_n, P).
    rate = jnp.clip(halves / eighths, 0.5, 1)
    widening = jnp.where(
        (values.mean() > 0) & (eighths > 0), jnp.maximum(1, rate * halves / values.mean()), 1
    )
    n = (weights > 0).sum(dtype=values.dtype)
    return Bootstrap(jnp.sqrt(n) * values, jnp.sqrt(n) * errors.mean(), converged.all(), n, widening)
