"""Replicates in any dimension: transport between shared nodes, as a chain of matrix products."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.arrays import check_count
from swdjax.loops import map_chunks, roomy, sum_chunks
from swdjax.solvers.base import (
    Atoms,
    Batch,
    Estimate,
    PerAtom,
    PerRow,
    Points,
    Rows,
    Scalar,
    Solver,
    Witness,
    dot,
    least_square,
    length,
    squared_distances,
)
from swdjax.solvers.cascade import Cascade
from swdjax.solvers.moments import Moments

FEWEST_NODES, MOST_NODES = 1024, 2048
DEPTH = 60.0  # the largest cost over the last ε: as sharp as float32 can hold the kernel
STAGES, TURNS = 4, 8  # values of ε, each half the last, and iterations at each
LINEAR = (
    2.0  # in spacings: the plan sees longer moves as shorter, which leaves its sharpness to the near ones
)
REACH = 1.25  # in scales: about how far mass moves between overlapping Gaussians, their shift aside
DETOUR = 1.5  # in squared spacings: a node's partner is seldom its nearest neighbour


@dataclass(frozen=True)
class Sketch(Solver):
    """The solver for replicates above three dimensions, or at a σ too small for a grid.

    Its values are within about 15% of the truth and nearly in proportion to it, so a few accurate solves
    calibrate them all. Asked for one distance, it is `Cascade`.

    Args:
        anchors: the number of accurate solves.

    Examples:
        >>> import swdjax
        >>> swdjax.choose_solver(jax.random.normal(jax.random.key(0), (50, 8)), None, 1.0)
        Sketch(anchors=3)
    """

    anchors: int = 3

    def __post_init__(self) -> None:
        check_count(self.anchors, "anchors", 1000)

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, Witness]:
        return Cascade().solve(atoms, weights, key)

    def prepare(self, atoms: Atoms, key: PRNGKeyArray) -> Batch:
        noise_key, sign_key = jax.random.split(key)
        nodes = _Nodes.of(atoms, noise_key)
        plans = _Plans.of(nodes)
        signs = jax.random.rademacher(sign_key, nodes.mass.shape, nodes.mass.dtype)
        centred = nodes.points - dot(nodes.mass, nodes.points)[None]
        planes = centred * jax.lax.rsqrt(dot(nodes.mass, centred**2) + 1e-12)[None]
        # Nodes lie further apart than smoothed mass has to move, and much further in high dimension.
        scale = dot(atoms.mass, atoms.scales)
        gap = jnp.maximum(nodes.atom_spacing - 2 * scale, 0)
        shortening = jnp.minimum(1, jnp.hypot(gap, REACH * scale) / nodes.spacing)
        detour = DETOUR * jnp.maximum(nodes.spacing**2 - gap**2, 0)
        radii = (
            Moments.cone(dot(atoms.mass, atoms.points), nodes.axes).smoothed(atoms.points, atoms.scales).value
        )
        radii = radii - dot(atoms.mass, radii)

        def solve(weights: Rows) -> Estimate:
            masses = nodes.spread(atoms, weights)
            masses = (
                masses * jnp.where(dot(masses, signs) < 0, -1, 1)[:, None]
            )  # so that −a costs what a does
            cost, shift = plans.cost(masses), length(dot(weights, atoms.points))
            # A shift is known exactly, so the steps sideways that it takes from node to node are left out.
            linear = jnp.square(dot(masses, planes)).sum(1) / (
                dot(masses**2, 1 / (nodes.mass + 1e-9)) + 1e-30
            )
            sideways = jnp.minimum(linear, 1) * jnp.square(jnp.abs(masses).sum(1) / 2) * detour
            # So is a change of spread. Nodes show both at their true length, and neither is shortened.
            known = jnp.clip(shift**2 + dot(weights, radii) ** 2, max=jnp.maximum(cost, shift) ** 2)
            rest = jnp.maximum(cost**2 - known - sideways, 0)
            return Estimate.unbounded(jnp.sqrt(known + shortening**2 * rest))

        return Batch(solve, 128, 4 * len(atoms.mass) + 10 * len(nodes.mass))


class _Nodes(NamedTuple):
    """Draws from the smoothed atoms. Which they are does not depend on the padding."""

    points: Points
    mass: Float[Array, "nodes"]  # 0 in the spare slots
    log_density: Float[Array, "nodes"]
    axes: Float[Array, "d"]  # 1 in the directions that matter
    spacing: Scalar
    atom_spacing: Scalar

    @classmethod
    def of(cls, atoms: Atoms, key: PRNGKeyArray) -> "_Nodes":
        n, d = atoms.points.shape
        slots, live = min(max(n, FEWEST_NODES), MOST_NODES), (atoms.mass > 0).sum()
        count = jnp.minimum(live * jnp.maximum(FEWEST_NODES // live, 1), MOST_NODES)
        numbers, total = jnp.arange(slots), jnp.cumsum(atoms.mass)
        shares = (jnp.minimum(numbers, count - 1).astype(total.dtype) + 0.5) / count.astype(total.dtype)
        rows = jnp.searchsorted(total, total[-1] * shares)
        axes = (jnp.arange(d) < atoms.rank()).astype(total.dtype)
        noise = jax.random.normal(key, (slots, d), total.dtype) * axes[None]
        homes = atoms.points[rows]
        points = homes + atoms.scales[rows, None] * noise
        mass = (numbers < count) / count.astype(total.dtype)

        scales = jnp.maximum(atoms.scales, 1e-6)
        prior = jnp.log(atoms.mass) - axes.sum() * jnp.log(scales / scales.max())

        def log_density(z: Points) -> Array:
            return jax.nn.logsumexp(_log_kernel(z, atoms.points, atoms.scales) + prior[None], 1)

        between = squared_distances(homes, homes)
        others = (between > 8 * least_square(homes)[:, None] + 1e-12) & (mass > 0)[None]

        def spacing(squares: Array) -> Scalar:
            nearest = jnp.where(others, squares, jnp.inf).min(1)
            return dot(mass, jnp.sqrt(jnp.where(others.any(1), nearest, 1))) + 1e-9

        densities = map_chunks(log_density, points, max(16, roomy(2**21) // n))
        return cls(
            points, mass, densities, axes, spacing(squared_distances(points, points)), spacing(between)
        )

    def spread(self, atoms: Atoms, weights: Rows) -> Float[Array, "batch nodes"]:
        """Each atom's weight, shared among the nodes by importance."""

        def spread_chunk(chunk: tuple[Points, PerAtom, Array]) -> Array:
            logits = _log_kernel(self.points, *chunk[:2]) + (jnp.log(self.mass) - self.log_density)[:, None]
            shares = (
                jnp.exp(jnp.maximum(logits - logits.max(0, keepdims=True), -40)) * (self.mass > 0)[:, None]
            )
            return dot(chunk[2].T / shares.sum(0)[None], shares.T)

        return sum_chunks(spread_chunk, (atoms.points, atoms.scales, weights.T), MOST_NODES)


