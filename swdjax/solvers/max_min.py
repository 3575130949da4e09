"""Any dimension: a lower bound from an exactly 1-Lipschitz witness, and an upper bound from a flow."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from swdjax.arrays import check_count
from swdjax.loops import only_if
from swdjax.solvers.base import Atoms, Estimate, PerAtom, Scalar, Sides, Solver
from swdjax.solvers.bracket import Bracket, has_optimality_gap
from swdjax.solvers.nodes import Sampled, Signed
from swdjax.solvers.pieces import Pieces
from swdjax.solvers.training import minimize_stochastic
from swdjax.solvers.transport import Plan, Side, Transport
from swdjax.solvers.tubes import upper_bound

EPSILON = 0.6  # in scales: the entropic plan then spreads an atom's mass much as the smoothing does
NODES = 1024  # a step
STEP_COUNT, DRAW_COUNT = 600, 4096  # the defaults
# Where the truth is known, a witness with half those steps is low by at most the larger of these shares.
BIAS_PER_VALUE, BIAS_PER_GAP = 0.025, 0.25
MOST_TRAINED = 10240  # centres; more would each be visited too seldom to gain
RESCALED = 0.1  # planes miss much of a change of scale, so it must be at most this share of the value


def is_trainable(sides: Sides) -> bool:
    return sum(_centres(sides)) <= MOST_TRAINED


def _centres(sides: Sides) -> list[int]:
    counts = sides.positive, sides.negative
    return [max(own, 256, min(other, 1024)) for own, other in (counts, counts[::-1])]


class _Coupling(NamedTuple):
    """Sinkhorn's transport between the centres, from which both bounds start."""

    pieces: Pieces
    plan: Plan
    scale: Scalar  # the least of the atoms'
    drawn: Scalar  # what drawing the rest of their scales may have taken off a unit of mass's cost
    unsmoothed: Scalar  # an upper bound

    @classmethod
    def of(cls, signed: Signed, x_key: PRNGKeyArray, y_key: PRNGKeyArray) -> "_Coupling":
        # What an atom's scale has beyond the least is drawn as points, which can only raise the upper bounds.
        scale = jnp.where(signed.weights != 0, signed.scales, signed.scales.max()).min()
        spreads = jnp.sqrt(jnp.maximum((signed.scales - scale) * (signed.scales + scale), 0))
        sizes = _centres(signed.sides)
        x, y = Side.of(signed, 1, sizes[0], spreads, x_key), Side.of(signed, -1, sizes[1], spreads, y_key)

        def cool(transport: Transport, stage: tuple[Scalar, Array]) -> tuple[Transport, tuple]:
            transport = transport.cooled(*stage)
            plan = transport.plan()
            return transport, (transport.g, transport.h, plan, plan.cost() + plan.shortfall(scale))

        stages = jnp.stack([EPSILON * scale, 0 * scale]), jnp.array([4000, 100])
        *both, costs = jax.lax.scan(cool, Transport.start(x, y), stages)[1]
        # Where mass moves far less than σ, a blurred plan says nothing of where it goes.
        g, h, plan = jax.tree.map(lambda stacked: stacked[(costs[0] > 50 * costs[1]).astype(int)], both)
        drawn = 2 * jnp.hypot(x.noise(spreads), y.noise(spreads))
        return cls(
            Pieces(x.points, y.points, g, h), plan, scale, drawn, signed.size / 2 * (costs.min() + drawn)
        )


class MaxMinResult(NamedTuple):
    """A trained witness, and what the tighter upper bound needs."""

    bracket: Bracket  # whose upper bound is the unsmoothed cost
    witness: Sampled
    coupling: _Coupling
    has_gap: Array
    is_trained: Array


