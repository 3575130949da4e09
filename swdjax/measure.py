"""Gaussian mixtures, the one kind of distribution that the library handles."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.arrays import (
    Columns,
    HostArray,
    is_traced,
    known,
    namespace,
    real_array,
    require,
    table,
    widened,
    working_dtype,
)

Sample = Any  # a Measure, or what `Measure.points` takes


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Measure:
    """The mixture Σ weights[i] · N(points[i], scales[i]² I).

    Args:
        points: `(n, d)` or `(n,)`: an array of any real dtype, a list or a data frame.
        weights: `(n,)`, non-negative and normalised on use. A row of weight 0 is padding. Default: equal.
            A pandas Series is matched to a frame of points by index, and so is one of `scales`.
        scales: `(n,)` or one number: each atom's own standard deviation. Default: 0.
        columns: the names of the columns. A data frame supplies its own.

    Values are checked on use, so a measure can also hold a batch for `vmap`, or a gradient.

    Examples:
        >>> Measure([[0, 0], [4, 4]], weights=[3, 1], scales=0.5).sample(jax.random.key(0), 5).shape
        (5, 2)
    """

    points: Any
    weights: Any = None
    scales: Any = None
    columns: Columns = field(default=None, metadata={"static": True})

    def __post_init__(self) -> None:
        for name in ("weights", "scales"):
            object.__setattr__(self, name, _align_to_index(getattr(self, name), self.points, name))
        # JAX rebuilds pytrees round arbitrary leaves, so only containers that it cannot trace are converted.
        for name in ("points", "weights", "scales"):
            values = getattr(self, name)
            if isinstance(values, list | tuple) or hasattr(values, "to_numpy"):
                array, columns = table(values, name)
                object.__setattr__(self, name, array)
                if name == "points" and columns:
                    object.__setattr__(self, "columns", columns)
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(self.columns))

    def sample(self, key: PRNGKeyArray, n: int) -> Float[Array, "n ..."]:
        """`n` independent draws: `(n, d)`, or `(n,)` if `points` is a vector."""
        measure, valid = checked(self, "measure")
        points = jnp.asarray(measure.points, working_dtype(measure.points))
        row_key, noise_key = jax.random.split(key)
        rows = jax.random.choice(row_key, len(points), (n,), p=jnp.asarray(measure.weights))
        noise = jax.random.normal(noise_key, (n, points.shape[1]), points.dtype)
        draws = points[rows] + jnp.asarray(measure.scales, points.dtype)[rows, None] * noise
        return jnp.where(valid, draws, jnp.nan).reshape(n, *np.shape(self.points)[1:])


def _align_to_index(values: Any, points: Any, name: str) -> Any:
    """`values` in the row order of `points`, if both are pandas objects."""
    if not (hasattr(values, "reindex") and hasattr(points, "reindex")) or values.index.equals(points.index):
        return values
    if not (values.index.is_unique and len(values) == len(points) and values.index.isin(points.index).all()):
        raise ValueError(
            f"the index of {name} does not match the index of points: align them, or pass {name}.to_numpy() "
            "to match rows by position"
        )
    return values.reindex(points.index)


def smooth(x: Sample, sigma: Any) -> Measure:
    """x ∗ N(0, σ² I), exactly: each atom's scale s becomes hypot(s, σ).

    Examples:
        >>> smooth(Measure([0.0], scales=3.0), 4.0).scales
        array([5.])
    """
    (measure, valid), (sigma, valid_sigma) = checked(x, "x"), checked_sigma(sigma)
    xp = namespace(measure.scales, sigma, valid)
    scales = xp.where(valid & valid_sigma, xp.hypot(measure.scales, sigma), xp.nan)
    return replace(as_measure(x, "x"), scales=scales)


def as_measure(x: Sample, name: str) -> Measure:
    if isinstance(x, Measure):
        return replace(x, points=real_array(x.points, name))
    points, columns = table(x, name)
    return Measure(points, columns=columns)


def checked(x: Sample, name: str) -> tuple[Measure, HostArray]:
    """`x` with `(n, d)` points, `(n,)` scales and weights that sum to 1, and whether its values are valid.

    Bad shapes raise, and so do bad values unless they are traced.
    """
    x = as_measure(x, name)
    if x.points.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (n, d) or (n,), but has shape {x.points.shape}")
    if 0 in x.points.shape:
        raise ValueError(f"{name} has no {'columns' if len(x.points) else 'rows'}")
    n = len(x.points)
    points = x.points.reshape(n, -1)
    if x.columns is not None and len(x.columns) != points.shape[1]:
        raise ValueError(f"{name} has {points.shape[1]} columns but {len(x.columns)} column names")
    weights, valid_weights = _per_row(x.weights, 1.0, n, f"the weights of {name}")
    scales, valid_scales = _per_row(x.scales, 0.0, n, f"the scales of {name}")

    live = known(weights) > 0
    has_mass = require(live.any(), f"{name} has no mass: all its weights are 0")
    finite = namespace(known(points)).isfinite(known(points))
    valid_points = (finite | ~live[:, None]).all()
    if not is_traced(valid_points) and not valid_points:
        row, column = np.argwhere(live[:, None] & ~finite)[0].tolist()
        place = f"row {row}, column {x.columns[column] if x.columns else column!r}"
        raise ValueError(f"{name} holds NaN or infinite values, first in {place}")
    weights = weights / known(weights).max()  # so that the sum cannot overflow
    measure = Measure(points, weights / weights.sum(), scales, x.columns)
    return measure, valid_weights & valid_scales & has_mass & valid_points


def checked_sigma(sigma: Any) -> tuple[HostArray, HostArray]:
    sigma = widened(real_array(sigma, "sigma"))
    if sigma.ndim:
        raise ValueError(f"sigma must be one number, but has shape {sigma.shape}; use vmap for several")
    return sigma, non_negative(sigma, "sigma")


def checked_together(samples: dict[str, Sample]) -> tuple[list[Measure], HostArray]:
    """Each sample `checked`, with its columns in the order of the first."""
    measures: list[Measure] = []
    all_valid: HostArray = np.True_
    for name, sample in samples.items():
        measure, valid = checked(sample, name)
        if measures:
            first = measures[0]
            measure = aligned(measure, name, first.columns, first.points.shape[1], next(iter(samples)))
        measures.append(measure)
        all_valid = all_valid & valid
    return measures, all_valid


def aligned(x: Measure, name: str, columns: Columns, dimension: int, other: str) -> Measure:
    """`x` with the columns of `other`: matched by name if both have names, otherwise by position."""
    if columns is not None and x.columns is not None:
        if set(columns) != set(x.columns):
            raise ValueError(f"{name} has columns {list(x.columns)}, but {other} has columns {list(columns)}")
        x = replace(x, points=x.points[:, np.array([x.columns.index(c) for c in columns])], columns=columns)
    if x.points.shape[1] != dimension:
        raise ValueError(f"{name} has dimension {x.points.shape[1]}, but {other} has dimension {dimension}")
    return x


def _per_row(values: Any, default: float, n: int, name: str) -> tuple[HostArray, HostArray]:
    if values is None:
        return np.full(n, default), np.True_
    array = widened(real_array(values, name))
    if array.shape not in ((), (n,), (n, 1)):
        raise ValueError(f"{name} must have shape ({n},), one for each row, but have shape {array.shape}")
    return namespace(array).broadcast_to(array.reshape(-1), (n,)), non_negative(array, name)


def non_negative(array: HostArray, name: str) -> HostArray:
    values = known(array)
    finite = require(namespace(values).isfinite(values).all(), f"{name} must not be NaN or infinite")
    return finite & require((values >= 0).all(), f"{name} must not be negative")