def _log_kernel(nodes: Points, points: Points, scales: PerAtom) -> Float[Array, "nodes n"]:
    """log N(node; point, scale²), less a constant for each point. No scale is below the rounding."""
    variances = jnp.maximum(scales**2, 20 * least_square(points) + 1e-12)
    return -squared_distances(nodes, points) * (0.5 / variances)[None]


class _Plans(NamedTuple):
    kernel: Float[Array, "nodes nodes"]  # at the first ε
    distances: Float[Array, "nodes nodes"]

    @classmethod
    def of(cls, nodes: _Nodes) -> "_Plans":
        live = nodes.mass > 0
        distances = jnp.sqrt(squared_distances(nodes.points, nodes.points)) * (live[:, None] & live[None])
        seen = jnp.arcsinh(distances / (LINEAR * nodes.spacing))
        return cls(jnp.exp(-DEPTH / 2 ** (STAGES - 1) * seen / (seen.max() + 1e-9)), distances)

    def cost(self, masses: Float[Array, "batch nodes"]) -> PerRow:
        """Of an entropic plan from each row's positive part to its negative part."""
        size = jnp.abs(masses).sum(1, keepdims=True) / 2 + 1e-30
        parts = (jnp.maximum(sign * masses / size, 0) + 1e-12 for sign in (1, -1))
        supply, demand = (part / part.sum(1, keepdims=True) for part in parts)

        def stage(number: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            kernel, u, v = state
            kernel, u, v = (jnp.where(number > 0, a * a, a) for a in (kernel, u, v))

            def turn(_: Array, scalings: tuple[Array, Array]) -> tuple[Array, Array]:
                u = _relaxed(1 / dot(demand * scalings[1], kernel), scalings[0])
                return u, _relaxed(1 / dot(supply * u, kernel), scalings[1])

            u, v = jax.lax.fori_loop(0, TURNS, turn, (u, v))
            level = jnp.sqrt(v.max(1, keepdims=True)) * jnp.sqrt(v.min(1, keepdims=True))
            return kernel, u * level, v / level

        ones = jnp.ones_like(supply)
        kernel, _, v = jax.lax.fori_loop(0, STAGES, stage, (self.kernel, ones, ones))
        moves = dot(demand * v, kernel * self.distances) / dot(demand * v, kernel)
        return size[:, 0] * (supply * moves).sum(1)


def _relaxed(new: Array, old: Array) -> Array:
    """Three quarters of the step again, by roots, which are faster than a power."""
    root = jnp.sqrt(jnp.clip(new / old, 0.1, 10))
    return new * root * jnp.sqrt(root)
