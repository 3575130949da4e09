"""One dimension: S = ∫|F|, where F(t) = Σ a_i Φ((t − x_i)/s_i) is the signed distribution function."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.arrays import check_count
from swdjax.loops import in_chunks, lazy_where, map_chunks, roomy
from swdjax.solvers.base import Atoms, Batch, Estimate, PerAtom, Points, Rows, Scalar, Slopes, Solver, dot
from swdjax.solvers.lattice import Lattice, if_one_scale, subdivided

Knots = Float[Array, "knots"]

REACH = 5.5  # in scales: beyond it a Gaussian's tail is below float32's rounding
MARGIN = 6.3  # knots go a step further, so that F is flat across the gaps between them
FINEST_STEP = 0.1  # in scales: the value is then right to about 1e-6, and further knots lie idle
KNOTS_PER_ATOM = 16  # keeps knots less than a scale apart even when every atom stands alone
MOST_KNOTS = 2**26
WIDEST_STEP = 2 * MARGIN / KNOTS_PER_ATOM + 0.01
KNOT_TILE, CHUNK = 64, 2048  # knots, and atoms, at a time
PARTS = 4  # lattice points to a knot
FAR = 1e18  # where unused hinges lie


@dataclass(frozen=True)
class Cdf(Solver):
    """The solver for one dimension, exact up to the roots of F, at any σ ≥ 0.

    Args:
        knots: the number of points at which F is evaluated. Default: chosen from the data.

    Examples:
        >>> import swdjax
        >>> round(float(swdjax.distance([0], [5], 1.0, solver=Cdf())), 1)
        5.0
    """

    knots: int | None = None

    sided = False

    def __post_init__(self) -> None:
        if self.knots is not None:
            check_count(self.knots, "knots", MOST_KNOTS)

    @property
    def bulky(self) -> bool:
        return self.knots is None or self.knots > 2**16

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, "Hinges"]:
        def directly() -> tuple[Estimate, Hinges]:
            line = _Line.of(atoms)
            return self._solved(line, weights, *self._knots(line))

        def on_lattice(scale: Scalar) -> tuple[Estimate, Hinges]:
            knots, step = self._knots(_Line.outline(atoms))
            points = subdivided(knots, PARTS)
            line = _Line.through(points, jnp.full_like(points, scale))
            return self._solved(
                line, Lattice([points]).spread(atoms.points, weights[:, None])[:, 0], knots, step
            )

        assert self.knots is not None
        crowded = len(weights) > PARTS * self.knots
        return if_one_scale(atoms.scales, on_lattice, directly) if crowded else directly()

    def _solved(
        self, line: "_Line", weights: PerAtom, knots: Knots, step: Scalar
    ) -> tuple[Estimate, "Hinges"]:
        weights = weights[line.order]
        cdf = line.cdf(knots, weights[:, None])[:, 0]

        def witnessed(kept: Array) -> tuple[Scalar, Hinges]:
            hinges = Hinges.at_roots(knots[kept], cdf[kept])
            return jnp.sum(weights * hinges.along(line).value), hinges

        every = np.arange(len(knots))
        (value, halved), witnesses = jax.lax.map(witnessed, np.stack([every, every // 2 * 2]))
        witness = Hinges(*(field[0] for field in witnesses))
        # A witness never overshoots, and its shortfall falls at least like the square of the step.
        error = jnp.where(step <= WIDEST_STEP, jnp.abs(value - halved) / 2, jnp.inf)
        return Estimate(value, error, value, value + error, error <= 0.01 * value), witness

    def prepare(self, atoms: Atoms, key: PRNGKeyArray) -> Batch:
        line = _Line.of(atoms)
        knots, step = self._knots(line)

        def solve(weights: Rows) -> Estimate:
            cdf = line.cdf(knots, weights[:, line.order].T)
            sums = jnp.abs(cdf[1:]) + jnp.abs(cdf[:-1])
            # The trapezoid rule, less its error at each root of F, which goes like the square of the step.
            share = jnp.abs(cdf[1:]) / (sums + 1e-30)
            excess = jnp.where(cdf[1:] * cdf[:-1] < 0, share * (1 - share) - 1 / 6, 0)
            value = dot(jnp.diff(knots), sums * (0.5 - excess))
            error = jnp.where(step <= WIDEST_STEP, 0.02 * step**2 * value, jnp.inf)
            return Estimate(value, error, value - error, value + error, jnp.isfinite(error))

        longest = max(len(knots), len(line.x))
        return Batch(solve, max(8, min(256, 2**21 // longest)), 6 * longest)

    def _knots(self, line: "_Line") -> tuple[Knots, Scalar]:
        """Sorted knots, evenly spaced in the line's `position`, and that spacing."""
        assert self.knots is not None
        count = max(self.knots, 3)
        position = line.position()
        step = jnp.maximum((position[-1] + 2 * MARGIN) / (count - 1), FINEST_STEP)
        wanted = step * jnp.arange(count, dtype=step.dtype) - MARGIN
        nearest = jnp.searchsorted((position[1:] + position[:-1]) / 2, wanted)
        return jnp.sort(line.x[nearest] + line.scales[nearest] * (wanted - position[nearest])), step


