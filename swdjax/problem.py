"""The door: samples are checked, centred, pooled and padded here. All behind it is a function of arrays."""

from dataclasses import astuple, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from swdjax.arrays import (
    Columns,
    HostArray,
    check_count,
    is_traced,
    known,
    namespace,
    require,
    widened,
    working_dtype,
)
from swdjax.measure import Measure, Sample, checked_sigma, checked_together
from swdjax.solvers.base import Sides, dot

ROUNDING_SHARE = 0.05  # points are refused when their floats are further apart than this share of their size
LARGEST = 1e-8  # of the largest float: leaves room for sums of coordinates
FEWEST_ROWS = 64  # every smaller problem shares one compilation
FEW_ROWS, FEW_COLUMNS = 4096, 3  # rows cost so little up to here that two sizes an octave do
MEDIAN_ROWS = 2**14  # of each sample. The origin only has to lie within the bulk
MOST_COLUMNS = 4096  # the principal axes cost the cube of this


class Problem(NamedTuple):
    """The signed measure Σ weights[i] · N(origin + points[i], (scales[i]² + sigma²) I)."""

    points: HostArray  # (n, d)
    weights: HostArray  # (n,): positive on the first sample, negative on the second, 0 on padding
    scales: HostArray  # (n,)
    sigma: HostArray
    origin: HostArray  # (2, d): the sum of the rows, which keeps twice the digits of one
    valid: HostArray  # false where a check failed that could not raise, because its input was traced
    sides: Sides


def pose(samples: dict[str, Sample], sigma: Any) -> tuple[Problem, Columns]:
    """The first sample less the second, if there is one, and their column names. Keys name the arguments."""
    return pool(*checked_together(samples), sigma, " and ".join(samples))


def pool(measures: list[Measure], valid: HostArray, sigma: Any, names: str) -> tuple[Problem, Columns]:
    """`pose`, for measures that are already checked."""
    sigma, valid_sigma = checked_sigma(sigma)
    check_count(measures[0].points.shape[1], f"the dimension of {names}", MOST_COLUMNS)
    dtype = working_dtype(*(measure.points for measure in measures))
    origin = _origin(measures, dtype)
    centred = [_centred(measure, origin, dtype, names) for measure in measures]
    xp, scales = namespace(centred), [measure.scales for measure in centred]
    problem = Problem(
        points=xp.concatenate([measure.points for measure in centred]),
        weights=xp.concatenate([sign * m.weights for sign, m in zip((1, -1), centred, strict=False)]),
        scales=namespace(scales).concatenate(scales),
        sigma=sigma.astype(dtype),
        origin=origin,
        valid=valid & valid_sigma,
        sides=Sides(len(measures[0].points), len(measures[-1].points)),
    )
    problem = problem._replace(valid=problem.valid & _survives_rounding(problem, measures, names))
    columns = next((measure.columns for measure in measures if measure.columns), None)
    return _padded(problem), columns


def _origin(measures: list[Measure], dtype: np.dtype) -> np.ndarray:
    """The median of the rows whose values are known."""
    rows = [(known(m.points), known(m.weights)) for m in measures]
    live = [_some(points, weights > 0) for points, weights in rows if not is_traced(points, weights)]
    if not live:
        return np.zeros((2, measures[0].points.shape[1]), dtype)
    limit = LARGEST * float(np.finfo(dtype).max)
    median = np.median(np.concatenate(live), 0).clip(-limit, limit)
    return np.stack([median.astype(dtype), (median - median.astype(dtype)).astype(dtype)])


def _some(points: np.ndarray, live: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(live)
    return widened(points[rows[:: 1 + len(rows) // MEDIAN_ROWS]])


def offsets(points: HostArray, origin: HostArray) -> HostArray:
    """Subtracting before any cast keeps the digits of float64 data with a large offset."""
    return widened(points) - origin[:1] - origin[1:]


def _centred(measure: Measure, origin: np.ndarray, dtype: np.dtype, names: str) -> Measure:
    points = offsets(measure.points, origin)
    if not is_traced(points):
        info = np.finfo(dtype)
        limit = LARGEST * float(info.max)
        if not is_traced(live := known(measure.weights) > 0):
            size = np.abs(points).max(where=live.all() or live[:, None], initial=0)
            fits = size == 0 or float(info.tiny) / LARGEST < size < limit
            require(fits, f"{names}: a spread of {size:.3g} is out of the range of {dtype}; rescale the data")
        points = np.where(np.abs(points) < limit, points, np.nan)
    weights, scales = measure.weights.astype(dtype), measure.scales.astype(dtype)
    return replace(measure, points=points.astype(dtype), weights=weights, scales=scales)


def _survives_rounding(problem: Problem, measures: list[Measure], names: str) -> HostArray:
    """Whether the dtype that the points came in can tell them apart at the scale of their spread or of σ."""
    points, mass, scales, sigma = (known(a) for a in problem[:4])
    xp = namespace(points, mass, scales, sigma)
    mass = xp.abs(mass) / len(measures)
    points = xp.where(mass[:, None] > 0, points, 0)

    def mean_size(rows: HostArray) -> HostArray:
        return (np.matmul if xp is np else dot)(mass, xp.abs(rows)).max()

    spread = mean_size(points - points[xp.argmax(mass)][None])
    size = xp.maximum(spread, sigma + (mass * scales).sum())
    spacing = max(_relative_spacing(measure.points) for measure in measures)
    # Equal points with no smoothing have no scale of their own, so their unit stands in.
    survives = spacing * mean_size(points + problem.origin[:1]) <= ROUNDING_SHARE * xp.where(
        size > 0, size, 1
    )
    return require(
        survives,
        f"{names}: the values are so far from 0 that floats have rounded away both their spread and sigma; "
        "subtract their offset before any conversion",
    )


def _relative_spacing(points: HostArray) -> float:
    floating = jnp.issubdtype(points.dtype, jnp.floating)
    return float(jnp.finfo(points.dtype if floating else widened(points[:0]).dtype).eps)


def _padded(problem: Problem) -> Problem:
    """Rows of weight 0 up to one of a few sizes, so that eager calls seldom compile."""
    if is_traced(known(problem.points)):
        return problem
    n, d = problem.points.shape
    size = _rounded_up(n, 2 if n <= FEW_ROWS and d <= FEW_COLUMNS else 4)
    points, weights, scales = (pad_rows(rows, size) for rows in problem[:3])
    sides = Sides(*map(_rounded_up, astuple(problem.sides)))
    return problem._replace(points=points, weights=weights, scales=scales, sides=sides)


def _rounded_up(n: int, sizes_an_octave: int = 4) -> int:
    step = max(2 ** n.bit_length() // (2 * sizes_an_octave), 1)
    return max(FEWEST_ROWS, -(-n // step) * step)


def pad_rows(rows: HostArray, size: int) -> HostArray:
    return namespace(rows).concatenate([rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])
