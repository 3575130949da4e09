"""The smooth Wasserstein distance S = W1(x ∗ N_σ, y ∗ N_σ)."""

from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from swdjax.arrays import Columns, is_traced, known, namespace, real_array, require, widened
from swdjax.calibration import each_calibrated
from swdjax.core import check_value, chosen, key_or_fixed, paired, solved
from swdjax.envelope import pairing, with_derivative_of, without_derivative
from swdjax.frame import Frame
from swdjax.measure import Sample, aligned, as_measure, checked
from swdjax.problem import Problem, offsets, pad_rows, pose
from swdjax.replicates import Reweighted, replicate
from swdjax.results import result
from swdjax.runner import Runner
from swdjax.solvers.base import UNREAD, Points, Rows, Scalar, Solver, Witness
from swdjax.solvers.choice import Task


@result
class Solution:
    """A distance, and how far to trust it.

    Attributes:
        value: the distance.
        error: an absolute estimate of all that the solver approximates, its rounding included.
        lower: a lower bound, true up to quadrature.
        upper: an upper bound, likewise.
        converged: whether the solver reached its own accuracy. False if traced input was invalid.

    Examples:
        >>> solution = solve([0], [2], 1.0)
        >>> solution.potential([0, 2]).round(3).tolist()
        [1.0, -1.0]
    """

    value: Scalar
    error: Scalar
    lower: Scalar
    upper: Scalar
    converged: Bool[Array, ""]
    _potential: "_Potential"

    def potential(self, z: Sample) -> Float[Array, "m"]:
        """The smoothed witness g(z) = E f(z + σZ) at the rows of `z`.

        It is 1-Lipschitz, higher where x has excess mass, and has mean 0 over both samples pooled.
        """
        origin, columns = self._potential.origin, self._potential.columns
        z, valid = checked(z, "z")
        z = aligned(z, "z", columns, origin.shape[-1], "x")
        if origin.ndim > 2:
            raise ValueError("this Solution holds a batch: use jax.vmap(lambda s: s.potential(z))(solution)")
        points = offsets(z.points, known(origin))
        values = _potential_at(self._potential, points.astype(origin.dtype), z.scales.astype(origin.dtype))
        return jnp.where(valid, values, jnp.nan)


@result
class _Potential:
    witness: Witness
    frame: Frame
    sigma: Scalar
    mean: Scalar
    origin: Float[Array, "2 d"]
    columns: Columns = field(metadata={"static": True})


def distance(
    x: Sample,
    y: Sample,
    sigma: Any,
    *,
    rtol: float | None = None,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
) -> Scalar:
    """S = W1(x ∗ N(0, σ² I), y ∗ N(0, σ² I)), differentiable once in points, weights, scales and σ.

    Args:
        x: `(n, d)` or `(n,)`: an array, a list, a data frame or a `Measure`.
        y: the same, with any number of rows. Two data frames are matched by column name.
        sigma: the standard deviation of the smoothing, in the data's units.
        rtol: the relative error to aim for, between 0 and 1. Larger is faster, and smaller refines up to a
            fixed budget. Default: about 0.003 on a grid, and 0.1 without one.
        solver: one of `swdjax.solvers`. Default: chosen from the data.
        key: for solvers that sample. Default: a fixed key.

    Examples:
        >>> round(float(distance([-1, 1], [0], 0.5)), 4)
        0.6095
    """
    problem, _ = pose({"x": x, "y": y}, sigma)
    (value, *_), frame, witness = solved(problem, solver, key, rtol=rtol, bounds=False)
    check_value(value)
    if not is_traced(problem):  # nothing can ask for a derivative
        return value
    return _attached(value, problem._replace(sides=UNREAD), frame, witness)[0]


def solve(
    x: Sample,
    y: Sample,
    sigma: Any,
    *,
    rtol: float | None = None,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
    progress: bool = False,
) -> Solution:
    """`distance`, with its error, its bounds and its witness. Only `value` has a derivative.

    Args:
        x, y, sigma, solver, key: as for `distance`.
        rtol: as for `distance`. If it is given, `converged` means error ≤ rtol · value.
        progress: whether an eager call shows the running stage.

    Examples:
        >>> solution = solve([[0, 0]], [[3, 4]], 1.0)
        >>> round(float(solution.value), 3), bool(solution.converged)
        (5.0, True)
    """
    problem, columns = pose({"x": x, "y": y}, sigma)
    (value, error, lower, upper, converged), frame, witness = solved(
        problem, solver, key, rtol=rtol, progress=progress
    )
    check_value(value)
    value, mean = _attached(value, problem._replace(sides=UNREAD), frame, witness)
    sigma, mean, origin = (jnp.asarray(known(a)) for a in (problem.sigma, mean, problem.origin))
    potential = _Potential(witness, frame, sigma, mean, origin, columns)
    return Solution(value, error, lower, upper, converged, potential)


