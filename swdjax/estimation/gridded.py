"""The tracker for one to three dimensions: a grid that stays while it suits, and a flow that is kept warm."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.estimation.tracker import Cloud, Clouds, Past, Reading
from swdjax.frame import Frame, framed
from swdjax.loops import lazy_where
from swdjax.solvers.base import PerAtom, Points, Scalar, Slopes, dot, length, slopes_of
from swdjax.solvers.grid import BATCH_PAD, Axis, Grid
from swdjax.solvers.splitting import Metric, Pair, marginal, normalised

Masses = Float[Array, "... 2"]  # of x and of y at the nodes

SHAPES = {1: (192,), 2: (48, 48), 3: (22, 22, 22)}
TURNS, FIRST_TURNS, RELAXATION = 4, 60, 1.5  # of the flow: at each step, and on a new grid
DRIFT = 0.12  # the share of a sample's mass that may cross a plane before the grid is laid again
# In an atom's own scales: the grid is laid for wider atoms, and again when this much of one would stick out.
ROOM, REACH = 1.5, 3.5
OUTLYING = 200  # times the radius of the bulk: further rows of y count as if they lay there


class Layout(NamedTuple):
    frame: Frame
    axes: Axis
    metric: Metric | None  # None on a line
    laid_for: Float[Array, "nodes 2"]  # each axis's distribution functions, at the time


class Memory(NamedTuple):
    past: Past
    layout: Layout
    masses: Masses  # for a sample that comes in batches, a running mean
    pair: Pair | None


@dataclass(frozen=True)
class Gridded:
    shape: tuple[int, ...]
    batches: tuple[bool, bool]
    steady: bool = False  # whether y and σ never change, so that y is spread once on each grid

    def start(self, key: PRNGKeyArray, clouds: Clouds) -> Memory:
        return self._laid(Past.of(clouds, self.batches), clouds)

    def step(self, key: PRNGKeyArray, memory: Memory, clouds: Clouds) -> tuple[Reading, Memory]:
        def with_latest(memory: Memory) -> tuple[Memory, Masses]:
            x = self._spread(memory.layout, clouds.x, clouds.sigma)
            y = memory.masses[..., 1:] if self.steady else self._spread(memory.layout, clouds.y, clouds.sigma)
            latest = jnp.concatenate([x, y], -1)
            return memory._replace(masses=jnp.where(self._each(self.batches), memory.masses, latest)), latest

        now = with_latest(memory)
        memory, latest = lazy_where(
            self._is_stale(now[0], clouds), lambda: with_latest(self._laid(memory.past, clouds)), now
        )
        layout, (frame, axes, *_) = memory.layout, memory.layout
        potential, pair = _potential(layout, memory.masses, memory.pair, TURNS)
        grid = self._grid(layout, clouds.sigma)
        value = (potential * (latest[..., 0] - latest[..., 1])).sum()
        value = value + dot(clouds.x.weights, _beyond(axes, frame.points(clouds.x.points)))
        witnesses = (
            _Continued(grid, potential, jnp.ones_like(value)),
            _Continued(grid, potential, -jnp.ones_like(value)),
        )

        # This rate gives the running mean the age of the rows that `Past` keeps.
        sides = zip(memory.past, clouds[:2], strict=True)
        rates = [min(1, 2 / (1 + len(old.points) / len(new.points))) if old else 1 for old, new in sides]
        masses = memory.masses + self._each(rates).astype(latest.dtype) * (latest - memory.masses)
        return Reading(frame.unit * value, frame, witnesses), Memory(
            memory.past.after(clouds), layout, masses, pair
        )

    def _laid(self, past: Past, clouds: Clouds) -> Memory:
        x, y, sigma = past.seen(clouds)
        roomy = Clouds(x._replace(scales=ROOM * x.scales), _within_reach(y, x, sigma), sigma)
        frame, atoms, _ = framed(roomy.problem())
        grid = Grid.of(atoms, self.shape, BATCH_PAD)
        layout = Layout(frame, grid.axes, None, frame.unit)
        masses = jnp.concatenate([self._spread(layout, cloud, sigma) for cloud in (x, y)], -1)
        metric = Metric.for_noise(grid, masses.sum(-1, keepdims=True)) if len(self.shape) > 1 else None
        layout = layout._replace(metric=metric, laid_for=_distributions(masses))
        return Memory(past, layout, masses, _potential(layout, masses, None, FIRST_TURNS)[1])

    def _is_stale(self, memory: Memory, clouds: Clouds) -> Array:
        frame, axes, _, laid_for = memory.layout
        drifted = jnp.abs(_distributions(memory.masses) - laid_for).max() > DRIFT
        if self.batches[0]:
            return drifted
        points, weights, scales = clouds.x
        outside = _beyond(axes, frame.points(points), REACH * scales[:, None] / frame.unit) > 1e-6
        return drifted | (outside & (weights > 0)).any()

    def _grid(self, layout: Layout, sigma: Scalar) -> Grid:
        return Grid(layout.axes, self.shape, sigma / layout.frame.unit)

    def _spread(self, layout: Layout, cloud: Cloud, sigma: Scalar) -> Array:
        points, scales = layout.frame.points(cloud.points), layout.frame.scales(cloud.scales, sigma)
        return self._grid(layout, sigma).spread(points, scales, cloud.weights[None])

    def _each(self, values: list | tuple) -> Array:
        """One value for x and one for y, to broadcast against `Masses`."""
        return jnp.array(values).reshape(*(1 for _ in self.shape), 2)


class _Continued(NamedTuple):
    """A witness on the nodes. Beyond them only the reader has mass, so it draws that mass in."""

    grid: Grid
    values: Array
    sign: Scalar

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes:
        outside = slopes_of(lambda points, _: self.sign * _beyond(self.grid.axes, points), points, scales)
        return jax.tree.map(jnp.add, self.grid.average(self.values, points, scales), outside)


def _potential(layout: Layout, masses: Masses, warm: Pair | None, turns: int) -> tuple[Array, Pair | None]:
    source = masses[..., :1] - masses[..., 1:]
    if layout.metric is None:
        # The slope is −sign F. Each side of 0 is summed from its own end, where F must vanish.
        nodes, source = layout.axes.nodes[0], source[:, 0]
        cdf = jnp.where(nodes[1:] < 0, jnp.cumsum(source)[:-1], -jax.lax.cumsum(source, reverse=True)[1:])
        heights = jnp.pad(jnp.cumsum(-jnp.sign(cdf) * jnp.diff(nodes)), (1, 0))
        return heights - dot(heights, masses[:, 1]), None
    source = normalised(source)[0]
    if warm is None:
        pair = layout.metric.start(source)
    else:
        # The last cost sets the step, and would be 0 after equal samples. Mass moves a cell at least.
        least = layout.axes.cells.min(where=layout.axes.cells > 0, initial=1) / 2
        pair = warm._replace(turns=0 * warm.turns, primal=jnp.maximum(warm.primal, least))
    pair = layout.metric.iterate(source, pair, jnp.array(turns), RELAXATION)
    return pair.potential[..., 0], pair


def _distributions(masses: Masses) -> Array:
    sides = (
        jnp.concatenate([jnp.cumsum(marginal(masses[..., side], k)) for k in range(masses.ndim - 1)])
        for side in (0, 1)
    )
    return jnp.stack(list(sides), 1)


def _beyond(axes: Axis, points: Points, margins: Array | float = 0.0) -> PerAtom:
    """The distance from the grid's box."""
    below, above = axes.nodes[None, :, 0] - points, points - axes.nodes[None, :, -1]
    return length(jnp.maximum(jnp.maximum(below, above) + margins, 0))


def _within_reach(y: Cloud, x: Cloud, sigma: Scalar) -> Cloud:
    """`y` with its far outliers drawn in, so that the grid can resolve the rest."""
    some = y.thinned(101)
    centre = jnp.median(some.points, 0, keepdims=True)
    bulk = jnp.quantile(jnp.abs(some.points - centre).max(1) + some.scales, 0.75) + sigma
    furthest = jnp.abs(x.points - centre).max(where=x.weights[:, None] > 0, initial=0)
    reach = jnp.where(bulk > 0, jnp.maximum(OUTLYING * bulk, 2 * furthest), jnp.inf)
    return y._replace(points=jnp.clip(y.points, centre - reach, centre + reach))
