"""Integration against μ − ν by sampling, with the mass that the two share already cancelled.

Nodes z are drawn from Σ |a_i| N(x_i, s_i²). The ratio of μ − ν to that density is the posterior mean of
sign(a_i), so ∫f d(μ − ν) is the mean of ratio · f.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.loops import map_chunks, roomy, sum_chunks
from swdjax.solvers.base import (
    Atoms,
    PerAtom,
    Points,
    Scalar,
    Sides,
    Slopes,
    dot,
    least_square,
    length,
    quantile_rows,
    squared_distances,
)

PerNode = Float[Array, "nodes"]

MOST_ATOMS = 2**18
TABLE = 2**20  # entries of a nodes × atoms table that is held at one time
NODE_TILE = 512  # the fewest nodes in such a table
SMOOTHING_NODES = 2**17  # over all atoms, for a gradient
PILOT_DRAWS = 8
BATCHES, BATCH = 32, 1024  # of nodes in a measurement
SHARP_BATCHES = 2  # without smoothing, when only the doubt is left to measure


def check_size(atoms: int) -> None:
    if atoms > MOST_ATOMS:
        raise ValueError(
            f"solvers without a grid take at most {MOST_ATOMS:,} rows in all, because their time can grow "
            f"with the square of that number; got about {atoms:,}: solve a subsample"
        )


def rows_at_a_time(columns: int, fewest: int = 128) -> int:
    return max(fewest, roomy(TABLE) // columns)


class Signed(NamedTuple):
    """The measure Σ weights[i] · N(points[i], scales[i]² I)."""

    points: Points
    scales: PerAtom
    weights: PerAtom
    axes: Float[Array, "d"]  # 1 in the directions that matter, and 0 in the others
    sides: Sides

    @classmethod
    def of(cls, atoms: Atoms, weights: PerAtom) -> "Signed":
        check_size(len(weights))
        axes = jnp.arange(atoms.points.shape[1]) < atoms.rank()
        return cls(atoms.points, atoms.scales, weights, axes.astype(weights.dtype), atoms.sides)

    @property
    def size(self) -> Scalar:
        return jnp.abs(self.weights).sum() + 1e-30

    def shift(self) -> Scalar:
        return length(dot(self.weights, self.points))

    def offsets(self) -> Points:
        return self.points - self.mean(self.points)[None]

    def mean(self, values: Array) -> Array:
        return dot(jnp.abs(self.weights), values) / self.size

    def rescaling(self) -> Scalar:
        """About the cost of giving all atoms one scale."""
        return (
            self.size * jnp.sqrt(self.axes.sum()) * self.mean(jnp.abs(self.scales - self.mean(self.scales)))
        )

    def noise(self, key: PRNGKeyArray, count: int) -> Points:
        """Standard normal draws, in opposite pairs."""
        half = jax.random.normal(key, (count // 2, len(self.axes)), self.points.dtype) * self.axes[None]
        return jnp.stack([half, -half], 1).reshape(count, -1)

    def nodes(self, key: PRNGKeyArray, count: int, *, paired: bool = True) -> tuple[Points, Array]:
        """Stratified draws, and the atom that each came from."""
        row_key, noise_key = jax.random.split(key)
        offset, repeats = jax.random.uniform(row_key, (), self.points.dtype), 2 if paired else 1
        rows = quantile_rows(jnp.abs(self.weights), count // repeats, offset).repeat(repeats)
        noise = self.noise(noise_key, count) if paired else self.noise(noise_key, 2 * count)[::2]
        return self.points[rows] + self.scales[rows, None] * noise, rows

    def posterior(self, values: Array, nodes: Points, rows: Array) -> tuple[Array, PerNode]:
        """At each node, the mean of sign(a_i) · values[i] over the atoms behind it, and the log density."""
        scales = jnp.maximum(self.scales, 1e-10)
        prior = jnp.log(jnp.abs(self.weights) + 1e-37) - self.axes.sum() * jnp.log(scales / scales.max())
        prior, sharpness = jnp.where(self.resolved(), prior, -1e30), 0.5 / scales**2
        values = jnp.sign(self.weights)[:, None] * values
        # Odds are taken against the node's own atom, which needs no search for the largest.
        own = prior[rows] - jnp.square(nodes - self.points[rows]).sum(1) * sharpness[rows]
        atoms = self.points, prior, sharpness, jnp.column_stack([jnp.ones_like(scales), values])

        def sums(chunk: tuple[Points, PerNode]) -> Array:
            def over(atoms: tuple[Array, ...]) -> Array:
                points, prior, sharpness, columns = atoms
                logits = (
                    prior[None] - squared_distances(chunk[0], points) * sharpness[None] - chunk[1][:, None]
                )
                return dot(jnp.exp(jnp.clip(logits, -50, 50)), columns)

            return sum_chunks(over, atoms, rows_at_a_time(NODE_TILE))

        totals = map_chunks(sums, (nodes, own), rows_at_a_time(len(scales), NODE_TILE))
        # Where rounding swamps the logits, a node stands for its own atom, which is noisier but unbiased.
        means = jnp.where(self.resolved()[rows, None], totals[:, 1:] / totals[:, :1], values[rows])
        return means, own + jnp.log(totals[:, 0])

    def ratio(self, nodes: Points, rows: Array) -> PerNode:
        return self.posterior(jnp.ones_like(self.points[:, :1]), nodes, rows)[0][:, 0]

    def resolved(self) -> Array:
        return is_resolved(self.points, self.scales)


def is_resolved(points: Points, scales: Array) -> Array:
    """The points near which `squared_distances` is accurate on the scale of the smoothing."""
    return least_square(points) < 0.05 * scales**2


class Heights(NamedTuple):
    """A function and its gradient at some nodes."""

    value: PerNode
    gradient: Points
    doubt: PerNode  # the function may be higher than `value` by this much

    @classmethod
    def of(cls, function: Callable[[Points], PerNode], nodes: Points) -> "Heights":
        value, pull_back = jax.vjp(function, nodes)
        return cls(value, pull_back(jnp.ones_like(value))[0], jnp.zeros_like(value))


class Function(Protocol):
    """A pytree that stands for a 1-Lipschitz function."""

    def __call__(self, nodes: Points) -> Heights: ...


def averaged(
    function: Function, points: Points, scales: PerAtom, noise: Float[Array, "#n draws d"]
) -> Slopes:
    """The mean of f(x + s·Z) over the draws of Z, and its slopes."""
    nodes = points[:, None] + scales[:, None, None] * noise
    at = function(nodes.reshape(-1, nodes.shape[2]))
    gradient = at.gradient.reshape(nodes.shape)
    in_scales = (gradient * noise).sum(2).mean(1)
    return Slopes(at.value.reshape(nodes.shape[:2]).mean(1), gradient.mean(1), in_scales)


class Sampled(NamedTuple):
    """A witness smoothed by sampling. All points share the draws, so it is as Lipschitz as the function."""

    function: Function
    noise: Points

    @classmethod
    def of(cls, function: Function, signed: Signed, key: PRNGKeyArray, least_draws: int = 2) -> "Sampled":
        draws = min(max(SMOOTHING_NODES // len(signed.points), least_draws), 2048)
        group = PILOT_DRAWS if draws >= 4 * PILOT_DRAWS else 2
        return cls(function, signed.noise(key, draws // group * group))

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes:
        def over(noise: Points) -> Slopes:
            def several(chunk: tuple[Points, PerAtom]) -> Slopes:
                return averaged(self.function, *chunk, noise[None])

            return map_chunks(several, (points, scales), max(1, roomy(4096) // len(noise)))

        # Without smoothing all draws fall on the point itself, so the first group of them is enough.
        groups = self.noise.reshape(-1, math.gcd(len(self.noise), PILOT_DRAWS), self.noise.shape[1])
        count = jnp.where(scales.any(), len(groups), 1)

        def add(number: Array, mean: Slopes) -> Slopes:
            return optax.tree.add_scale(mean, 1 / count.astype(scales.dtype), over(groups[number]))

        return jax.lax.fori_loop(0, count, add, optax.tree.zeros_like(Slopes(scales, points, scales)))

    def measured(self, signed: Signed, key: PRNGKeyArray) -> tuple[Scalar, Scalar]:
        """∫f d(μ − ν) on fresh nodes, and its standard error.

        Round each atom a rough tangent plane is integrated exactly, and only the remainder is sampled.
        """
        pilot = self._replace(noise=self.noise[:PILOT_DRAWS]).smoothed(signed.points, signed.scales)
        intercepts = pilot.value - (pilot.points * signed.points).sum(1)
        planes = jnp.column_stack([jnp.ones_like(intercepts), intercepts, pilot.points])

        def remainder(key: PRNGKeyArray) -> Scalar:
            nodes, rows = signed.nodes(key, BATCH)
            at, means = self.function(nodes), signed.posterior(planes, nodes, rows)[0]
            ratio, tangents = means[:, 0], means[:, 1] + (means[:, 2:] * nodes).sum(1)
            return (ratio * at.value + jnp.minimum(ratio, 0) * at.doubt - tangents).mean()

        keys, count = jax.random.split(key, BATCHES), jnp.where(signed.scales.any(), BATCHES, SHARP_BATCHES)
        remainders = signed.size * jax.lax.fori_loop(
            0, count, lambda k, found: found.at[k].set(remainder(keys[k])), jnp.zeros(BATCHES, planes.dtype)
        )
        used = jnp.arange(BATCHES) < count
        noise = jnp.sqrt(remainders.var(ddof=1, where=used) / count.astype(planes.dtype))
        return dot(signed.weights, pilot.value) + remainders.mean(where=used), noise
