"""A witness for wide atoms against narrow ones: the distance to the nearest narrow atom, plus its height."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from swdjax.loops import map_chunks
from swdjax.solvers.base import PerAtom, Points, Scalar, dot, length, squared_distances
from swdjax.solvers.bracket import Bracket
from swdjax.solvers.nodes import Function, Heights, Sampled, Signed, rows_at_a_time
from swdjax.solvers.training import minimize_stochastic

STEPS, NODES = 300, 1024
RATE = 0.1  # in scales


class Cones(NamedTuple):
    """f(z) = sign · min_j (heights[j] + |z − tips[j]|), which is exactly 1-Lipschitz."""

    tips: Points
    heights: PerAtom  # infinite for atoms that have no cone
    sign: Scalar

    def __call__(self, nodes: Points) -> Heights:
        tips, heights, _ = jax.lax.stop_gradient(self)

        def lowest(z: Points) -> Array:
            return jnp.argmin(heights[None] + jnp.sqrt(squared_distances(z, tips)), 1)

        j = map_chunks(lowest, nodes, rows_at_a_time(len(tips)))
        return Heights.of(lambda z: self.sign * (self.heights[j] + length(z - tips[j])), nodes)


@jax.jit
def train_cones(signed: Signed, start: Function, key: PRNGKeyArray) -> tuple[Bracket, Sampled]:
    """The witness and its value. The heights start at the values of `start`."""
    train_key, noise_key, measure_key = jax.random.split(key, 3)
    sign, scale = jnp.sign(dot(signed.weights, signed.scales)), signed.mean(signed.scales)
    heights = jnp.where(sign * signed.weights < 0, sign * start(signed.points).value, jnp.inf)

    def moved(changes: PerAtom) -> Cones:
        return Cones(signed.points, heights + scale * changes, sign)

    def loss(changes: PerAtom, key: PRNGKeyArray) -> Scalar:
        nodes, rows = signed.nodes(key, NODES, paired=False)
        return -dot(signed.ratio(nodes, rows), moved(changes)(nodes).value) / scale

    adam = optax.adam(optax.cosine_decay_schedule(RATE, STEPS), b1=0.7, eps=1e-3)
    witness = Sampled.of(
        moved(minimize_stochastic(loss, jnp.zeros_like(heights), adam, STEPS, train_key)), signed, noise_key
    )
    return Bracket.from_lower_bound(*witness.measured(signed, measure_key)), witness
