"""Well-separated groups of atoms with balanced mass, whose distances add up, each in its own coordinates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from swdjax.loops import lazy_where
from swdjax.solvers.base import Points, Scalar, dot, length, principal
from swdjax.solvers.contracted_mixture import ContractedMixture
from swdjax.solvers.nodes import Signed, is_resolved

MAX_COMPONENTS = 32
# Cluster centers must be this many covering radii plus this many scales apart. The centers lie on the
# periphery, so the radius is near a cluster's diameter, and crossing a gap costs more than staying inside.
SEPARATION_IN_RADII, SEPARATION_IN_SCALES = 2.5, 4.0
BALANCE_TOLERANCE = 1e-5  # a cluster's net mass, as a share of its absolute mass


class Component(NamedTuple):
    """One group of atoms in the coordinates (z − center) @ axes / unit."""

    mixture: ContractedMixture
    mass: Scalar  # of either sign
    center: Float[Array, "d"]
    axes: Float[Array, "d d"]
    unit: Scalar
    is_resolved: Bool[Array, ""]  # whether rounding is small beside the scale of every atom

    def to_global(self, points: Points) -> Points:
        return self.center[None] + self.unit * dot(points, self.axes.T)


class Partition(NamedTuple):
    labels: Int[Array, "n"]  # from 0 to component_count − 1
    component_count: Int[Array, ""]
    imbalance_cost: Scalar  # an upper bound on the cost of moving the components' net masses

    def extract_component(self, signed: Signed, index: Int[Array, ""]) -> Component:
        member = signed._replace(weights=jnp.where(self.labels == index, signed.weights, 0))
        center = member.mean(signed.points)
        unit = jnp.sqrt(member.mean(signed.scales**2)) + 1e-10
        offsets = jnp.where(member.weights[:, None] != 0, signed.points - center[None], 0) / unit
        # A single component is already on its principal axes.
        axes = lazy_where(
            self.component_count > 1,
            lambda: principal(jnp.sqrt(jnp.abs(member.weights))[:, None] * offsets)[1],
            jnp.eye(len(center), dtype=center.dtype),
        )
        points, scales = dot(offsets, axes), signed.scales / unit
        resolved = (is_resolved(points, scales) | (member.weights == 0)).all() & member.weights.any()
        row_count = max(signed.sides.positive, signed.sides.negative)
        mixture = ContractedMixture.from_atoms(
            jnp.where(resolved, points, 0), jnp.where(resolved, scales**2, 1), member.weights, row_count
        )
        return Component(mixture, member.size / 2, center, axes, unit, resolved)


def partition_atoms(signed: Signed) -> Partition:
    """Cluster by farthest-first traversal. Clusters whose mass does not balance form one component."""
    is_live = signed.weights != 0

    def add_center(nearest: Array, _: None) -> tuple[Array, Array]:
        center = signed.points[jnp.argmax(jnp.where(is_live, nearest, -1))]
        distances = length(signed.points - center[None])
        return jnp.minimum(nearest, distances), distances

    initial = jnp.full_like(signed.weights, jnp.inf)
    distances = jax.lax.scan(add_center, initial, length=MAX_COMPONENTS)[1]
    # The first k + 1 centers cover all atoms within radii[k], and are at least radii[k − 1] apart.
    radii = jnp.where(is_live[None], jax.lax.cummin(distances), 0).max(1)
    margin = SEPARATION_IN_SCALES * signed.scales.max()
    is_separated = radii[:-1] > SEPARATION_IN_RADII * radii[1:] + margin
    indices = jnp.arange(MAX_COMPONENTS)
    last_center = jnp.where(is_separated, indices[1:], 0).max()
    clusters = jnp.argmin(jnp.where(indices[:, None] <= last_center, distances, jnp.inf), 0)

    cluster_weights = jnp.where(clusters[None] == indices[:, None], signed.weights[None], 0)
    net_mass, absolute_mass = jnp.abs(cluster_weights.sum(1)), jnp.abs(cluster_weights).sum(1)
    is_balanced = (net_mass <= BALANCE_TOLERANCE * absolute_mass) & (absolute_mass > 0)
    has_remainder = (~is_balanced & (absolute_mass > 0)).any()
    labels = jnp.where(is_balanced, jnp.cumsum(is_balanced) - 1, is_balanced.sum())
    count = jnp.maximum(is_balanced.sum() + has_remainder, 1)
    imbalance_cost = jnp.where(count > 1, 2 * radii[0] * jnp.where(is_balanced, net_mass, 0).sum(), 0)
    return Partition(labels[clusters], count, imbalance_cost)
