"""Functions as pytrees, for passing through `jit` and `vmap` with what they close over."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A function as it is now, with the arrays that it closes over as the leaves of a pytree."""

    constants: list[Array]
    program: "_Program" = field(metadata={"static": True})

    @classmethod
    def of(cls, function: Callable[..., Any], *args: Any) -> "Traced":
        # A new wrapper escapes the cache of traces, which cannot see that a closure has changed.
        closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*args)
        return cls(list(closed.consts), _Program(function, closed.jaxpr, jax.tree.structure(shapes)))

    def __call__(self, *args: Any) -> Any:
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.program.outputs, outputs)


@dataclass(frozen=True, eq=False)
class _Program:
    """Equal to another if one function traces to the same text and constants, so `jit` can reuse it."""

    function: Callable[..., Any]
    jaxpr: Any
    outputs: Any

    def __hash__(self) -> int:
        return hash(self.outputs)

    def __eq__(self, other: Any) -> bool:
        same = (self.function, self.outputs) == (other.function, other.outputs)
        return same and (self.jaxpr is other.jaxpr or self._fingerprint == other._fingerprint)

    @cached_property
    def _fingerprint(self) -> tuple[str, list[bytes]]:
        return str(self.jaxpr), [_hash_array(array) for array in _collect_constants(self.jaxpr)]


def _collect_constants(jaxpr: Any) -> Iterator[Any]:
    """The arrays that the text of a jaxpr omits: literals, and what inner functions close over."""
    inputs = [variable for equation in jaxpr.eqns for variable in equation.invars]
    yield from (variable.val for variable in (*inputs, *jaxpr.outvars) if isinstance(variable, Literal))
    for equation in jaxpr.eqns:
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from _collect_constants(getattr(parameter, "jaxpr", parameter))
                yield from getattr(parameter, "consts", ())


def _hash_array(array: Any) -> bytes:
    if jax.dtypes.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            array = jax.random.key_data(array)
    return hashlib.sha256(np.asarray(array).tobytes()).digest()