@dataclass(frozen=True)
class MaxMin(Solver):
    """The solver for small and middling σ in any dimension. Its value is a lower bound, up to sampling.

    Args:
        steps: of the witness's training.
        draws: the most that estimate the upper bound. Fewer raise it.

    Examples:
        >>> import swdjax
        >>> round(float(swdjax.distance([[0, 0]], [[3, 4]], 1.0, solver=MaxMin(steps=100))), 1)
        5.0
    """

    steps: int = STEP_COUNT
    draws: int = DRAW_COUNT

    def __post_init__(self) -> None:
        check_count(self.steps, "steps")
        check_count(self.draws, "draws")

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, Sampled]:
        signed = Signed.of(atoms, weights)
        bracket, witness = self.compute_bracket(signed, key)
        return bracket.to_estimate(), witness

    def compute_bracket(self, signed: Signed, key: PRNGKeyArray) -> tuple[Bracket, Sampled]:
        witness_key, bound_key = jax.random.split(key)
        result = self.train_witness(signed, signed.shift(), witness_key)
        return self.compute_upper_bound(result, signed, bound_key), result.witness

    @partial(jax.jit, static_argnums=0)
    def train_witness(self, signed: Signed, lower_bound: Scalar, key: PRNGKeyArray) -> MaxMinResult:
        """Train from Sinkhorn's potentials, unless the value or `lower_bound` is near the plan's cost."""
        x_key, y_key, train_key, noise_key, measure_key = jax.random.split(key, 5)
        coupling = _Coupling.of(signed, x_key, y_key)
        start, trainable = coupling.pieces, is_trainable(signed.sides)
        witness, zero = Sampled.of(start, signed, noise_key), jnp.zeros_like(lower_bound)

        def has_gap(value: Scalar) -> Array:
            return has_optimality_gap(jnp.maximum(value, lower_bound), coupling.unsmoothed)

        def attempt(state: tuple[Array, tuple]) -> tuple[Array, tuple]:
            """First the start as it is, and then trained."""
            index, best = state
            pieces = self._trained(start, signed, self.steps * index, train_key) if trainable else start
            latest = *witness._replace(function=pieces).measured(signed, measure_key), pieces
            return index + 1, optax.tree.where(latest[0] > best[0], latest, best)

        def unfinished(state: tuple[Array, tuple]) -> Array:
            return has_gap(state[1][0]) & (state[0] < 1 + (trainable & (signed.mean(signed.scales) > 0)))

        value, noise, pieces = jax.lax.while_loop(unfinished, attempt, (jnp.array(0), (zero, zero, start)))[1]
        resolved = signed.mean(signed.resolved().astype(zero.dtype)) > 0.95
        trained = resolved & trainable & (signed.rescaling() <= RESCALED * value)
        bracket = Bracket.from_lower_bound(value, noise)._replace(upper=coupling.unsmoothed)
        return MaxMinResult(bracket, witness._replace(function=pieces), coupling, has_gap(value), trained)

    @partial(jax.jit, static_argnums=0)
    def compute_upper_bound(self, result: MaxMinResult, signed: Signed, key: PRNGKeyArray) -> Bracket:
        """The bracket of `result` with the bound from tubes of flux, and the bias that this suggests."""
        coupling, bracket = result.coupling, result.bracket
        cost = only_if(
            result.has_gap, lambda: upper_bound(coupling.plan, signed, coupling.scale, key, self.draws)
        )
        upper = jnp.where(
            cost > 0, jnp.minimum(signed.size / 2 * (cost + coupling.drawn), bracket.upper), bracket.upper
        )
        return self.estimate_bias(bracket._replace(upper=upper), result.is_trained)

    def estimate_bias(self, bracket: Bracket, is_trained: Array) -> Bracket:
        """`bracket` with the bias of a witness that is at least as good as this solver's."""
        bias = jnp.maximum(BIAS_PER_VALUE * bracket.value, BIAS_PER_GAP * (bracket.upper - bracket.value))
        bias = jnp.where(is_trained, max(1, STEP_COUNT / 2 / self.steps) * bias, jnp.inf)
        return bracket._replace(bias=jnp.minimum(bracket.bias, bias))

    def _trained(self, start: Pieces, signed: Signed, steps: Array, key: PRNGKeyArray) -> Pieces:
        """Adam on the centres, the heights, and one shift that parts the two sets of centres."""
        scale, d = signed.mean(signed.scales), signed.axes.sum()
        rates = (
            Pieces(0.3 * scale / d, 0.3 * scale / d, 0.05 * scale, 0.05 * scale),
            0.1 * scale / jnp.sqrt(d),
        )

        def moved(changes: tuple[Pieces, Array]) -> Pieces:
            changes, shift = jax.tree.map(jnp.multiply, changes, rates)
            x, y = changes.x + shift[None], changes.y - shift[None]
            return jax.tree.map(jnp.add, start, changes._replace(x=x, y=y))

        def loss(changes: tuple[Pieces, Array], key: PRNGKeyArray) -> Scalar:
            nodes, rows = signed.nodes(key, NODES, paired=False)
            ratio, pieces = signed.ratio(nodes, rows), moved(changes)
            i, j, _ = jax.lax.stop_gradient(pieces).search(nodes, rounds=2)
            return -(ratio * pieces.plane(nodes, i, j)[0]).sum() / (scale * jnp.abs(ratio).mean() + 1e-30)

        decay = optax.cosine_decay_schedule(1.0, 1)
        adam = optax.adam(lambda count: decay(count / steps), b1=0.7, b2=0.99, eps=1e-6)
        zeros = optax.tree.zeros_like((start, signed.axes))
        return moved(minimize_stochastic(loss, zeros, adam, steps, key))
