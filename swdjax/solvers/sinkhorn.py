"""Any dimension: transport between nodes that stand for the positive and negative parts of μ − ν."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from swdjax.arrays import check_count
from swdjax.solvers.base import Atoms, Estimate, PerAtom, Scalar, Solver, dot, length
from swdjax.solvers.bracket import Bracket
from swdjax.solvers.nodes import MOST_ATOMS, Sampled, Signed
from swdjax.solvers.pieces import Pieces
from swdjax.solvers.transport import Side, Transport


@dataclass(frozen=True)
class Sinkhorn(Solver):
    """The solver for σ = 0, or σ far below the spacing of the points. At larger σ its bounds part.

    Args:
        nodes: the least number on each side. Every atom has one or more.
        iterations: the most that it may take.

    Examples:
        >>> import swdjax
        >>> round(float(swdjax.distance([[0, 0]], [[3, 4]], 1.0, solver=Sinkhorn(nodes=64))), 1)
        5.0
    """

    nodes: int = 1024
    iterations: int = 4000

    def __post_init__(self) -> None:
        check_count(self.nodes, "nodes", MOST_ATOMS)
        check_count(self.iterations, "iterations")

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, Sampled]:
        x_key, y_key, noise_key, measure_key = jax.random.split(key, 4)
        signed = Signed.of(atoms, weights)

        def part(sign: int, size: int, key: PRNGKeyArray) -> tuple[Side, Scalar]:
            """Draws from one measure, thinned to what the other leaves of it, and a bound on that mass."""
            side = Side.of(signed, sign, max(size, self.nodes), signed.scales, key)
            ratio = jnp.maximum(sign * signed.ratio(side.points, side.rows), 0)
            kept = 2 * ratio / (1 + ratio)
            mean = dot(side.weights, kept)
            return side.times(kept), (mean + 2 * length(side.weights * (kept - mean))) * signed.size / 2

        (x, x_mass), (y, y_mass) = (
            part(1, signed.sides.positive, x_key),
            part(-1, signed.sides.negative, y_key),
        )
        scale = signed.mean(signed.scales)
        transport = Transport.start(x, y).cooled(0.1 * scale, self.iterations)
        plan, witness = (
            transport.plan(),
            Sampled.of(Pieces(x.points, y.points, transport.g, transport.h), signed, noise_key),
        )
        value, noise = witness.measured(signed, measure_key)
        # W1 is convex, so on average that of the nodes is no less than the true one.
        cost = (
            plan.cost()
            + plan.shortfall(0 * scale)
            + 2 * jnp.hypot(x.noise(signed.scales), y.noise(signed.scales))
        )
        upper = jnp.maximum(x_mass, y_mass) * cost
        return Bracket.from_lower_bound(value, noise)._replace(upper=upper).to_estimate(), witness
