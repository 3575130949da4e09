"""The two smoothed samples along a path that contracts all their atoms to one Gaussian.

Lengths are in units of the root mean square scale. At time t, atom i is N(t·x_i, diag(w) / ρ_i), where
w = 1 + (1 − t²)·λ, λ is the variance of the points on each axis, and ρ_i is the atom's relative precision.
At t = 1 this is the atom itself. At t = 0, ρ_i = 1 and all atoms are equal.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from swdjax.loops import in_chunks, only_if
from swdjax.solvers.base import PerAtom, Points, Scalar, dot

ATOM_TILE_SIZE, NODE_TILE_SIZE = 512, 1024  # enough to share among cores, and still in cache
MIN_LOGIT = -40.0  # keeps subnormal numbers, which are slow, out of the products
MIN_RELATIVE_VARIANCE = 1e-6

Time = Float[Array, "d"]  # each axis has its own


class PosteriorMoments(NamedTuple):
    """Statistics of the atom that generated each node. The first axis is the sample: positive, negative."""

    log_density: Float[Array, "2 nodes"]  # without the term −Σ precision·z²/2 and the normalizing constant
    points: Float[Array, "2 nodes d"]  # E[ρ x]
    excess_points: Float[Array, "2 nodes d"]  # E[factor(ρ) (ρ − 1) x], which is 0 for equal scales
    excess: Float[Array, "2 nodes"]  # E[ρ − 1]
    squared_excess: Float[Array, "2 nodes"]  # E[(ρ − 1)²]
    squared_norm: Float[Array, "2 nodes"]  # E|ρ precision·t·x|²


class ContractedMixture(NamedTuple):
    """The positive and the negative atoms, each with total weight 1 and with their live rows first."""

    points: Float[Array, "2 rows d"]
    weights: Float[Array, "2 rows"]
    variances: Float[Array, "2 rows"]
    axis_variances: Float[Array, "d"]  # λ

    @classmethod
    def from_atoms(
        cls, points: Points, variances: PerAtom, weights: PerAtom, row_count: int
    ) -> "ContractedMixture":
        """Split centered atoms by the sign of `weights`. `row_count` bounds the atoms of either sign."""

        def select_side(sign: Scalar) -> tuple[Points, PerAtom, PerAtom]:
            is_member = sign * weights > 0
            (indices,) = jnp.nonzero(is_member, size=row_count)
            # An empty side keeps one atom, so that its density is finite.
            is_live = jnp.arange(row_count) < jnp.maximum(is_member.sum(), 1)
            side_weights = jnp.where(is_live, jnp.abs(weights[indices]) + 1e-30, 0)
            return (
                jnp.where(is_live[:, None], points[indices], 0),
                side_weights / side_weights.sum(),
                jnp.where(is_live, jnp.maximum(variances[indices], MIN_RELATIVE_VARIANCE), 1),
            )

        points, weights, variances = jax.vmap(select_side)(jnp.array([1, -1], weights.dtype))
        return cls(points, weights, variances, (weights[..., None] * points**2).sum((0, 1)) / 2)

    @property
    def dimension(self) -> int:
        return len(self.axis_variances)

    def compute_widths(self, time: Time) -> Float[Array, "d"]:
        """w, the variance on each axis of an atom with ρ = 1."""
        return 1 + (1 - time**2) * self.axis_variances

    def compute_scale_share(self, time: Time) -> Scalar:
        """The share of the differences between the atoms' variances that remains at `time`."""
        return (time**2 / self.compute_widths(time)).mean()

    def compute_precisions(self, time: Time, variances: Array) -> Array:
        """ρ for atoms with these relative variances."""
        return 1 / (1 + self.compute_scale_share(time) * (variances - 1))

    def select_atoms(
        self, quantiles: Float[Array, "count"], weights: Float[Array, "2 rows"]
    ) -> tuple[Points, PerAtom]:
        """The points and variances of the atoms at these quantiles of `weights`."""
        totals = jnp.cumsum(weights.ravel())
        indices = jnp.searchsorted(totals, quantiles * totals[-1])
        return self.points.reshape(-1, self.dimension)[indices], self.variances.ravel()[indices]

    def compute_moments(
        self, nodes: Points, time: Time, precision: Float[Array, "d"], factor: Callable[[Array], Array]
    ) -> PosteriorMoments:
        """One pass over nodes × atoms, for the atoms N(time·x_i, diag(1 / precision) / ρ_i)."""
        dimension = self.dimension
        scaled_nodes = nodes * precision[None]
        node_terms = jnp.column_stack([time[None] * scaled_nodes, -(scaled_nodes * nodes).sum(1) / 2])
        has_unequal_scales = jnp.ptp(jnp.where(self.weights > 0, self.variances, self.variances[0, 0])) > 0

        def compute_side(side: tuple[Points, PerAtom, PerAtom]) -> PosteriorMoments:
            tile_size = min(ATOM_TILE_SIZE, len(side[1]))
            tiles = in_chunks(side, tile_size, even=False)

            def add_tile(index: Int[Array, ""], state: tuple[Array, Array, Array]) -> tuple[Array, ...]:
                """Accumulate the sums relative to the largest logit so far."""
                previous_max, sums, excess_sums = state
                points, weights, variances = (array[index] for array in tiles)
                rho = self.compute_precisions(time, jnp.where(weights > 0, variances, 1))
                atom_terms = jnp.column_stack([rho[:, None] * points, rho - 1])
                bias = dimension * jnp.log(rho) - rho * (points**2 * (time**2 * precision)[None]).sum(1)
                bias = jnp.where(weights > 0, jnp.log(weights + 1e-37) + bias / 2, -1e30)
                logits = dot(node_terms, atom_terms.T) + bias[None]
                max_logit = jnp.maximum(previous_max, logits.max(1, keepdims=True))
                kernel = jnp.exp(jnp.maximum(logits - max_logit, MIN_LOGIT))
                squared_norm = rho**2 * ((points * (time * precision)[None]) ** 2).sum(1)
                columns = jnp.column_stack([atom_terms, (rho - 1) ** 2, squared_norm, jnp.ones_like(rho)])
                excess_columns = (factor(rho) * (rho - 1))[:, None] * points
                excess = only_if(has_unequal_scales, lambda: dot(kernel, excess_columns))
                decay = jnp.exp(jnp.maximum(previous_max - max_logit, MIN_LOGIT))
                return max_logit, decay * sums + dot(kernel, columns), decay * excess_sums + excess

            tile_count = jnp.maximum(-(-(side[1] > 0).sum() // tile_size), 1)
            initial_sums = jnp.zeros((len(nodes), dimension + 4), nodes.dtype)
            initial = jnp.full_like(nodes[:, :1], -1e30), initial_sums, jnp.zeros_like(nodes)
            max_logit, sums, excess_sums = jax.lax.fori_loop(0, tile_count, add_tile, initial)
            total = sums[:, -1:]
            means = sums / total
            log_density = (max_logit + jnp.log(total))[:, 0]
            return PosteriorMoments(
                log_density, means[:, :dimension], excess_sums / total, *means[:, dimension:-1].T
            )

        return jax.lax.map(compute_side, (self.points, self.weights, self.variances))


def generate_quantiles(key: PRNGKeyArray, count: int, dtype: jnp.dtype) -> Float[Array, "3 count"]:
    """Three randomly shifted Weyl sequences in (0, 1]. Every contiguous run of them is stratified."""
    increments = (np.sqrt([1.25, 2, 3]) + np.array([0.5, 0, 0])) % 1
    sequences = jnp.asarray(np.outer(increments, np.arange(count)) % 1, dtype)
    return 1 - (sequences + jax.random.uniform(key, (3, 1), dtype)) % 1
