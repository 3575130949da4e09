"""Preparing data: columns to a common scale, and a σ that suits the points."""

from dataclasses import field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from swdjax.arrays import Columns, HostArray, known, namespace, require, widened
from swdjax.frame import framed
from swdjax.measure import Measure, Sample, aligned, as_measure, checked, checked_together
from swdjax.problem import Problem, pool
from swdjax.results import result
from swdjax.solvers.base import Scalar, quantile_rows, squared_distances

NORMAL_QUARTILES, NORMAL_DEVIATION = 1.349, 0.798  # of N(0, 1), so that both spreads estimate its 1
PROBES, NEIGHBOURS = 256, 4096  # distinct points that `choose_sigma` looks from, and at
TIE = 1e-5  # points this close, as a share of the spread, differ by rounding and count as one


@result
class Standardizer:
    """The map z ↦ (z − centre) / scale, column by column, from `standardize`. Both are `(d,)`.

    Examples:
        >>> transform = standardize([[10, 1], [20, 2], [30, 3]])[2]
        >>> transform([[20, 2]]).tolist()
        [[0.0, 0.0]]
    """

    centre: HostArray
    scale: HostArray
    columns: Columns = field(metadata={"static": True})

    def __call__(self, z: Sample) -> Any:
        """Standardise further rows. A data frame is matched by name, and comes back as an array."""
        return self._mapped(z, self.centre, self.scale)

    def inverse(self, z: Sample) -> Any:
        """Back to the data's units."""
        return self._mapped(z, -self.centre / self.scale, 1 / self.scale)

    def _mapped(self, z: Sample, centre: HostArray, scale: HostArray) -> Any:
        measure, valid = checked(z, "z")
        measure = aligned(measure, "z", self.columns, len(scale), "the standardised data")
        if len(scale) > 1:
            round_atoms = (
                "atoms with scales of their own would not stay round; standardise their points first"
            )
            valid = valid & require((known(measure.scales) == 0).all(), round_atoms)
        points = (widened(measure.points) - centre[None]) / scale[None]
        original = as_measure(z, "z")
        points = namespace(points, valid).where(valid, points, jnp.nan).reshape(original.points.shape)
        if not isinstance(z, Measure):
            return points
        scales = None if z.scales is None else measure.scales / scale[0]
        return Measure(points, z.weights, scales, measure.columns)


def standardize(x: Sample, y: Sample | None = None) -> tuple[Any, Any, Standardizer]:
    """Both samples with each column centred on its pooled median and divided by its pooled spread.

    The spread is the interquartile range, scaled to the standard deviation of a normal. Where ties make
    that 0 it is the mean absolute deviation, and a constant column is only centred.

    Returns:
        `x` and `y` (or None) as arrays with the columns of `x`, or as measures if they were; and the map.

    Examples:
        >>> x, _, transform = standardize([[1, 7], [2, 7], [3, 7]])
        >>> transform.inverse(x).round(6).tolist()
        [[1.0, 7.0], [2.0, 7.0], [3.0, 7.0]]
    """
    measures, valid = checked_together({"x": x} if y is None else {"x": x, "y": y})
    rows = jax.tree.map(known, _pooled(measures))
    xp = namespace(rows, valid)
    weights = (rows.weights / rows.weights.sum())[:, None]
    points = xp.where(weights > 0, rows.points, rows.points[xp.argmax(weights)][None])
    order = xp.argsort(points, axis=0)
    ranked, shares = xp.take_along_axis(points, order, 0), xp.cumsum(weights[order, 0], 0)

    def quantile(q: float) -> HostArray:
        """Midway between the two candidates where a share falls on q itself."""
        ranks = xp.stack([(shares < q + side * weights.max() / 100).sum(0) for side in (-1, 1)])
        return xp.take_along_axis(ranked, ranks, 0).mean(0)

    centre, quartiles = quantile(0.5), (quantile(0.75) - quantile(0.25)) / NORMAL_QUARTILES
    deviation = (weights * xp.abs(points - centre[None])).sum(0) / NORMAL_DEVIATION
    tied = quartiles <= 8 * xp.finfo(points.dtype).eps * xp.abs(centre)
    constant = deviation <= xp.finfo(points.dtype).eps * xp.abs(centre)
    scale = xp.where(constant, 1, xp.where(tied, deviation, quartiles))
    transform = Standardizer(xp.where(valid, centre, xp.nan), scale, rows.columns)
    return transform(x), None if y is None else transform(y), transform


