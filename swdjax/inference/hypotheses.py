"""Tests that hold their level at any n and σ, because the data are ranked as one more replicate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from swdjax.arrays import HostArray, known, namespace, require
from swdjax.calibration import calibrated
from swdjax.core import chosen, for_solver
from swdjax.envelope import without_derivative
from swdjax.frame import hashes
from swdjax.inference.observations import (
    check_resampling,
    contrast,
    convert_to_threefry,
    observations,
    pose_observations,
    reordered,
    subset,
)
from swdjax.measure import Measure, Sample, checked_together
from swdjax.problem import Problem, offsets, pool
from swdjax.replicates import Numbers, Redrawn, Replicates, Reweighted, Scheme, replicate
from swdjax.results import result
from swdjax.runner import Runner
from swdjax.solvers.base import UNREAD, PerAtom, Points, Rows, Scalar, Solver
from swdjax.solvers.choice import Task
from swdjax.traced import Traced

Sampler = Callable[[PRNGKeyArray, int], Any]

OBSERVED = -1  # the data's number among the replicates
# Values this close are tied: in steps of the floats, and as a share of the spread of them all.
TIED, TIED_IN_SPREAD = 160, 1e-3
DRAWS_PER_ROW, FEWEST_DRAWS = 4, 2048  # that stand for a sampler's law. They add 12% to the noise, or less


@result
class TestResult:
    """The outcome of a test.

    Attributes:
        statistic: the observed distance.
        pvalue: the share of the replicates, and the data among them, that are at least as far.
        null_distribution: the replicates' distances.
        error: the solver's absolute error in the statistic. It does not affect the level.
        converged: whether the solver reached its accuracy throughout.

    Examples:
        >>> x, y = jax.random.normal(jax.random.key(0), (2, 100))
        >>> test = two_sample_test(jax.random.key(1), x, y + 1, 0.5)
        >>> bool(test.statistic > test.null_distribution.max())
        True
    """

    __test__ = False  # keeps pytest from collecting it in users' suites

    statistic: Scalar
    pvalue: Scalar
    null_distribution: Float[Array, "resamples"]
    error: Scalar
    converged: Bool[Array, ""]


def two_sample_test(
    key: PRNGKeyArray,
    x: Sample,
    y: Sample,
    sigma: Any,
    *,
    n_resamples: int = 999,
    rtol: float | None = None,
    solver: Solver | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> TestResult:
    """Test whether `x` and `y` come from one law, by dealing their rows out again at random.

    Args:
        key: for the permutations.
        x: independent observations. Rows of weight 0 are padding; other unequal weights are refused.
        y: the same, with any number of rows.
        sigma: the standard deviation of the smoothing. It may come from `choose_sigma(x, y)`.
        n_resamples: the number of permutations. The least p-value is 1 / (n_resamples + 1).
        rtol, solver, batch_size, mesh, progress: as for `bootstrap`.

    Examples:
        >>> x, y = jax.random.normal(jax.random.key(0), (2, 100))
        >>> round(float(two_sample_test(jax.random.key(1), x, y + 1, 0.5).pvalue), 3)
        0.001
    """
    check_resampling(key, n_resamples)
    runner = Runner(batch_size, mesh, progress)
    draw_key, solver_key = jax.random.split(convert_to_threefry(key))
    problem = pose_observations({"x": x, "y": y}, sigma)
    pooled, observed = _pooled(problem._replace(sides=UNREAD))
    solver = chosen(pooled, solver, Task.REPLICATES, rtol)
    scheme = Reweighted(
        for_solver(pooled._replace(sides=problem.sides), solver), Partial(_splits, draw_key, observed)
    )
    return _test(scheme, solver, rtol, solver_key, n_resamples, runner)


@jax.jit
def _pooled(problem: Problem) -> tuple[Problem, PerAtom]:
    """The rows with no trace of their sample in their weights or their order, and the observed weights."""
    problem = reordered(problem, jnp.argsort(hashes(jnp.column_stack([problem.points, problem.scales]))))
    problem = reordered(problem, jnp.argsort(problem.weights == 0))
    live = problem.weights != 0
    # An order by distance, unlike one by bits, is the same in any units.
    centre = jnp.mean(problem.points, 0, where=live[:, None], keepdims=True)
    problem = reordered(
        problem, jnp.argsort(jnp.where(live, jnp.abs(problem.points - centre).sum(1), jnp.inf))
    )
    return problem._replace(weights=live / live.sum(dtype=centre.dtype)), problem.weights


def _splits(key: PRNGKeyArray, observed: PerAtom, numbers: Numbers) -> Rows:
    live = observed != 0

    def split(number: Array) -> PerAtom:
        dealt = subset(jax.random.fold_in(key, number), live, (observed > 0).sum())
        first = jnp.where(number == OBSERVED, observed > 0, dealt)
        return contrast(first, live & ~first, observed)

    return jax.vmap(split)(numbers)


def goodness_of_fit(
    key: PRNGKeyArray,
    x: Sample,
    reference: Measure | Sampler,
    sigma: Any,
    *,
    n_resamples: int = 999,
    rtol: float | None = None,
    solver: Solver | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> TestResult:
    """Test whether `x` comes from `reference`, by drawing fresh samples of the same size from it.

    Args:
        key: for the draws.
        x: independent observations. Rows of weight 0 are padding; other unequal weights are refused.
        reference: a `Measure`, or a JAX function `(key, n) -> draws` with the columns in the order of `x`.
            It must not have been fitted to `x`.
        sigma: the standard deviation of the smoothing. It must not depend on `x` either.
        n_resamples: the number of fresh samples. The least p-value is 1 / (n_resamples + 1).
        rtol, solver, batch_size, mesh, progress: as for `bootstrap`.

    Examples:
        >>> x = jax.random.exponential(jax.random.key(0), (200,)) - 1
        >>> bool(goodness_of_fit(jax.random.key(1), x, Measure([0.0], scales=1.0), 0.2).pvalue < 0.01)
        True
    """
    check_resampling(key, n_resamples)
    runner = Runner(batch_size, mesh, progress)
    if not isinstance(reference, Measure) and not callable(reference):
        raise TypeError(
            "reference must be a Measure or a JAX function (key, n) -> draws; "
            f"got {type(reference).__name__}. To compare x with another sample, use two_sample_test"
        )
    law_key, draw_key, solver_key = jax.random.split(convert_to_threefry(key), 3)
    (sample,), valid = checked_together({"x": x})
    sample, equal = observations(sample, "x")
    n = len(sample.points)
    law, random = (
        (reference, True) if isinstance(reference, Measure) else _stand_in(law_key, reference, sample)
    )
    measures, valid_law = checked_together({"x": sample, "reference": law})
    problem = without_derivative(
        pool(measures, valid & equal & valid_law & random, sigma, "x and reference")[0]
    )

    like = problem.points[:n]
    if isinstance(reference, Measure):
        centred = Measure(problem.points[n:], -problem.weights[n:], problem.scales[n:])
        draw = Partial(_from_measure, centred, like)
    else:
        draw = Partial(_from_sampler, Traced.of(_Draws(reference, n), draw_key), problem.origin, like)
    scheme = Redrawn(Partial(_with_fresh_rows, draw_key, problem, without_derivative(draw)))
    # Each sample gets the solver that suits it, so the data have no say in how the others are solved.
    return _test(
        scheme,
        chosen(problem, solver, Task.REPLICATES, rtol, adapt=True),
        rtol,
        solver_key,
        n_resamples,
        runner,
    )


def _stand_in(key: PRNGKeyArray, sampler: Sampler, x: Measure) -> tuple[Measure, HostArray]:
    """Many draws in place of a sampler's law, and whether the sampler takes its randomness from its key."""
    most, count = (DRAWS_PER_ROW * rows for rows in (len(x.points), (known(x.weights) > 0).sum()))
    draw = Traced.of(_Draws(sampler, max(most, FEWEST_DRAWS)), key)
    draws, others = (known(draw(key)) for key in jax.random.split(key))
    random = require(
        (draws != others).any() | (draws == draws[:1]).all(),
        "reference must draw with jax.random from the key that it is given: compiled, it repeats itself",
    )
    xp = namespace(count)
    return Measure(draws, xp.arange(len(draws)) < xp.maximum(count, FEWEST_DRAWS)), random


