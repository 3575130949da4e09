"""Entropic transport from the positive atoms to the negative ones: the start of both bounds."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from swdjax.loops import map_chunks
from swdjax.solvers.base import PerAtom, Points, Scalar, dot, length, squared_distances, transport_ceiling
from swdjax.solvers.nodes import Signed, rows_at_a_time

WHOLE_TABLE = 2**23  # pairs whose distances are kept; more are computed again, a few rows at a time
MOST_VISITS = 2**31  # pairs times iterations in one solve, unless that leaves fewer than `FEWEST_TURNS`
FEWEST_TURNS = 8
MOST_PARTNERS, MOST_PAIRS = 128, 2**18  # of a plan: for each source, and in all
MOMENTUM = 0.85  # of over-relaxation, which roughly takes the root of the iterations needed
SHARPEST = 0.003  # ε as a share of the distance that mass must move: W1 is then right to about that share


class Side(NamedTuple):
    """Point masses that sum to 1."""

    points: Points
    weights: PerAtom
    rows: Int[Array, "n"]  # the atom that each stands for

    @classmethod
    def of(cls, signed: Signed, sign: int, size: int, spreads: PerAtom, key: PRNGKeyArray) -> "Side":
        """The atoms of one sign in `size` slots. Those with a spread share the spare slots, as draws."""
        weights = jnp.maximum(sign * signed.weights, 0)
        claims, live = weights * spreads, weights > 0
        copies = live + jnp.floor(0.9999 * (size - live.sum()) * claims / (claims.sum() + 1e-30)).astype(int)
        used = jnp.arange(size) < copies.sum()
        rows = jnp.repeat(jnp.arange(len(weights)), copies, total_repeat_length=size)
        rows = jnp.where(used, rows, jnp.argmax(weights))
        points = signed.points[rows] + spreads[rows, None] * signed.noise(key, size + size % 2)[:size]
        return cls(points, jnp.ones_like(points[:, 0]), rows).times(
            used * (weights / jnp.maximum(copies, 1))[rows]
        )

    def noise(self, spreads: PerAtom) -> Scalar:
        """A bound on the standard deviation that the draws give to any transport cost."""
        return length(self.weights * spreads[self.rows])

    def times(self, factors: PerAtom) -> "Side":
        weights = self.weights * factors + 1e-30
        return self._replace(weights=weights / weights.sum())


class Plan(NamedTuple):
    """Row i of `sources` sends mass[i, k] to row targets[i, k] of `sinks`."""

    sources: Side
    sinks: Side
    targets: Int[Array, "n k"]
    mass: Float[Array, "n k"]

    def moves(self, rows: Array) -> Float[Array, "rows k d"]:
        return self.sinks.points[self.targets[rows]] - self.sources.points[rows, None]

    @property
    def sources_at_a_time(self) -> int:
        """Few enough to keep their `moves` small."""
        return rows_at_a_time(self.targets.shape[1] * self.sources.points.shape[1], 1)

    def per_source[T](self, function: Callable[[Array], T]) -> T:
        return map_chunks(function, jnp.arange(len(self.targets)), self.sources_at_a_time)

    def arrivals(self, values: Array, rows: Array | slice = slice(None)) -> Array:
        return (
            jnp.zeros((len(self.sinks.points), *values.shape[2:]), values.dtype)
            .at[self.targets[rows]]
            .add(values)
        )

    def cost(self) -> Scalar:
        return self.per_source(lambda rows: (self.mass[rows] * length(self.moves(rows))).sum(1)).sum()

    def shortfall(self, scale: Scalar) -> Scalar:
        """A bound on the cost of moving the mass that arrives at the wrong sinks."""
        points, weights, _ = self.sinks
        return transport_ceiling(points, weights, weights - self.arrivals(self.mass), scale)


class Transport(NamedTuple):
    """The plan exp((g_i − h_j − |x_i − y_j|) / ε)."""

    x: Side
    y: Side
    g: PerAtom
    h: PerAtom
    epsilon: Scalar
    sharpest: Scalar

    @classmethod
    def start(cls, x: Side, y: Side) -> "Transport":
        """The independent plan, with an ε as large as the data."""
        nearest = dot(x.weights, _over_costs(lambda costs: costs.min(1), x, y)())
        x_mean, y_mean = (dot(side.weights, side.points) for side in (x, y))
        size = dot(x.weights, length(x.points - y_mean[None])) + dot(
            y.weights, length(y.points - y_mean[None])
        )
        sharpest = jnp.maximum(SHARPEST * jnp.maximum(nearest, length(x_mean - y_mean)), 1e-5 * size) + 1e-12
        return cls(x, y, jnp.zeros_like(x.weights), jnp.zeros_like(y.weights), size + sharpest, sharpest)

    def cooled(self, epsilon: Scalar, most_turns: Array | int) -> "Transport":
        """Sinkhorn's iterations, while ε falls to `epsilon`."""
        from ott.geometry.geometry import Geometry  # slow to import

        def potential(costs: Array, others: PerAtom, epsilon: Scalar) -> PerAtom:
            geometry = Geometry(cost_matrix=costs, epsilon=epsilon)  # type: ignore[arg-type]
            return geometry.update_potential(jnp.zeros_like(costs[:, 0]), others, 0 * epsilon, axis=1)

        x, y, epsilon = self.x, self.y, jnp.maximum(epsilon, self.sharpest)
        for_x, for_y = _over_costs(potential, x, y), _over_costs(potential, y, x)
        # A plan that must be sharp from the start has no training to follow it, and gets that time too.
        effort = jnp.where((epsilon <= self.sharpest) & ~self.g.any(), 4, 1)
        affordable = jnp.maximum(FEWEST_TURNS, effort * (MOST_VISITS // (len(x.points) * len(y.points))))
        enough = (20 + 20 * jnp.sqrt(self.epsilon / epsilon)).astype(int)
        turns = jnp.minimum(enough, jnp.minimum(most_turns, affordable))

        def turn(number: Array, potentials: tuple[PerAtom, PerAtom]) -> tuple[PerAtom, PerAtom]:
            progress = ((number + 1) / turns).astype(epsilon.dtype)
            now = epsilon * (self.epsilon / epsilon) ** jnp.maximum(0, 1 - progress / 0.7)

            def relaxed(new: PerAtom, old: PerAtom) -> PerAtom:
                return new + jnp.where(progress < 0.95, MOMENTUM, 0) * jnp.clip(new - old, -now, now)

            g, h = potentials
            h = relaxed(-for_y(g, now) - now * jnp.log(y.weights), h)
            return relaxed(for_x(-h, now) + now * jnp.log(x.weights), g), h

        g, h = jax.lax.fori_loop(0, turns, turn, (self.g, self.h))
        level = dot(x.weights, g)
        return self._replace(g=g - level, h=h - level, epsilon=epsilon)

    def plan(self) -> Plan:
        """The largest entries for each atom of the larger side, rebalanced. It may run from y to x."""
        forward = len(self.x.points) >= len(self.y.points)
        sources, sinks, heights = (self.x, self.y, -self.h) if forward else (self.y, self.x, self.g)

        partners = min(len(sinks.points), MOST_PARTNERS, max(8, MOST_PAIRS // len(sources.points)))

        def largest(costs: Array) -> tuple[Array, Array]:
            return jax.lax.top_k((heights[None] - costs) / self.epsilon, partners)

        logits, targets = _over_costs(largest, sources, sinks)()
        plan = Plan(
            sources,
            sinks,
            targets,
            jax.nn.softmax(jnp.maximum(logits, logits[:, :1] - 40)) * sources.weights[:, None],
        )

        def rebalance(_: Array, mass: Array) -> Array:
            mass = mass * jnp.clip(sinks.weights / (plan.arrivals(mass) + 1e-35), 1e-3, 1e3)[targets] + 1e-35
            return mass * (sources.weights / mass.sum(1))[:, None]

        return plan._replace(mass=jax.lax.fori_loop(0, 100, rebalance, plan.mass))


def _over_costs[T](function: Callable[..., T], rows: Side, columns: Side) -> Callable[..., T]:
    """args ↦ function(costs, *args), for a function that treats each row alone."""

    def costs(points: Points) -> Array:
        return jnp.sqrt(squared_distances(points, columns.points))

    if len(rows.points) * len(columns.points) <= WHOLE_TABLE:
        table = costs(rows.points)
        return lambda *args: function(table, *args)
    most = rows_at_a_time(len(columns.points))
    return lambda *args: map_chunks(lambda points: function(costs(points), *args), rows.points, most)