def choose_sigma(x: Sample, y: Sample | None = None) -> Scalar:
    """A σ that just bridges the gaps between points. It is blind to which sample each point is in.

    At this σ, the mean of exp(−|p − q|² / 2σ²) over the other distinct points q is 1/√n for the median
    point p, so that each has about √n neighbours. If all points are equal it is 1.

    Examples:
        >>> x = jax.random.normal(jax.random.key(0), (1000, 2))
        >>> bool(0.2 < choose_sigma(x) < 0.4)
        True
    """
    measures, valid = checked_together({"x": x} if y is None else {"x": x, "y": y})
    precision = max((m.points.dtype for m in measures), key=lambda dtype: dtype.itemsize)
    rows = _pooled(measures)
    if jnp.issubdtype(precision, jnp.floating) and all(m.points.dtype == precision for m in measures):
        rows = replace(rows, points=rows.points.astype(precision))
    return _bridging_sigma(pool([rows], valid, 0.0, "x" if y is None else "x and y")[0])


def _pooled(measures: list[Measure]) -> Measure:
    """All rows as one sample, in which each measure counts by its number of live rows."""
    xp = namespace(measures)
    weights = xp.concatenate([m.weights * (m.weights > 0).sum(dtype=m.weights.dtype) for m in measures])
    points = xp.concatenate([widened(m.points) for m in measures])
    columns = next((m.columns for m in measures if m.columns), None)
    return Measure(points, weights / weights.sum(), xp.zeros_like(weights), columns)


@jax.jit
def _bridging_sigma(problem: Problem) -> Scalar:
    frame, atoms, weights = framed(problem)
    # Sorting by a generic projection brings equal rows together, and makes the order of the rows irrelevant.
    given = jnp.where(weights[:, None] > 0, problem.points, frame.centre[None])
    direction = jnp.cos(jnp.arange(given.shape[1], dtype=given.dtype))
    order = jnp.argsort((given * direction[None]).sum(1))
    given, points = given[order], atoms.points[order]
    tie = TIE * jnp.nanmedian(
        jnp.where(weights[:, None] > 0, jnp.abs(problem.points - frame.centre[None]), jnp.nan), 0
    )
    distinct = jnp.pad(
        (jnp.abs(jnp.diff(given, axis=0)) > tie[None]).any(1), (1, 0), constant_values=True
    ).astype(given.dtype)
    n = distinct.sum()

    def spaced(count: int) -> tuple[Array, Array]:
        """Distinct points at even steps, and which of them are not repeats."""
        rows = quantile_rows(distinct, min(count, len(points)))
        return rows, jnp.diff(rows, prepend=-1) > 0

    (probes, _), (others, counted) = spaced(PROBES), spaced(NEIGHBOURS)
    counted = counted[None] & (probes[:, None] != others[None])
    distances = squared_distances(points[probes], points[others])
    wanted = jnp.minimum(n**-0.5, 0.5) * counted.sum(1, dtype=n.dtype)

    def halve(_: Array, bracket: Array) -> Array:
        middle = bracket.mean(0)
        kernel = jnp.exp(-jnp.minimum(distances / (2 * jnp.exp(2 * middle[:, None])), 60))
        enough = jnp.where(counted, kernel, 0).sum(1) >= wanted
        return jnp.where(jnp.stack([~enough, enough]), middle[None], bracket)

    bracket = jnp.broadcast_to(jnp.array([[-24], [12]], n.dtype), (2, len(probes)))
    sigmas = jnp.exp(jax.lax.fori_loop(0, 20, halve, bracket).mean(0))
    sigma = jnp.where(n > 1, frame.unit * jnp.nanmedian(jnp.where(spaced(PROBES)[1], sigmas, jnp.nan)), 1)
    return jnp.where(problem.valid, sigma, jnp.nan)
