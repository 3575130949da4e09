"""Low dimensions: S = min ∫|J| subject to div J = μ − ν, by Douglas–Rachford splitting on a grid."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from swdjax.arrays import check_count
from swdjax.loops import LANES
from swdjax.solvers.base import (
    Atoms,
    Batch,
    Estimate,
    PerAtom,
    PerRow,
    Points,
    Rows,
    Slopes,
    Solver,
    dot,
    weighted_sum,
)
from swdjax.solvers.grid import BATCH_PAD, NARROWEST, PAD, Grid, along
from swdjax.solvers.splitting import Metric, Pair, magnitude, normalised

MOST_NODES = 2**22
ROUND = 20  # iterations of a single solve between two estimates of the metric
BATCH_ROUND = 6  # iterations of a batch between two looks at the gap
BATCH_NODES = 400_000  # over all rows of a batch: enough to share among cores, and still in cache
RELAXATION, BATCH_RELAXATION = 1.6, 1.3  # more is faster in the long run, and less in the first few turns
CELL_ERROR = 0.01  # relative, at cells of one scale; it grows like their size to the power 1.5
KINK_ERROR = 4  # relative, over the square of an axis's nodes: where the flow turns back between two
UNRESOLVED = 0.05  # a batch reports values alone, so it gives NaN where the grid may be off by this share


@dataclass(frozen=True)
class Flow(Solver):
    """The solver for two to five dimensions, on a grid that follows the data.

    Args:
        shape: the nodes on each principal axis, 6 to 2,048, longest first. Default: chosen from the data.
        iterations: the most that it may take.
        tolerance: it stops when the gap between flow and witness is this share of the value.
            Default: 0.001 for a distance up to three dimensions, and otherwise more.

    Examples:
        >>> import swdjax
        >>> round(float(swdjax.distance([[0, 0]], [[3, 4]], 1.0, solver=Flow((24, 24)))), 1)
        5.0
    """

    shape: tuple[int, ...] | None = None
    iterations: int = 400
    tolerance: float | None = None

    sided = False

    def __post_init__(self) -> None:
        check_count(self.iterations, "iterations")
        if self.tolerance is not None and not self.tolerance >= 0:
            raise ValueError(f"tolerance must be 0 or more; got {self.tolerance!r}")
        if self.shape is not None:
            if not isinstance(self.shape, tuple | list) or len(self.shape) < 2:
                raise ValueError(f"shape must list the nodes on each of two or more axes; got {self.shape!r}")
            object.__setattr__(self, "shape", tuple(self.shape))
            for size in self.shape:
                check_count(size, "each entry of shape", 2048)
            if min(self.shape) < 6:
                raise ValueError(f"shape needs 6 or more nodes on each axis; got {self.shape}")
            if math.prod(self.shape) > MOST_NODES:
                raise ValueError(
                    f"shape may have {MOST_NODES:,} nodes in all; "
                    f"got {self.shape}, which has {math.prod(self.shape):,}: lower it, or leave it out"
                )

    @property
    def bulky(self) -> bool:
        return self.shape is None or math.prod(self.shape) > 2**13

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, "Surface"]:
        assert self.shape is not None and self.tolerance is not None
        grid = Grid.of(atoms, self.shape, PAD)
        coarseness = _Coarseness.of(grid, atoms)
        source, size = normalised(grid.spread(atoms.points, atoms.scales, weights[None]))

        def next_round(pair: Pair) -> Pair:
            metric = Metric.following(grid, magnitude(pair.flow))
            return metric.iterate(source, pair, jnp.minimum(ROUND, self.iterations - pair.turns), RELAXATION)

        def unfinished(pair: Pair) -> Array:
            return (pair.turns < self.iterations) & ~self._settled(pair)[0]

        start = Metric.following(grid, jnp.abs(source)).start(source)
        pair = jax.lax.while_loop(unfinished, next_round, start)
        added = grid.spread(atoms.points, atoms.scales, weights[None] * coarseness.added_variances.T)
        widening = _widening(grid, added, pair.potential)
        # Fine cells do not cure a kink that runs along the grid. Above three axes `coarseness` allows for it.
        kinks = (len(self.shape) <= 3) * KINK_ERROR / max(self.shape) ** 2
        cost = size * pair.primal
        estimate = self._estimate(pair, size, coarseness.error(cost, weights[None]) + kinks * cost + widening)
        return Estimate(*(field[0] for field in estimate)), Surface(grid, pair.potential[..., 0])

    def prepare(self, atoms: Atoms, key: PRNGKeyArray) -> Batch:
        assert self.shape is not None
        grid = Grid.of(atoms, self.shape, BATCH_PAD)
        density = grid.spread(atoms.points, atoms.scales, atoms.mass[None])
        metric, coarseness = Metric.for_noise(grid, density), _Coarseness.of(grid, atoms)

        def solve(weights: Rows) -> Estimate:
            source, size = normalised(grid.spread(atoms.points, atoms.scales, weights, replicates=True))

            def next_round(state: tuple[Pair, Estimate]) -> tuple[Pair, Estimate]:
                pair, kept = state
                pair = metric.iterate(
                    source, pair, jnp.minimum(BATCH_ROUND, self.iterations - pair.turns), BATCH_RELAXATION
                )
                # A row keeps the answer that it settled on, so that it does not depend on the other rows.
                latest = self._estimate(pair, size, coarseness.error(size * pair.primal, weights))
                latest = latest._replace(converged=self._settled(pair))
                return pair, jax.tree.map(partial(jnp.where, kept.converged), kept, latest)

            def unfinished(state: tuple[Pair, Estimate]) -> Array:
                return (state[0].turns < self.iterations) & ~state[1].converged.all()

            start = Estimate(size, size, size, size, jnp.zeros(size.shape, bool))
            kept = jax.lax.while_loop(unfinished, next_round, (metric.start(source), start))[1]
            grid_error = coarseness.error(kept.value, weights)
            value = jnp.where(grid_error > UNRESOLVED * kept.value, jnp.nan, kept.value)
            return kept._replace(value=value, converged=kept.converged & self._resolved(value, grid_error))

        nodes = math.prod(self.shape)
        numbers = 4 * len(atoms.mass) + 5 * (len(self.shape) + 1) * nodes
        return Batch(solve, LANES * min(max(BATCH_NODES // nodes // LANES, 1), 16), numbers)

    def _settled(self, pair: "Pair") -> Array:
        assert self.tolerance is not None
        return (pair.turns > 0) & ~(pair.gap > self.tolerance * pair.primal)

    def _resolved(self, value: PerRow, grid_error: PerRow) -> Array:
        assert self.shape is not None
        return grid_error <= (0.02 if len(self.shape) <= 3 else 0.03) * value  # the estimate doubles above 3

    def _estimate(self, pair: "Pair", size: PerRow, grid_error: PerRow) -> Estimate:
        value = size * jnp.clip(pair.value, pair.floor, pair.primal)
        error = size * jnp.minimum(pair.gap, pair.primal - pair.floor) + grid_error
        lower = size * pair.floor - grid_error
        upper = jnp.maximum(size * pair.primal + grid_error, value + error)
        return Estimate(value, error, lower, upper, self._settled(pair) & self._resolved(value, grid_error))


class Surface(NamedTuple):
    """A witness given by its values at the nodes."""

    grid: Grid
    values: Array

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes:
        return self.grid.average(self.values, points, scales)


class _Coarseness(NamedTuple):
    """How well a grid holds the atoms."""

    relative_error: Array  # for the Gaussians as the grid holds them
    added_variances: Points
    blur: PerAtom  # how far the grid moves an atom's mass, beyond what its own scale hides

    @classmethod
    def of(cls, grid: Grid, atoms: Atoms) -> "_Coarseness":
        cells, scales = grid.cells_at(atoms.points), atoms.scales[:, None]
        widths = jnp.maximum(scales, NARROWEST * cells)
        few_nodes = 2 if len(grid.shape) > 3 else 1  # an axis then has too few for the errors to average out
        relative_error = few_nodes * CELL_ERROR * (dot(atoms.mass, cells / widths) ** 1.5).mean()
        blur = jnp.linalg.norm(jnp.maximum(widths / 2 - scales, 0), axis=1)  # exactly 0 on a fine grid
        return cls(relative_error, widths**2 - scales**2, blur)

    def error(self, value: PerRow, weights: Rows) -> PerRow:
        """A blur counts in full where mass moves no further than that, and to second order beyond."""
        blur = weighted_sum(jnp.abs(weights), self.blur)
        return self.relative_error * value + blur * jnp.minimum(1, blur / (value + 1e-30))


def _widening(grid: Grid, added: Array, potential: Array) -> Array:
    """What the added variance took: twice its first-order change, as if the value went with the width."""
    change = jnp.zeros((), potential.dtype)
    for k, cells in enumerate(grid.cells):
        difference = np.array(np.gradient(np.eye(len(cells)), axis=0), cells.dtype) / cells[:, None]
        change = change + (added[..., k, None] * along(dot(difference, difference), potential, k)).sum()
    return jnp.abs(change)