@dataclass(frozen=True)
class _Draws:
    sampler: Sampler
    count: int

    def __call__(self, key: PRNGKeyArray) -> Any:
        draws = self.sampler(key, self.count)
        if isinstance(draws, Measure) or np.shape(draws)[:1] != (self.count,):
            found = "a Measure" if isinstance(draws, Measure) else f"shape {np.shape(draws)}"
            raise ValueError(f"reference(key, {self.count}) must return {self.count} rows, but gave {found}")
        return draws


def _from_measure(measure: Measure, like: Points, key: PRNGKeyArray) -> Points:
    return measure.sample(key, len(like)).astype(like.dtype)


def _from_sampler(sampler: Traced, origin: Array, like: Points, key: PRNGKeyArray) -> Points:
    return offsets(jnp.reshape(sampler(key), like.shape), origin).astype(like.dtype)


def _with_fresh_rows(
    key: PRNGKeyArray, problem: Problem, draw: Callable[..., Points], number: Array
) -> Problem:
    rows = draw(jax.random.fold_in(key, number))
    ranks = jnp.cumsum(problem.weights[: len(rows)] > 0) - 1
    points = jnp.where(number == OBSERVED, problem.points, problem.points.at[: len(rows)].set(rows[ranks]))
    return problem._replace(points=points, valid=problem.valid & jnp.isfinite(rows).all())