def extent(atoms: Atoms) -> Scalar:
    """The length, in scales, that the knots have to cover."""
    line = if_one_scale(atoms.scales, lambda _: _Line.outline(atoms), lambda: _Line.of(atoms))
    return line.position()[-1] + 2 * MARGIN


class Hinges(NamedTuple):
    """f(t) = slope · t + Σ jumps[k] · (the distance by which t lies beyond roots[k], seen from 0)."""

    slope: Scalar
    roots: Knots  # sorted
    jumps: Knots

    @classmethod
    def at_roots(cls, knots: Knots, cdf: Knots) -> "Hinges":
        """The witness f' = −sign F, with F taken as linear between the knots."""
        # Where F is 0 the slope is free. The nearest sign carries on, as it would in the Gaussians' tails.
        first = jnp.argmax(cdf != 0)
        slopes = -jnp.sign(cdf)[jax.lax.cummax(jnp.where(cdf != 0, jnp.arange(len(cdf)), first))]
        turns = jnp.diff(slopes)
        used = jnp.arange(len(turns)) < jnp.count_nonzero(turns)
        (left,) = jnp.nonzero(turns, size=len(turns))
        share = cdf[left] / jnp.where(used, cdf[left] - cdf[left + 1], 1)
        roots = jnp.where(used, knots[left] + share * (knots[left + 1] - knots[left]), FAR)
        jumps = jnp.where(used, turns[left], 0)
        return cls(slopes[0] + jnp.where(roots < 0, jumps, 0).sum(), roots, jumps)

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes:
        line = _Line.through(points[:, 0], scales)
        # Wide atoms reach many roots, and would hold up the narrow ones in their chunks.
        line = lazy_where(jnp.ptp(scales) > 0, line.sorted, line)
        value, in_x, in_scale = (jnp.zeros_like(rows).at[line.order].set(rows) for rows in self.along(line))
        return Slopes(value, in_x[:, None], in_scale)

    def along(self, line: "_Line") -> Slopes:
        """g in the line's order: f itself, and what smoothing adds near each hinge."""
        # Summing outwards from 0 keeps the rounding of far hinges away from the bulk of the atoms.
        corners = jnp.insert(self.roots, centre := jnp.searchsorted(self.roots, 0), 0)
        slopes = self.slope + _from_pivot(jnp.insert(self.jumps, centre, 0), centre)
        rises = jnp.where(corners[1:] < FAR, slopes[1:-1] * jnp.diff(corners), 0)
        heights = _from_pivot(rises, centre)

        def at(chunk: tuple[PerAtom, PerAtom]) -> Slopes:
            x, scales = chunk
            reach = x[None] + jnp.outer(np.array([-REACH, 0, REACH], x.dtype), scales)
            first, inner, last = jnp.searchsorted(self.roots, reach, side="right")
            piece = inner + (x >= 0)

            def add(number: Array, total: Slopes) -> Slopes:
                hinge = first + number
                u = jnp.where(hinge < last, (x - self.roots[hinge]) / scales, REACH)
                jump, tail = jnp.where(jnp.abs(u) < REACH, self.jumps[hinge], 0), _tail(u)
                density = jnp.exp(-u * u / 2) / math.sqrt(2 * math.pi)
                terms = scales * (density + u * tail), tail, density
                return Slopes(*(old + jump * new for old, new in zip(total, terms, strict=True)))

            sharp = heights[inner] + slopes[piece] * (x - corners[inner])
            return jax.lax.fori_loop(0, (last - first).max(), add, Slopes(sharp, slopes[piece], 0 * x))

        return map_chunks(at, (line.x, line.scales), roomy(CHUNK))


