"""Arrays from what users hold: lists, data frames and NumPy or JAX arrays, concrete or traced."""

from datetime import date, timedelta
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# NumPy while the values are known, so that float64 survives until it is centred; otherwise a tracer.
HostArray = Any
Columns = tuple[Any, ...] | None


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> ModuleType:
    return jnp if is_traced(*trees) else np


def known(array: HostArray) -> HostArray:
    """The values without their derivatives: concrete under an eager `grad`, still traced under `jit`."""
    if isinstance(array, jax.core.Tracer):
        array = jax.lax.stop_gradient(array)
    return array if isinstance(array, jax.core.Tracer) else np.asarray(array)


def require(holds: HostArray, message: str) -> HostArray:
    """Raise if `holds` is known to be false. A traced condition is returned for the result to carry."""
    holds = known(holds)
    if not is_traced(holds) and not holds:
        raise ValueError(message)
    return holds


def check_count(count: Any, name: str, most: int = 10**8) -> None:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"{name} must be a positive integer, and static under jit; got {count!r}")
    if count > most:
        raise ValueError(f"{name} may be at most {most:,}; got {count:,}")


def check_key(key: Any) -> None:
    dtype = getattr(key, "dtype", np.dtype(object))
    if not jnp.issubdtype(dtype, jax.dtypes.prng_key) and dtype != np.uint32:
        raise TypeError(f"key must come from jax.random.key; got {type(key).__name__}")
    if key.ndim != (dtype == np.uint32):
        raise ValueError(f"key must be one key, but has shape {key.shape}; use vmap for several")


def real_array(values: Any, name: str) -> HostArray:
    """`values` as an array of booleans, integers or floats. Missing entries become NaN."""
    if values is None or isinstance(values, dict | set):
        raise ValueError(f"{name} must be numeric; got {type(values).__name__}")
    if hasattr(values, "toarray") or hasattr(values, "todense"):
        raise ValueError(f"{name} is a sparse {type(values).__name__}: convert it to a dense array first")
    if isinstance(values, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in values):
        values = [real_array(row, name) for row in values]
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    if isinstance(values, list | tuple) and is_traced(values):
        values = jnp.asarray(values)
    try:
        array = values if is_traced(values) else np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths") from error
    if array.dtype == object and any(isinstance(entry, date | timedelta) for entry in array.flat):
        raise ValueError(f"{name} holds dates or durations: convert them to numbers in a unit of your choice")
    if array.dtype == object and not any(isinstance(entry, str | bytes) for entry in array.flat):
        try:
            return array.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} holds missing values or objects that are not numbers") from error
    if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
        found = "text" if array.dtype.kind in "OSTU" else array.dtype
        raise ValueError(f"{name} must hold real numbers, but holds {found}")
    return array


def table(values: Any, name: str) -> tuple[HostArray, Columns]:
    """The numbers in `values`, and its column names if it is a data frame."""
    if not hasattr(values, "columns"):
        return real_array(values, name), None
    columns = tuple(getattr(values, "column_names", values.columns))  # Arrow's columns are the arrays
    if not columns or len(set(columns)) < len(columns):
        raise ValueError(f"{name} needs one or more columns with distinct names, but has {list(columns)}")
    return np.stack([real_array(values[c], f"column {c!r} of {name}") for c in columns], 1), columns


def widened(array: HostArray) -> HostArray:
    """Floats in which differences neither wrap round nor lose more than they must."""
    return array.astype(working_dtype(array) if is_traced(array) else np.float64)


def working_dtype(*arrays: HostArray) -> np.dtype:
    """float32, unless JAX's 64-bit mode is on and an array holds float64 or integers."""
    narrow = all(jnp.issubdtype(a.dtype, jnp.floating) and a.dtype.itemsize <= 4 for a in arrays)
    return jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64)
