"""The rule that chooses: the cheapest solver whose resolution suits the data and the task."""

import itertools
import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from swdjax.arrays import namespace
from swdjax.solvers import cdf, grid
from swdjax.solvers.base import Atoms, Solver
from swdjax.solvers.cascade import Cascade
from swdjax.solvers.cdf import Cdf
from swdjax.solvers.flow import CELL_ERROR, KINK_ERROR, Flow
from swdjax.solvers.ladder import Ladder
from swdjax.solvers.max_min import MaxMin
from swdjax.solvers.nodes import check_size
from swdjax.solvers.sketch import Sketch
from swdjax.solvers.span import Span


class Task(Enum):
    DISTANCE = auto()
    REPLICATES = auto()
    ANCHOR = auto()  # a distance that calibrates replicates which no grid of theirs suited


class Grids(NamedTuple):
    """How `Flow` does one task in one dimension. Cells are in scales."""

    shapes: tuple[tuple[int, ...], ...]  # cheapest first. A trace compiles them all, so they are few
    tolerance: float
    cell: float  # a finer one gains little
    widest_cell: float = math.inf  # with a wider one, a solver without a grid is better
    most_nodes: int = 0  # of the further grids, with any of `SIDES`, that an eager call may take

    def with_rtol(self, rtol: float) -> "Grids":
        """A tolerance and a cell that each use `RTOL_SHARE` of `rtol`, within the range of these grids."""
        cell_error = CELL_ERROR * (2 if len(self.shapes[0]) > 3 else 1)
        cell = min((RTOL_SHARE * rtol / cell_error) ** (2 / 3), max(self.cell, self.widest_cell / 2))
        return self._replace(tolerance=min(RTOL_SHARE * rtol, max(self.tolerance, MAX_TOLERANCE)), cell=cell)


RTOL_SHARE = 1 / 3  # for each of the duality gap, the cells and the kinks
MAX_TOLERANCE = 0.02
MOST_BESIDE_GRID = 2**17  # atoms for which a solver without a grid may stand in for one that is too coarse
SIDES = (12, 24, 48, 96, 192, 384, 768)
GRIDS = {
    (Task.DISTANCE, 2): Grids(((48, 48), (128, 128), (512, 64), (320, 320)), 0.001, 0.45, 1.6, 600_000),
    (Task.DISTANCE, 3): Grids(((32,) * 3, (56,) * 3, (192, 48, 32), (96,) * 3), 0.001, 0.45, 1.5, 900_000),
    (Task.DISTANCE, 4): Grids(((26,) * 4, (32,) * 4), 0.01, 0.5, 1.2, 700_000),
    (Task.DISTANCE, 5): Grids(((16,) * 5, (18,) * 5), 0.01, 0.6, 0.9),
    (Task.REPLICATES, 2): Grids(((20, 20), (32, 32), (56, 56), (88, 88)), 0.06, 0.78, 1.4, 20_000),
    (Task.REPLICATES, 3): Grids(((12,) * 3, (18,) * 3, (28,) * 3, (48,) * 3), 0.06, 0.78, 1.25, 120_000),
    (Task.REPLICATES, 4): Grids(((12,) * 4, (18,) * 4), 0.06, 0.9, 4.0),
    (Task.REPLICATES, 5): Grids(((9,) * 5, (12,) * 5), 0.06, 1.0, 4.0),
}


