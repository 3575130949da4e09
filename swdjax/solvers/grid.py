"""Tensor grids whose nodes crowd where the atoms are, and the Gaussians' masses on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from swdjax.loops import map_chunks, roomy, sum_chunks
from swdjax.solvers.base import Atoms, PerAtom, Points, Rows, Scalar, Slopes, dot, quantile_rows, slopes_of
from swdjax.solvers.lattice import Lattice, if_one_scale, subdivided

CENTRES = 32  # places on each axis round which the nodes crowd
SURVEYED = 4096  # atoms that decide those places
# In scales, round a lone atom. Mass beyond is folded back in, which narrows it by 0.05% at 4 and 0.001% at 5.
PAD, BATCH_PAD = 5.0, 4.0
LEAST_PAD = 3.0  # round the light atoms at the edge of a large sample
NARROWEST = 0.7  # in cells: a narrower Gaussian would alias, so it is widened to this
SCATTER_COST = 100  # in entries of a matrix product
CHUNK = 2**20  # entries of the largest array that one chunk of atoms makes


class Grading(NamedTuple):
    """The coordinate u(z) = Σ asinh((z − centre)/width) of one axis, in which its nodes are evenly spaced."""

    centres: Float[Array, "centres"]
    widths: Float[Array, "centres"]
    ends: Float[Array, "4"]  # of the padded range, and of the atoms' own

    @classmethod
    def of(cls, x: PerAtom, scales: PerAtom, mass: PerAtom, pad: float, finest: float) -> "Grading":
        sides = jnp.stack([-x, x])
        ends = jnp.concatenate([_padded_ends(sides, scales[None], mass, pad), sides.max(1)])
        least = finest * (ends[0] + ends[1]) + 1e-9
        ends = (ends + least) * jnp.array([-1, 1, -1, 1], x.dtype)
        x, scales, mass = jax.lax.sort(_thinned(x, scales, mass), num_keys=1)
        scales = jnp.maximum(scales, least)
        # The root tempers the density, so that tails and lone outliers get nodes too.
        # Tied atoms count as one, so that padding changes nothing.
        first, after = (jnp.searchsorted(x, x, side) for side in ("left", "right"))
        neighbours, totals = (
            jnp.concatenate([ends[:1], x, ends[1:2]]),
            jax.ops.segment_sum(mass, first, len(x)),
        )
        spans = jnp.minimum(neighbours[after + 1] - neighbours[first], 16 * scales)
        chosen = quantile_rows(mass * jnp.sqrt(spans / (totals[first] + 1e-30)), CENTRES)
        centres = x[chosen]
        second_nearest = jnp.sort(jnp.abs(centres[:, None] - centres[None]))[:, 2]
        return cls(centres, 2 * jnp.maximum(scales[chosen], second_nearest), ends)

    def u(self, z: Array) -> Array:
        return jnp.arcsinh((z[:, None] - self.centres[None]) / self.widths[None]).sum(1)

    def stretch(self, z: Array) -> Array:
        """dz/du."""
        return 1 / jax.lax.rsqrt((z[:, None] - self.centres[None]) ** 2 + self.widths[None] ** 2).sum(1)

    def axis(self, size: Scalar, numbers: Array) -> "Axis":
        """`size` nodes over the padded range, or more where atoms would lie within two cells of its ends."""
        low, high, first, last = self.u(self.ends)
        room = 2 * (last - first) / jnp.maximum(size - 4, 4)
        low, high = jnp.minimum(low, first - room), jnp.maximum(high, last + room)
        step = (high - low) / size
        wanted = low + step * (jnp.minimum(numbers, size - 1) + 0.5)

        def halve(_: Array, bracket: Array) -> Array:
            middle = bracket.mean(0)
            beyond = self.u(middle) > wanted
            return jnp.where(jnp.stack([~beyond, beyond]), middle[None], bracket)

        reach = self.ends[:2] + 64 * (self.ends[:2] - self.ends[1::-1])
        nodes = jax.lax.fori_loop(0, 36, halve, jnp.broadcast_to(reach[:, None], (2, len(numbers))))[0]
        return Axis(self, step, nodes, jnp.where(numbers < size, step * self.stretch(nodes), 0))


class Axis(NamedTuple):
    """Nodes and their cells. An axis shorter than its grid's longest repeats its last node, with no cell."""

    grading: Grading
    step: Scalar
    nodes: Float[Array, "size"]
    cells: Float[Array, "size"]

    def cell(self, x: PerAtom) -> PerAtom:
        return self.step * self.grading.stretch(x)

    def masses(self, x: PerAtom, scales: PerAtom, shared: Scalar | None) -> Float[Array, "n size"]:
        """Each Gaussian's mass at each node: rows sum to 1 and have mean x, or that of the nearer end."""
        x = jnp.clip(x, self.nodes[0], self.nodes[-1])
        narrowest = NARROWEST * self.cell(x)
        if shared is None:
            widths = jnp.maximum(scales, narrowest)
        else:
            shared = jnp.where(scales > 0, shared, 0)  # rows that fill up a chunk have no scale
            widths = jnp.sqrt(scales**2 + jnp.maximum(narrowest**2 - shared**2, 0))
        u = (self.nodes[None] - x[:, None]) / widths[:, None]
        # Cutting the tails keeps subnormal numbers, which are slow, out of the products.
        masses = jnp.where(u * u < 50, self.cells[None] * jnp.exp(-jnp.minimum(u * u / 2, 25)), 0)
        masses = masses / masses.sum(1, keepdims=True)
        mean = (masses * u).sum(1, keepdims=True)
        variance = (masses * (u - mean) ** 2).sum(1, keepdims=True)
        return masses * (1 - (u - mean) * mean / (variance + 1e-12))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid:
    """Arrays on a grid have one leading axis for each of its own, and a last axis for the batch."""

    axes: Axis  # stacked, so that they compile once
    shape: tuple[int, ...] = field(metadata={"static": True})
    # A scale that all atoms have at least. If it is given, wide atoms gain the variance that narrow ones do.
    shared: Scalar | None = None

    @classmethod
    def of(cls, atoms: Atoms, shape: tuple[int, ...], pad: float) -> "Grid":
        sizes, numbers = (jnp.array(a, atoms.points.dtype) for a in (shape, range(max(shape))))
        return cls(jax.vmap(Grading.axis, (0, 0, None))(_gradings(atoms, pad), sizes, numbers), shape)

    @property
    def cells(self) -> list[Array]:
        return [self.axes.cells[k, :size] for k, size in enumerate(self.shape)]

    def cells_at(self, points: Points) -> Float[Array, "n d"]:
        return map_chunks(lambda z: jax.vmap(Axis.cell, (0, 1), 1)(self.axes, z), points, roomy(2**14))

    def derivatives(self) -> list[Array]:
        """For each axis, d/dz of the cosine series through values at the nodes."""

        def per_cell(size: int) -> np.ndarray:
            frequencies = np.pi * np.arange(size) / size
            angles = np.outer(np.arange(size) + 0.5, frequencies)
            return (-2 / size * frequencies * np.sin(angles)) @ np.cos(angles).T

        return [per_cell(len(cells)).astype(cells.dtype) / cells[:, None] for cells in self.cells]

    def spread(
        self, points: Points, scales: PerAtom, weights: Rows, *, replicates: bool = False
    ) -> Float[Array, "... batch"]:
        """Σ weights[i] · N(points[i], scales[i]² I), as masses at the nodes.

        `replicates` come in batches, for which one kernel can beat the lattice. They take the same path in a
        batch of any size, so that its size changes only their rounding.
        """
        # The weights join the last axis if that makes smaller tables than the whole kernel is.
        nodes, width = math.prod(self.shape), math.prod(self.shape[:-1]) + self.shape[-1] * len(weights)
        joined = len(weights) == 1 or width < nodes

        def spread_chunk(chunk: tuple[Points, PerAtom, Array]) -> Array:
            masses, columns = self._masses(*chunk[:2]), chunk[2]
            if joined:
                return dot(_leading_products(masses).T, _row_products([masses[-1], columns]))
            return dot(reduce(_column_products, [own.T for own in masses]), columns)

        def directly() -> Array:
            rows = self._chunk((width if joined else nodes) // 2)
            return sum_chunks(spread_chunk, (points, scales, weights.T), rows).reshape(*self.shape, -1)

        def on_lattice(scale: Scalar) -> Array:
            values = self._lattice.spread(points, weights.T)
            for k, masses in enumerate(self._lattice_masses(scale)):
                values = along(masses.T, values, k)
            return values

        if not replicates or nodes > SCATTER_COST * 3 ** len(self.shape):
            return if_one_scale(scales, on_lattice, directly)
        return directly()

    def average(self, values: Array, points: Points, scales: PerAtom) -> Slopes:
        """The mean of nodal values under each Gaussian: the transpose of `spread`."""

        def mean(points: Points, scales: PerAtom) -> PerAtom:
            masses = self._masses(points, scales)
            return (dot(_leading_products(masses), values.reshape(-1, self.shape[-1])) * masses[-1]).sum(1)

        def directly() -> Slopes:
            rows = self._chunk(math.prod(self.shape[:-1]))
            return map_chunks(lambda chunk: slopes_of(mean, *chunk), (points, scales), rows)

        def on_lattice(scale: Scalar) -> Slopes:
            # By the product rule: automatic differentiation would carry every slope through every axis.
            slopes = jax.jacfwd(self._lattice_masses, (0, 1))(scale, 0 * scale)
            tables, in_scale = [values[..., None]], jnp.zeros_like(values[..., None])
            for k, masses in enumerate(self._lattice_masses(scale)):
                widened, moved = (along(matrix, tables[0], k) for matrix in slopes[k])
                tables = [*(along(masses, table, k) for table in tables), moved]
                in_scale = along(masses, in_scale, k) + widened
            found = self._lattice.read(jnp.concatenate([*tables, in_scale], -1), points)
            return Slopes(found[:, 0], found[:, 1:-1], found[:, -1])

        return if_one_scale(scales, on_lattice, directly)

    @property
    def _lattice(self) -> Lattice:
        return Lattice([subdivided(self.axes.nodes[k, :size], 2) for k, size in enumerate(self.shape)])

    def _lattice_masses(self, scale: Scalar, shift: Scalar | float = 0.0) -> list[Array]:
        """For each axis, the masses of a Gaussian at each point of the lattice."""
        points = jax.vmap(subdivided, (0, None), 1)(self.axes.nodes, 2) + shift
        masses = self._masses(points, jnp.full(len(points), scale))
        return [own[:size] for own, size in zip(masses, self._lattice.shape, strict=True)]

    def _masses(self, points: Points, scales: PerAtom) -> list[Array]:
        if len(self.shape) == 1:  # XLA sums ten times more slowly beside an axis of length 1
            return [jax.tree.map(lambda leaf: leaf[0], self.axes).masses(points[:, 0], scales, self.shared)]
        masses = jax.vmap(Axis.masses, (0, 1, None, None))(self.axes, points, scales, self.shared)
        return [masses[k, :, :size] for k, size in enumerate(self.shape)]

    def _chunk(self, width: int) -> int:
        return max(64, roomy(CHUNK) // max(width, len(self.shape) * max(*self.shape, CENTRES)))


def extents(atoms: Atoms) -> Float[Array, "d 2"]:
    """For each axis, the nodes at which a cell is one scale wide: for typical atoms, and for the worst."""

    def extent(grading: Grading, x: PerAtom) -> Array:
        x, scales, mass = _thinned(x, atoms.scales, atoms.mass)
        cells = jnp.diff(grading.u(grading.ends))[0] * grading.stretch(x) / jnp.maximum(scales, 1e-9)
        typical = jnp.exp(dot(mass, jnp.log(cells)) / mass.sum())
        return typical * jnp.sqrt(jnp.stack([mass.sum(), dot(mass, jnp.minimum(cells / typical, 8) ** 2)]))

    return jax.vmap(extent)(_gradings(atoms, BATCH_PAD), atoms.points.T)


def outer(vectors: Sequence[Array]) -> Array:
    """The product of one vector for each axis, as an array on the grid."""
    return reduce(jnp.multiply.outer, vectors)[..., None]


def along(matrix: Array, values: Array, axis: int) -> Array:
    """Apply a matrix along one axis of an array on the grid, without the cost of a transpose."""
    stacks = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
    shape = (*values.shape[:axis], len(matrix), *values.shape[axis + 1 :])
    if stacks.shape[2] == 1:
        return dot(stacks[..., 0], matrix.T).reshape(shape)
    return dot(jnp.broadcast_to(matrix, (len(stacks), *matrix.shape)), stacks).reshape(shape)


@jax.jit
def _gradings(atoms: Atoms, pad: float) -> Grading:
    # Cells that differ by more than this would make the Laplacian singular to rounding. A line needs none.
    finest = float(jnp.finfo(atoms.points.dtype).eps) ** (0.5 if atoms.points.shape[1] > 1 else 1)
    return jax.vmap(Grading.of, (1, None, None, None, None))(*atoms[:3], pad, finest)


def _padded_ends(sides: Array, scales: Array, mass: PerAtom, pad: float) -> Array:
    """Further out where more of the mass lies at the edge, so that as little is folded as of a lone atom."""
    ends = (sides + LEAST_PAD * scales).max(1, keepdims=True)
    u = jnp.clip((ends - sides) / (scales + 1e-20), LEAST_PAD, 10)
    excess = pad**2 + 2 * jnp.log(dot(jnp.exp(-u * u / 2), mass))
    return (sides + jnp.sqrt(LEAST_PAD**2 + jnp.maximum(excess, 0))[:, None] * scales).max(1)


def _thinned(x: PerAtom, scales: PerAtom, mass: PerAtom) -> tuple[Array, Array, Array]:
    """At most `SURVEYED` atoms, taken evenly by mass."""
    if len(x) <= SURVEYED:
        return x, scales, mass
    rows = quantile_rows(mass, SURVEYED)
    return x[rows], scales[rows], jnp.full(SURVEYED, 1 / SURVEYED, x.dtype)


def _leading_products(matrices: Sequence[Array]) -> Array:
    return _row_products(matrices[:-1] or [jnp.ones_like(matrices[0][:, :1])])


def _column_products(left: Array, right: Array) -> Array:
    """The transpose of `_row_products`, built as such: a product that has to transpose it is slower."""
    return (left[:, None] * right[None]).reshape(-1, left.shape[1])


def _row_products(matrices: Sequence[Array]) -> Array:
    """The outer product of the matrices' rows, flattened."""
    return reduce(lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(left), -1), matrices)
