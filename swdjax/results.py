"""The shared form of results: frozen pytrees that print their figures."""

from dataclasses import dataclass, fields
from typing import Any, dataclass_transform

import jax
import numpy as np


@dataclass_transform(frozen_default=True)
def result[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree. Fields whose name starts with `_` are not printed."""
    cls.__repr__ = _summary  # type: ignore[method-assign, assignment]
    return jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False, repr=False)(cls))


def _summary(self: Any) -> str:
    shown = [field.name for field in fields(self) if not field.name.startswith("_")]
    entries = (f"{name}={jax.tree.map(_Brief, getattr(self, name))!r}" for name in shown)
    return f"{type(self).__name__}({', '.join(entries)})"


@dataclass
class _Brief:
    leaf: Any

    def __repr__(self) -> str:
        if isinstance(self.leaf, jax.core.Tracer) or not isinstance(self.leaf, jax.Array | np.ndarray):
            return repr(self.leaf)
        if self.leaf.size > 8:
            return f"{self.leaf.dtype}{list(self.leaf.shape)}"
        return np.array2string(
            np.asarray(self.leaf), separator=", ", formatter={"float_kind": "{:.5g}".format}
        )
