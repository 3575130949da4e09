"""How far the distance between two populations may be from that between their samples."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from swdjax.arrays import check_key, namespace, real_array, require, widened
from swdjax.core import check_value, chosen, for_solver, paired, solved
from swdjax.frame import framed
from swdjax.inference.observations import (
    checked_level,
    checked_one_level,
    contrast,
    pose_observations,
    subset,
)
from swdjax.measure import Sample, non_negative
from swdjax.problem import Problem
from swdjax.results import result
from swdjax.solvers.base import Estimate, PerAtom, Scalar, Solver
from swdjax.solvers.choice import Task


@result
class Interval:
    """A confidence interval for the distance between two populations.

    Attributes:
        estimate: the distance between the samples. It is biased upward, so it lies near `high`.
        low: the lower end, which is 0 if the samples cannot be told apart.
        high: the upper end.
        error: the solver's absolute error in the estimate. The ends allow for it.
        converged: whether the solver reached its accuracy in the estimate.

    Examples:
        >>> x, y = jax.random.normal(jax.random.key(0), (2, 500))
        >>> interval = confidence_interval(jax.random.key(1), x, y, 0.5)
        >>> bool(interval.low == 0 < interval.estimate < interval.high)
        True
    """

    estimate: Scalar
    low: Scalar
    high: Scalar
    error: Scalar
    converged: Bool[Array, ""]


def confidence_interval(
    key: PRNGKeyArray,
    x: Sample,
    y: Sample,
    sigma: Any,
    *,
    confidence_level: Any = 0.95,
    rtol: float | None = None,
    solver: Solver | None = None,
) -> Interval:
    """An interval for S(P, Q), from samples `x` of P and `y` of Q. It holds at P = Q too, and at any σ.

    The upper end is the estimate plus its standard errors. For the lower end, a witness is fitted to half the
    rows and measured on the others: whatever the witness, that cannot exceed S on average.

    Args:
        key: for the halves.
        x: independent observations. Rows of weight 0 are padding; other unequal weights are refused.
        y: the same, with any number of rows.
        sigma: the standard deviation of the smoothing.
        confidence_level: between 0 and 1. Each end may miss with half of the remaining chance.
        rtol: as for `solve`.
        solver: one of `swdjax.solvers`. Default: that of `distance`.

    Examples:
        >>> x, y = jax.random.normal(jax.random.key(0), (2, 500))
        >>> interval = confidence_interval(jax.random.key(1), x, y + 1, 0.5)
        >>> bool(0.6 < interval.low < 1 < interval.high < 1.4)
        True
    """
    check_key(key)
    level, valid = checked_one_level(confidence_level)
    problem = pose_observations({"x": x, "y": y}, sigma)
    problem = problem._replace(valid=problem.valid & valid)
    tail = ((1 - level) / 2).astype(problem.points.dtype)
    solver = chosen(problem, solver, Task.DISTANCE, rtol)
    interval = _interval(key, for_solver(problem, solver), tail, solver, rtol)
    check_value(interval.estimate)
    return interval


@partial(jax.jit, static_argnames=("solver", "rtol"))
def _interval(
    key: PRNGKeyArray, problem: Problem, tail: Scalar, solver: Solver, rtol: float | None
) -> Interval:
    split_key, solver_key = jax.random.split(key)
    sides = jnp.stack([problem.weights > 0, problem.weights < 0])
    fitted = jax.vmap(lambda side: subset(split_key, side, side.sum() // 2))(sides)

    def solve(rows: Bool[Array, "2 n"]) -> tuple[Estimate, PerAtom]:
        """The distance between these rows of x and y, and its witness at every row."""
        part = problem._replace(weights=contrast(rows[0], rows[1], problem.weights))
        estimate, frame, witness = solved(part, solver, solver_key, rtol=rtol)
        return estimate, paired(problem._replace(weights=jnp.ones_like(problem.weights)), frame, witness)

    (values, errors, _, _, converged), heights = jax.lax.map(solve, jnp.stack([sides, fitted]))
    held_out, margin = _difference(heights[1], sides & ~fitted, tail)
    # A witness may be steeper than 1 by the share that its solver may be wrong.
    low = held_out / (1 + jnp.where(values[1] > 0, errors[1] / values[1], 0)) - margin
    low = jnp.minimum(jnp.where(low > 0, low, 0), values[0])
    # Samples that cannot be told apart say little of the true witness, and tied ones may leave theirs flat.
    # The longest axis then stands in for it.
    frame, atoms, _ = framed(problem)
    stand_in = jnp.where(low > 0, 0, _difference(frame.unit * atoms.points[:, 0], sides, tail)[1])
    high = values[0] + errors[0] + jnp.maximum(_difference(heights[0], sides, tail)[1], stand_in)
    return Interval(values[0], low, high, errors[0], converged[0])


def _difference(heights: PerAtom, sides: Bool[Array, "2 n"], tail: Scalar) -> tuple[Scalar, Scalar]:
    """The difference of two means, and the margin that Welch's t exceeds with chance `tail`."""
    unit = jnp.abs(heights).max(where=sides.any(0), initial=jnp.finfo(heights.dtype).tiny)
    heights, sizes = jnp.broadcast_to(heights / unit, sides.shape), sides.sum(1, dtype=heights.dtype)
    means, variances = heights.mean(1, where=sides), heights.var(1, where=sides) / (sizes - 1)
    shares = (variances + 1e-30) / (variances + 1e-30).sum()
    freedom = 1 / (shares**2 / (sizes - 1)).sum()
    # This is above Student's quantile, by 0.3% at 9 degrees of freedom and less with more.
    t = jnp.sqrt(freedom * jnp.expm1(ndtri(tail) ** 2 / (freedom - 0.5)))
    return unit * (means[0] - means[1]), jnp.where(
        sizes.min() > 1, unit * t * jnp.sqrt(variances.sum()), jnp.inf
    )


def concentration_bound(n: Any, diameter: Any, *, confidence_level: Any = 0.95) -> Float[Array, "..."]:
    """How far S(P_n, P) may exceed its own mean: diameter · √(log(1 / (1 − confidence_level)) / 2n).

    One row moves S by at most diameter / n, so McDiarmid's inequality gives this at every n, σ and dimension.
    It does not include the mean. The arguments broadcast.

    Args:
        n: the number of independent rows.
        diameter: the greatest distance between two points that P can give.
        confidence_level: between 0 and 1.

    Examples:
        >>> round(float(concentration_bound(600, 2.0)), 3)
        0.1
    """
    level, valid = checked_level(confidence_level)
    n, diameter = widened(real_array(n, "n")), widened(real_array(diameter, "diameter"))
    xp = namespace(n, diameter, level)
    n, diameter, level, valid = xp.broadcast_arrays(n, diameter, level, valid)
    whole = xp.isfinite(n) & (n >= 1) & (n == xp.round(n))
    require(whole.all(), "n must be a positive integer")
    valid = valid & whole & non_negative(diameter, "diameter")
    return jnp.where(valid, diameter * xp.sqrt(-xp.log1p(-level) / (2 * n)), jnp.nan)
