"""A model's parameters and their box, from the pytrees that users hold to flat vectors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from swdjax.arrays import HostArray, known, namespace, real_array, require, working_dtype

Params = Any
Flat = Float[Array, "parameters"]


def checked_params(params: Params) -> Params:
    def checked(leaf: Any) -> HostArray:
        array = real_array(leaf, "params")
        require(namespace(known(array)).isfinite(known(array)).all(), "params holds NaN or infinite values")
        return jnp.asarray(array, working_dtype(array))

    params = jax.tree.map(checked, params)
    if not sum(leaf.size for leaf in jax.tree.leaves(params)):
        raise ValueError("params holds nothing to fit")
    return params


def flat(params: Params) -> Flat:
    return ravel_pytree(params)[0]


def shaped(values: Flat, like: Params) -> Params:
    return ravel_pytree(like)[1](values)


class Box(NamedTuple):
    lower: Flat
    upper: Flat

    @classmethod
    def of(cls, bounds: Any, params: Params) -> tuple["Box", HostArray]:
        """The box, and whether it holds any point."""
        bounds = (None, None) if bounds is None else bounds
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise ValueError(
                "bounds must be a pair (lower, upper), each a number, None, or shaped like params"
            )
        with jax.ensure_compile_time_eval():
            lower, upper = (
                flat(_filled(bound, params, sign * jnp.inf))
                for bound, sign in zip(bounds, (-1, 1), strict=True)
            )
            return cls(lower, upper), require(
                (lower <= upper).all(), "bounds has a NaN, or a lower end above its upper end"
            )

    def clip(self, values: Flat, margins: Flat | float = 0.0) -> Flat:
        margins = jnp.minimum(margins, (self.upper - self.lower) / 4)
        return jnp.clip(values, self.lower + margins, self.upper - margins)

    def room(self, values: Flat) -> Flat:
        return jnp.minimum(values - self.lower, self.upper - values)


def _filled(bound: Any, params: Params, free: float) -> Params:
    """`bound` shaped like `params`. A number covers all below it, and what is None or left out is free."""
    structure: Any
    children, structure = jax.tree.flatten(params, is_leaf=lambda node: node is not params)
    is_number = bound is None or (jax.tree_util.all_leaves([bound]) and not jnp.ndim(bound))
    try:
        if isinstance(params, jax.Array):
            values = real_array(free if bound is None else bound, "it")
            return jnp.broadcast_to(jnp.asarray(values, params.dtype), params.shape)
        if isinstance(bound, dict) and isinstance(params, dict):
            bound = dict.fromkeys(params) | bound
        elif isinstance(params, tuple | list) and not is_number and not isinstance(bound, dict):
            bound = jax.tree.unflatten(structure, list(bound))
        bounds = [bound] * len(children) if is_number else structure.flatten_up_to(bound)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"each side of bounds must be a number, None, or shaped like params: {error}"
        ) from error
    return jax.tree.unflatten(
        structure, [_filled(*pair, free) for pair in zip(bounds, children, strict=True)]
    )
