"""The loop in which solvers train their witnesses."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from jaxtyping import Array, PRNGKeyArray

from swdjax.solvers.base import Scalar

WIDEST = 8192  # layer of a network


def minimize[T](
    loss: Callable[[T, Array], Scalar], params: T, optimizer: optax.GradientTransformation, steps: Array | int
) -> T:
    """The parameters after `steps` gradient steps on `loss(params, step_index)`."""

    def take_step(index: Array, state: tuple[T, Any]) -> tuple[T, Any]:
        params, optimizer_state = state
        updates, optimizer_state = optimizer.update(jax.grad(loss)(params, index), optimizer_state)
        return optax.apply_updates(params, updates), optimizer_state

    return jax.lax.fori_loop(0, steps, take_step, (params, optimizer.init(params)))[0]


def minimize_stochastic[T](
    loss: Callable[[T, PRNGKeyArray], Scalar],
    params: T,
    optimizer: optax.GradientTransformation,
    steps: Array | int,
    key: PRNGKeyArray,
) -> T:
    """`minimize` for a loss that takes a new key at each step."""
    return minimize(
        lambda params, index: loss(params, jax.random.fold_in(key, index)), params, optimizer, steps
    )