def _test(
    scheme: Scheme, solver: Solver, rtol: float | None, key: PRNGKeyArray, count: int, runner: Runner
) -> TestResult:
    rough = replicate(scheme, solver, rtol, key, range(OBSERVED, max(count, solver.anchors)), runner)
    rank = rank_of_first(rough.value[: count + 1])
    # The factor comes from replicates alone, and holds among them. Data beyond them all get their own solve.
    rows, tolerated = np.array([*range(1, 1 + solver.anchors), 0]), jnp.where(rank == 1, 0, jnp.inf)
    scaled, best = calibrated(scheme, rough, OBSERVED, rows, solver.anchors, rtol, key, runner, tolerated)
    statistic, *others = _summary(scaled.at(slice(count + 1)), best.at(-1))
    return TestResult(statistic, pvalue_of(rank, count), *others)


def pvalue_of(rank: Array, count: int) -> HostArray:
    # A compiled division rounds 10 / 1000 to more than 0.01, so the quotients come from the host.
    rank = known(rank)
    xp = namespace(rank)
    return xp.where(rank > 0, xp.asarray(np.arange(count + 2) / (count + 1))[rank], np.nan)[()]


@jax.jit
def rank_of_first(values: Array) -> Array:
    """How many values are at least the first, or 0 if any is NaN."""
    floats = jnp.finfo(values.dtype)
    unit = jnp.abs(values).max() + floats.tiny
    margin = TIED * floats.eps * jnp.abs(values[0]) + TIED_IN_SPREAD * unit * (values / unit).std()
    return jnp.where(jnp.isnan(values).any(), 0, (values >= values[0] - margin).sum())


@jax.jit
def _summary(replicates: Replicates, observed: Replicates) -> tuple[Scalar, Array, Scalar, Array]:
    ranked, null = replicates.value[0], replicates.value[1:]
    # An accurate value that would fall back among the replicates would contradict the p-value.
    statistic = jnp.where(observed.value > null.max(), observed.value, ranked)
    error = observed.error + jnp.abs(statistic - observed.value)
    return statistic, null, error, observed.converged & replicates.converged[1:].all()