class _Line(NamedTuple):
    """The atoms in order of their scale's octave and then of place, so that neighbours share knots."""

    x: PerAtom
    scales: PerAtom
    octave: Array
    order: Array

    @classmethod
    def of(cls, atoms: Atoms) -> "_Line":
        return cls.through(atoms.points[:, 0], atoms.scales).sorted()

    @classmethod
    def outline(cls, atoms: Atoms) -> "_Line":
        """Where atoms of one scale lie, without their order. Sorting their bits alone is six times faster."""
        x = atoms.points[:, 0]
        integers = jnp.iinfo(f"int{8 * x.dtype.itemsize}")

        def monotone(bits: Array) -> Array:
            return jnp.where(bits < 0, bits ^ integers.max, bits)

        return cls.through(monotone(jnp.sort(monotone(x.view(integers.dtype)))).view(x.dtype), atoms.scales)

    @classmethod
    def through(cls, x: PerAtom, scales: PerAtom) -> "_Line":
        """The atoms in the order given."""
        # A point mass is widened to the spacing of the floats, so that knots can fall on both its sides.
        floor = jnp.finfo(x.dtype).eps * (jnp.abs(x) / 2 + 1e-9)
        octave = jnp.where(scales > floor, jnp.frexp(scales)[1], -2000)
        return cls(x, jnp.maximum(scales, floor), octave, jnp.arange(len(x)))

    def sorted(self) -> "_Line":
        octave, x, scales, order = jax.lax.sort((self.octave, self.x, self.scales, self.order), num_keys=2)
        return _Line(x, scales, octave, order)

    def position(self) -> PerAtom:
        """Distance along the line in scales, with each gap cut to the margins of the atoms beside it."""
        gaps = jnp.minimum(jnp.diff(self.x) / jnp.minimum(self.scales[1:], self.scales[:-1]), 2 * MARGIN)
        return jnp.pad(jnp.cumsum(jnp.where(jnp.diff(self.octave) == 0, gaps, 2 * MARGIN)), (1, 0))

    def cdf(self, knots: Knots, weights: Float[Array, "n batch"]) -> Float[Array, "knots batch"]:
        """F at the knots: the steps of the unsmoothed atoms, and each atom's tails near it."""
        steps = jax.ops.segment_sum(weights, jnp.searchsorted(knots, self.x), len(knots) + 1)
        # The weights sum to 0, so each side of 0 is summed from its own end, where F must vanish.
        sharp = jnp.where(knots[:, None] < 0, jnp.cumsum(steps, 0)[:-1], -jax.lax.cumsum(steps, 0, True)[1:])
        # Tiles of neighbours are larger where many atoms share each knot.
        x, scales = in_chunks(
            (self.x, self.scales), min(max(32, 16 * len(self.x) // len(knots)), 1024), mode="edge"
        )
        weights = in_chunks(weights, x.shape[1])
        blocks, total = in_chunks((knots, sharp), KNOT_TILE, even=False)
        first = jnp.searchsorted(knots, (x - REACH * scales).min(1)) // KNOT_TILE
        last = -(-jnp.searchsorted(knots, (x + REACH * scales).max(1), side="right") // KNOT_TILE)

        def visit(tile: Array, total: Array) -> Array:
            def add(block: Array, total: Array) -> Array:
                tails = _tail((blocks[block][:, None] - x[tile][None]) / scales[tile][None])
                return total.at[block].add(dot(tails, weights[tile]))

            return jax.lax.fori_loop(first[tile], last[tile], add, total)

        return jax.lax.fori_loop(0, len(x), visit, total).reshape(-1, weights.shape[2])[: len(knots)]


def _tail(u: Array) -> Array:
    """Φ(u) less the unit step at 0, cut off at `REACH`."""
    tail = erfc(jnp.abs(u) / math.sqrt(2)) / 2
    return jnp.where(jnp.abs(u) < REACH, jnp.where(u < 0, tail, -tail), 0)


def _from_pivot(steps: Array, pivot: Array) -> Array:
    """The levels before, between and after the steps, with level `pivot` at 0."""
    after = jnp.arange(len(steps)) >= pivot
    rising = jnp.cumsum(jnp.where(after, steps, 0))
    falling = jax.lax.cumsum(jnp.where(after, 0, steps), reverse=True)
    return jnp.pad(rising, (1, 0)) - jnp.pad(falling, (0, 1))
