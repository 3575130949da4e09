"""An upper bound from a plan: each pair carries a Gaussian tube of flux, and the tubes partly cancel."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erf
from jaxtyping import Array, PRNGKeyArray

from swdjax.loops import map_chunks, sum_chunks
from swdjax.solvers.base import PerAtom, Points, Scalar, dot, length, quantile_rows, squared_distances
from swdjax.solvers.nodes import Signed, is_resolved, rows_at_a_time
from swdjax.solvers.transport import Plan

MOST_VISITS = 2**28  # nodes times pairs
# In scales. A tube leaves its atom on the side where the noise favours its partner.
SIDEWAYS, FORWARD = 0.6, 0.25


class _Segments(NamedTuple):
    starts: Points
    moves: Points
    mass: PerAtom

    def flux(self, nodes: Points, scale: Scalar, levels: Array) -> tuple[Points, Array]:
        """The sum of the tubes' fluxes at each node, and of their lengths, times exp(levels)."""
        lengths = length(self.moves)
        directions = self.moves / lengths[:, None]
        along = (dot(nodes, directions.T) - (self.starts * directions).sum(1)[None]) / (math.sqrt(2) * scale)
        across = squared_distances(nodes, self.starts) / (2 * scale**2) - along**2
        inside = erf(along) - erf(along - (lengths / (math.sqrt(2) * scale))[None])
        sizes = self.mass[None] * inside * jnp.exp(jnp.clip(levels[:, None] - across, -50, 50))
        return dot(sizes, directions), sizes.sum(1)


def upper_bound(plan: Plan, signed: Signed, scale: Scalar, key: PRNGKeyArray, most_nodes: int) -> Scalar:
    """The integral of the length of the summed flux, for unit mass, plus two standard errors."""
    n, k = plan.targets.shape
    count = min(most_nodes, max(512, MOST_VISITS // (n * k)))
    paths = _Paths.of(plan, scale)

    # Nodes are drawn from the sum of the fluxes' lengths, so each gives the share that does not cancel.
    row_key, segment_key, place_key, noise_key = jax.random.split(key, 4)
    costs = plan.per_source(lambda rows: (paths.lengths(rows)).sum(1))
    drawn = quantile_rows(costs, count, jax.random.uniform(row_key, (), costs.dtype))

    def pick(chunk: tuple[Array, Array]) -> tuple[Points, Points]:
        """One segment of each source, with a chance in proportion to its cost."""
        rows, shares = chunk
        totals = jnp.cumsum(paths.lengths(rows), 1)
        picked = (totals < shares[:, None] * totals[:, -1:]).sum(1) + 3 * k * jnp.arange(len(rows))
        segments = paths.segments(rows)
        return segments.starts[picked], segments.moves[picked]

    shares = jax.random.uniform(segment_key, (count,), costs.dtype)
    starts, moves = map_chunks(pick, (drawn, shares), plan.sources_at_a_time)
    noise = signed.noise(noise_key, 2 * count)[::2]
    nodes = starts + jax.random.uniform(place_key, (count, 1), costs.dtype) * moves + scale * noise
    levels = (jnp.square(noise).sum(1) - jnp.square((noise * moves).sum(1) / length(moves))) / 2

    def flux(chunk: tuple[Array, Array]) -> tuple[Points, Array]:
        segments = paths.segments(chunk[0])
        return segments._replace(mass=segments.mass * chunk[1].repeat(3 * k)).flux(nodes, scale, levels)

    summed, sizes = sum_chunks(flux, (jnp.arange(n), jnp.ones_like(costs)), rows_at_a_time(count * k, 1))
    kept = jnp.where(is_resolved(nodes, scale) & (sizes > 0), length(summed / sizes[:, None]), 1)
    return costs.sum() * (kept.mean() + 2 * kept.std() / count**0.5) + plan.shortfall(scale)


class _Paths(NamedTuple):
    """Each pair's way in three segments: out of the source, across, and into the sink."""

    plan: Plan
    scale: Scalar
    sink_direction: Points  # the mean over a sink's pairs
    sink_bend: Points

    @classmethod
    def of(cls, plan: Plan, scale: Scalar) -> "_Paths":
        def sink_mean(function: Callable[[Array], Array]) -> Points:
            def total(chunk: tuple[Array, Array]) -> Points:
                rows, live = chunk
                return plan.arrivals((live[:, None] * plan.mass[rows])[..., None] * function(rows), rows)

            rows = jnp.arange(len(plan.mass)), jnp.ones_like(plan.mass[:, 0])
            return sum_chunks(total, rows, plan.sources_at_a_time) / (
                plan.arrivals(plan.mass)[:, None] + 1e-30
            )

        zeros = jnp.zeros_like(plan.sinks.points)
        paths = cls(plan, scale, sink_mean(lambda rows: _unit(plan.moves(rows))), zeros)
        return paths._replace(sink_bend=sink_mean(paths._arrival_bends))

    def segments(self, rows: Array) -> _Segments:
        plan = self.plan
        moves, mass = plan.moves(rows), plan.mass[rows]
        directions, shares = _unit(moves), mass / mass.sum(1, keepdims=True)

        def centred(vectors: Array) -> Array:
            return vectors - (shares[..., None] * vectors).sum(1, keepdims=True)

        ahead = jnp.minimum(FORWARD * self.scale, 0.45 * length(moves))[..., None] * directions
        leaving = SIDEWAYS * self.scale * centred(_bend(centred(directions), shares)) + ahead
        arriving = SIDEWAYS * self.scale * self._arrival_bends(rows) + ahead
        offsets = jnp.stack([jnp.zeros_like(moves), leaving, moves - arriving, moves], 2)
        starts = plan.sources.points[rows, None, None] + offsets[:, :, :3]
        d = moves.shape[2]
        return _Segments(starts.reshape(-1, d), jnp.diff(offsets, axis=2).reshape(-1, d), mass.repeat(3))

    def lengths(self, rows: Array) -> Array:
        """Mass times length of each segment of these sources."""
        segments = self.segments(rows)
        return (segments.mass * length(segments.moves)).reshape(len(rows), -1)

    def _arrival_bends(self, rows: Array) -> Array:
        plan, targets = self.plan, self.plan.targets[rows]
        deviations = _unit(plan.moves(rows)) - self.sink_direction[targets]
        return _bend(deviations, plan.mass[rows] / plan.sinks.weights[targets]) - self.sink_bend[targets]


def _unit(vectors: Array) -> Array:
    return vectors / length(vectors)[..., None]


def _bend(deviations: Array, shares: Array) -> Array:
    """Roughly the mean of the noise, given that it sends an atom's mass to a partner with this share."""
    return _unit(deviations) * jnp.sqrt(-2 * jnp.log(jnp.clip(shares, 1e-9, 1)))[..., None]