@cache
def choice(
    solver: Solver | None,
    n: int,
    d: int,
    rank: int | None,
    scaled: bool,
    task: Task,
    rtol: float | None = None,
) -> "Choice":
    """What may solve `n` atoms in `d` dimensions that span `rank` of them, or None if that is not known.

    `scaled`: whether atoms may have scales of their own. The user's `solver` keeps every option that it sets.
    """
    eager = rank is not None
    if isinstance(solver, Cdf | Flow):
        return _lines(solver, n, d, task) if isinstance(solver, Cdf) else _grids(solver, d, task, eager, rtol)
    if solver is not None:
        return Choice(fallback=solver.with_rtol(rtol))
    if rank is not None and (kept := rank if rank <= 5 else -(-rank // 8) * 8) < d:
        return choice(None, n, kept, kept, scaled, task, rtol).within(kept)
    if d == 1:
        return _lines(Cdf(), n, d, task)
    if d > 5:
        check_size(n)
    fallback: Solver
    if task is Task.REPLICATES:
        # Up to five dimensions a sketch strays further, and accurate solves are cheaper.
        most_axes, most_atoms, fallback = 3, MOST_BESIDE_GRID if d <= 3 else n, Sketch(8 if d <= 5 else 3)
    else:
        # In the plane a large sample fills the finest cells however small σ is, so the grid stays the better.
        most_axes, most_atoms = 5, 2**14 if d == 2 else MOST_BESIDE_GRID
        # Up to three dimensions, samples that no grid suits hardly overlap.
        is_sparse = d <= 3 and not scaled and rtol is None
        fallback = MaxMin() if is_sparse else Cascade(scaled, task is Task.ANCHOR, rtol)
    if task is Task.ANCHOR:
        task = Task.DISTANCE
        if not eager and d not in (4, 5) and n <= most_atoms:
            return Choice(fallback=fallback)
    if d <= most_axes:
        return replace(_grids(Flow(), d, task, eager, rtol), fallback=fallback if n <= most_atoms else None)
    if eager:
        return Choice(fallback=fallback)
    in_span = Flow((56 if task is Task.DISTANCE else 28,) * 3)
    return replace(_grids(in_span, 3, task, eager, rtol).within(3), fallback=fallback)


@dataclass(frozen=True)
class Choice:
    """Fully specified solvers on grids of these shapes, cheapest first, and one for when none suits."""

    gridded: tuple[Solver, ...] = ()
    shapes: tuple[tuple[int, ...], ...] = ()
    cell: float = 1.0
    widest_cell: float = math.inf
    fallback: Solver | None = None

    @property
    def rungs(self) -> tuple[Solver, ...]:
        return self.gridded if self.fallback is None else (*self.gridded, self.fallback)

    def __call__(self, atoms: Atoms) -> Array:
        return self.index(atoms.rank(), extents(atoms, len(self.shapes[0])))[0]

    def index(self, rank: Any, extents: Any) -> tuple[Any, Any]:
        """The first grid that is fine enough, or the finest, or the fallback; and whether a grid suits."""
        xp = namespace(rank, extents)
        typical, worse = xp.sqrt(
            ((extents[None] / np.array(self.shapes, extents.dtype)[..., None]) ** 2).mean(1)
        ).T
        # Beside a fallback, a grid that is both large and coarse is not worth its time.
        slow = np.array([math.prod(shape) * max(shape) > 2**27 for shape in self.shapes]) & bool(
            self.fallback
        )
        best = xp.argmin(xp.where(slow, xp.inf, xp.maximum(typical, self.cell)))
        # Only very large samples have no fallback, and their distance hardly depends on the smallest scales.
        suits = (worse[best] <= self.widest_cell * (1 if self.fallback else 3)) & (rank <= len(extents))
        return best if self.fallback is None else xp.where(suits, best, len(self.gridded)), suits

    def within(self, rank: int) -> "Choice":
        gridded = tuple(Span(solver, rank) for solver in self.gridded)
        return replace(self, gridded=gridded, fallback=self.fallback and Span(self.fallback, rank))

    def traced(self) -> Solver:
        return self.rungs[0] if len(self.rungs) == 1 else Ladder(self.rungs, self)


def extents(atoms: Atoms, axes: int) -> Array:
    """For each leading axis, the nodes that would lie one scale apart."""
    leading = atoms._replace(points=atoms.points[:, :axes])
    return jnp.full((1, 2), cdf.extent(leading)) if axes == 1 else grid.extents(leading)


def _lines(solver: Cdf, n: int, d: int, task: Task) -> Choice:
    if d != 1:
        raise ValueError(f"solver Cdf needs dimension 1, but the data have dimension {d}")
    enough = min(cdf.KNOTS_PER_ATOM * n + 1, cdf.MOST_KNOTS)
    (first, *further), cell = (
        ((192, 768, 3072, 32768), 0.5) if task is Task.REPLICATES else ((384, 4096, 65536, 2**20), 0.2)
    )
    counts = [first, *(count for count in further if 4 * count < enough), max(enough, further[0])]
    counts = counts if solver.knots is None else [solver.knots]
    return Choice(tuple(map(Cdf, counts)), tuple((count,) for count in counts), cell)


def _grids(solver: Flow, d: int, task: Task, eager: bool, rtol: float | None) -> Choice:
    if solver.shape is not None and len(solver.shape) != d:
        raise ValueError(f"solver has a grid of {len(solver.shape)} axes, but the data have dimension {d}")
    if (task, d) not in GRIDS:
        raise ValueError(f"solver Flow needs dimension 2 to 5, but the data have dimension {d}")
    grids = GRIDS[task, d] if rtol is None else GRIDS[task, d].with_rtol(rtol)
    further = (
        shape for shape in itertools.product(SIDES, repeat=d) if math.prod(shape) <= eager * grids.most_nodes
    )
    shapes = (solver.shape,) if solver.shape else (*grids.shapes, *sorted(further, key=math.prod))
    if rtol is not None and d <= 3:
        min_side = min(math.sqrt(KINK_ERROR / (RTOL_SHARE * rtol)), max(map(max, shapes)))
        shapes = tuple(shape for shape in shapes if max(shape) >= min_side)

    def on(shape: tuple[int, ...]) -> Flow:
        # Stretched data need larger grids, and on those a gap of one size leaves more of an error.
        stretched = task is Task.REPLICATES and math.prod(shape) > 1.25 * math.prod(grids.shapes[0])
        tolerance = (
            grids.tolerance / (2 if stretched else 1) if solver.tolerance is None else solver.tolerance
        )
        return replace(solver, shape=shape, tolerance=tolerance)

    return Choice(tuple(map(on, shapes)), shapes, grids.cell, grids.widest_cell)
