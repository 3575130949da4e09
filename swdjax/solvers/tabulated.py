"""A witness that is known at sampled nodes, and smoothed by importance sampling."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from swdjax.loops import map_chunks
from swdjax.solvers.base import PerAtom, Points, Slopes, dot, length, squared_distances, weighted_sum
from swdjax.solvers.contracted_mixture import MIN_LOGIT
from swdjax.solvers.nodes import PerNode, rows_at_a_time

# Away from the samples one node would take all the weight, and the potential would jump from node to node.
# The weights are tempered until the heaviest nodes of this many groups lie, on average, within this log ratio
# of the heaviest of all. A top-k selection would be many times slower.
GROUP_COUNT, MAX_LOG_RATIO = 256, 4.5


class WitnessTable(NamedTuple):
    """A function and its gradient at draws from one or more densities with disjoint supports."""

    nodes: Points
    log_density: PerNode  # up to a constant
    values: PerNode
    gradients: Points

    @classmethod
    def allocate(cls, node_count: int, like: Points) -> "WitnessTable":
        vectors = jnp.zeros((node_count, like.shape[1]), like.dtype)
        return cls(vectors, vectors[:, 0], vectors[:, 0], vectors)

    def replace_rows(self, mask: Bool[Array, "nodes"], other: "WitnessTable") -> "WitnessTable":
        """This table with the masked rows of `other`, whose density is scaled by their number."""
        other = other._replace(log_density=other.log_density + jnp.log(mask.sum(dtype=other.values.dtype)))
        return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(mask, new, old), other, self)


class TabulatedWitness(NamedTuple):
    """f(z) = mean_gradient · z + a remainder, which is tabulated and bounded."""

    nodes: Points
    log_density: PerNode
    remainders: PerNode
    remainder_gradients: Points
    mean_gradient: Float[Array, "d"]

    @classmethod
    def from_table(cls, table: WitnessTable, component_count: Array) -> "TabulatedWitness":
        # Components have unrelated slopes, and a common plane would only add sampling noise to them.
        mean_gradient = jnp.where(component_count == 1, table.gradients.mean(0), 0)
        mean_gradient = mean_gradient / jnp.maximum(length(mean_gradient), 1)
        remainders = table.values - dot(table.nodes, mean_gradient)
        remainder_gradients = table.gradients - mean_gradient[None]
        return cls(table.nodes, table.log_density, remainders, remainder_gradients, mean_gradient)

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes:
        radial = (self.remainder_gradients * self.nodes).sum(1)
        gradient_columns = jnp.column_stack([radial, self.remainder_gradients])

        def smooth_chunk(chunk: tuple[Points, PerAtom]) -> Slopes:
            points, scales = chunk[0], jnp.maximum(chunk[1], 1e-8)
            logits = (
                -squared_distances(points, self.nodes) / (2 * scales**2)[:, None] - self.log_density[None]
            )
            group_maxima = logits.reshape(len(points), -1, GROUP_COUNT).max(1)
            largest = group_maxima.max(1, keepdims=True)
            temperature = jnp.maximum((largest - group_maxima).mean(1, keepdims=True) / MAX_LOG_RATIO, 1)
            logits = logits - largest
            weights, tempered = (jnp.exp(jnp.maximum(a, MIN_LOGIT)) for a in (logits, logits / temperature))
            means = dot(weights, gradient_columns) / weights.sum(1, keepdims=True)
            gradients = self.mean_gradient[None] + means[:, 1:]
            return Slopes(
                dot(points, self.mean_gradient) + weighted_sum(tempered, self.remainders) / tempered.sum(1),
                gradients / jnp.maximum(length(gradients), 1)[:, None],
                (means[:, 0] - (means[:, 1:] * points).sum(1)) / scales,
            )

        return map_chunks(smooth_chunk, (points, scales), rows_at_a_time(len(self.nodes)))