def batched_distance(
    x: Sample,
    signed_weights: Any,
    sigma: Any,
    *,
    rtol: float | None = None,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Float[Array, "batch"]:
    """The norm of Σ_i signed_weights[b, i] · N(x_i, σ² I) for each row b: the way to one's own resampling.

    Args:
        x: the `n` atoms. Of a `Measure`, the points and scales count, and the weights do not.
        signed_weights: `(batch, n)`, each row summing to 0.
        sigma: the standard deviation of the smoothing.
        rtol: as for `bootstrap`.
        solver: one of `swdjax.solvers`. Default: that of `bootstrap`, which trades accuracy for speed.
        key: for solvers that sample. Default: a fixed key.
        batch_size: rows solved at a time. It changes speed and memory, and not the result.
        mesh: devices that share the rows.
        progress: whether an eager call shows a bar.

    Examples:
        >>> batched_distance([0, 2], [[1, -1], [-0.25, 0.25]], 1.0).round(2).tolist()
        [2.0, 0.5]
    """
    x = as_measure(x, "x")
    weights = real_array(signed_weights, "signed_weights")
    if weights.ndim != 2 or weights.shape[1:] != x.points.shape[:1] or not len(weights):
        raise ValueError(f"signed_weights must have shape (batch, rows of x), but has shape {weights.shape}")
    runner = Runner(batch_size, mesh, progress)
    weights, sizes, valid = _unit_rows(widened(without_derivative(weights)))
    xp = namespace(known(weights))
    mass = xp.abs(known(weights)).sum(0)
    problem, _ = pose({"x": type(x)(x.points, xp.where(mass.any(), mass, 1), x.scales)}, sigma)
    rows = pad_rows(weights.T, len(problem.points)).T.astype(problem.points.dtype)
    scheme = Reweighted(without_derivative(problem), Partial(_rows_at, rows))
    solver = chosen(problem, solver, Task.REPLICATES, rtol)
    rough = replicate(scheme, solver, rtol, key_or_fixed(key), range(len(rows)), runner)
    values = each_calibrated(scheme, rough, solver.anchors, rtol, key_or_fixed(key), runner)
    return jnp.where(valid, values * sizes.astype(values.dtype), jnp.nan)


def choose_solver(x: Sample, y: Sample | None, sigma: Any, *, rtol: float | None = None) -> Solver:
    """The solver that an eager `distance(x, y, sigma)` uses, or with `y=None`, that `bootstrap` uses.

    It is hashable. Passed as `solver=` under `jit`, it compiles faster than the default, which holds several.

    Examples:
        >>> choose_solver([0, 1], [2], 1.0)
        Cdf(knots=384)
    """
    problem, _ = pose({"x": x} if y is None else {"x": x, "y": y}, sigma)
    return chosen(problem, None, Task.REPLICATES if y is None else Task.DISTANCE, rtol)


def _unit_rows(weights: Any) -> tuple[Any, Any, Any]:
    """Each row scaled to absolute sum 1, its size, and whether it is finite and sums to 0."""
    values = known(weights)
    xp = namespace(values)
    finite = xp.isfinite(values).all(1)
    require(finite.all(), "signed_weights holds NaN or infinite values")
    sizes = xp.where(finite, xp.abs(values).sum(1), 0)
    balanced = xp.abs(values.sum(1)) <= 1e-4 * sizes
    require(balanced.all(), "each row of signed_weights must sum to 0")
    valid, sizes = finite & balanced, xp.where(sizes > 0, sizes, 1)
    return namespace(weights).where(valid[:, None], weights, 0) / sizes[:, None], sizes, valid


@jax.jit
def _attached(value: Scalar, problem: Problem, frame: Frame, witness: Witness) -> tuple[Scalar, Scalar]:
    """`value` with the envelope rule's derivative, and the witness's mean over both samples."""
    terms = paired(problem, frame, witness)
    return with_derivative_of(value, terms.sum()), (jnp.sign(problem.weights) * terms).sum() / 2


@jax.jit
def _potential_at(potential: _Potential, points: Points, scales: Array) -> Array:
    frame = potential.frame
    points, scales = frame.points(points), frame.scales(scales, potential.sigma)
    return frame.unit * pairing(potential.witness, points, scales, jnp.ones_like(scales)) - potential.mean


def _rows_at(rows: Rows, numbers: Array) -> Rows:
    return jnp.asarray(rows)[numbers]
