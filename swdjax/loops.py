"""Compiled control flow: bounded-memory loops over rows, and branches that stay lazy under `vmap`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from swdjax.traced import Traced

LANES = 16  # a loop over any other multiple ends in a scalar remainder, which can cost as much as the rest
ROOM = 32  # an accelerator pays for each launch, so its chunks are this many times a CPU's


def is_accelerated() -> bool:
    return jax.default_backend() != "cpu"


def roomy(size: int) -> int:
    """A chunk that suits the device, from one that suits a CPU's cache."""
    return ROOM * size if is_accelerated() else size


def in_chunks[T](rows: T, most: int, *, even: bool = True, mode: str = "constant") -> T:
    """Each array `(n, ...)` as `(chunks, size, ...)`, padded in the `mode` of `jnp.pad`.

    `size` is `most`, or if `even`, the least whole number of `LANES` that needs no more chunks.
    """
    n = len(jax.tree.leaves(rows)[0])
    chunks = -(-n // max(most, 1))
    size = min(most, LANES * -(-n // (chunks * LANES))) if even else most

    def split(array: Array) -> Array:
        padding = [(0, chunks * size - n)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding, mode).reshape(chunks, size, *array.shape[1:])

    return jax.tree.map(split, rows)


def map_chunks[T](function: Callable[[Any], T], rows: Any, most: int) -> T:
    """`function(rows)`, for a function that treats each row alone."""
    n = len(jax.tree.leaves(rows)[0])
    if n <= most:
        return function(rows)
    results = jax.lax.map(function, in_chunks(rows, most))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:n], results)


def sum_chunks[T](function: Callable[[Any], T], rows: Any, most: int) -> T:
    """`function(rows)`, for a function that sums over rows and to which a row of zeros adds nothing."""
    if len(jax.tree.leaves(rows)[0]) <= most:
        return function(rows)
    function, chunks = jax.jit(function), in_chunks(rows, most)

    def add(total: T, chunk: Any) -> tuple[T, None]:
        return jax.tree.map(jnp.add, total, function(chunk)), None

    return jax.lax.scan(add, _zeros(function, jax.tree.map(lambda a: a[0], chunks)), chunks)[0]


def only_if[T](needed: Bool[Array, ""], function: Callable[[], T], *, in_turn: bool = False) -> T:
    """`function()` where it is needed, and zeros elsewhere.

    With `in_turn` the members of a `vmap` run one after another, and so share their memory.
    """

    def run(needed: Array, traced: Traced) -> T:
        return lazy_where(needed, traced, _zeros(Traced.__call__, traced))

    return (jax.custom_batching.sequential_vmap(run) if in_turn else run)(needed, Traced.of(function))


def either[T](condition: Bool[Array, ""], first: Callable[[], T], second: Callable[[], T]) -> T:
    """`lax.cond`, which under `vmap` leaves out a branch that no member takes."""
    return lazy_where(condition, first, only_if(~condition, second))


def lazy_where[T](needed: Bool[Array, ""], function: Callable[[], T], otherwise: T) -> T:
    """Under `vmap`, `lax.cond` always runs both its branches. This runs `function` only if a member asks."""
    return jax.lax.cond(
        _any_member(needed),
        lambda: jax.tree.map(partial(jnp.where, needed), function(), otherwise),
        lambda: otherwise,
    )


@jax.custom_batching.custom_vmap
def _any_member(flags: Array) -> Array:
    return flags.any()


@_any_member.def_vmap
def _over_members(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _any_member(flags), False


def _zeros[T](function: Callable[..., T], *args: Any) -> T:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *args))
