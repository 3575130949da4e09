"""Many atoms of one scale, moved onto a lattice so that their number enters the cost once and linearly.

Along each axis an atom goes to the three points of its pair of cells, in the signed shares that keep its
mass, mean and variance. What that changes in a Gaussian falls like the cube of the spacing. The shares are
continuous in the atom's place, so the errors of two close atoms cancel.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from swdjax.loops import either, map_chunks, roomy, sum_chunks
from swdjax.solvers.base import PerAtom, Points, Scalar

FEWEST_ATOMS = 2**13  # up to here, a lattice saves less than it takes to compile
CHUNK = 2**14  # atoms. Short sums also keep the rounding small


def if_one_scale[T](scales: PerAtom, on_lattice: Callable[[Scalar], T], otherwise: Callable[[], T]) -> T:
    """`on_lattice(scale)` for many atoms that share their scale."""
    if len(scales) <= FEWEST_ATOMS:
        return otherwise()
    return either(jnp.ptp(scales) == 0, lambda: on_lattice(scales[0]), otherwise)


def subdivided(nodes: Array, parts: int) -> Array:
    shares = jnp.arange(parts, dtype=nodes.dtype) / parts
    return jnp.append(nodes[:-1, None] + jnp.outer(jnp.diff(nodes), shares), nodes[-1])


class Lattice(NamedTuple):
    axes: Sequence[Array]  # the sorted points of each, odd in number

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    def spread(self, points: Points, weights: Float[Array, "n batch"]) -> Float[Array, "... batch"]:
        size = math.prod(self.shape)

        def spread_chunk(chunk: tuple[Points, Array]) -> Array:
            def add(total: Array, places: Array, shares: PerAtom) -> Array:
                return total.at[places].add(shares[:, None] * chunk[1], wrap_negative_indices=False)

            return self._over_stencil(add, jnp.zeros((size, weights.shape[1]), weights.dtype), chunk[0])

        return sum_chunks(spread_chunk, (points, weights), max(CHUNK, size // 4)).reshape(*self.shape, -1)

    def read(self, values: Float[Array, "... batch"], points: Points) -> Float[Array, "n batch"]:
        """The values, interpolated: the transpose of `spread`."""
        values = values.reshape(-1, values.shape[-1])

        def add(total: Array, places: Array, shares: PerAtom) -> Array:
            return total + shares[:, None] * values.at[places].get(wrap_negative_indices=False)

        def read_chunk(points: Points) -> Array:
            return self._over_stencil(add, jnp.zeros((len(points), values.shape[1]), values.dtype), points)

        return map_chunks(read_chunk, points, roomy(CHUNK))

    def _over_stencil(
        self, add: Callable[[Array, Array, PerAtom], Array], total: Array, points: Points
    ) -> Array:
        """Apply `add(total, places, shares)` for each of the 3^d lattice points that stand for an atom."""
        stencils = [_stencil(axis, x) for axis, x in zip(self.axes, points.T, strict=True)]
        firsts, shares = zip(*stencils, strict=True)
        corners = jnp.ravel_multi_index(firsts, self.shape, mode="clip")

        def visit(number: Array, total: Array) -> Array:
            steps = jnp.unravel_index(number, (3,) * len(self.axes))
            places = corners + jnp.ravel_multi_index(steps, self.shape, mode="clip")
            own = [share[step] for share, step in zip(shares, steps, strict=True)]
            return add(total, places, reduce(jnp.multiply, own))

        return jax.lax.fori_loop(0, 3 ** len(self.axes), visit, total)


def _stencil(axis: Array, x: PerAtom) -> tuple[Array, Float[Array, "3 n"]]:
    """The first of the three points, and Lagrange's weights. Points that rounding has joined count as one."""
    x = jnp.clip(x, axis[0], axis[-1])
    first = 2 * jnp.searchsorted(axis[2:-1:2], x)
    a, b, c = axis[first], axis[first + 1], axis[first + 2]
    apart = (a < b) & (b < c)
    before, after = (
        jnp.where(apart, (x - b) / jnp.where(apart, p - b, 1) * ((x - q) / jnp.where(apart, p - q, 1)), 0)
        for p, q in ((a, c), (c, a))
    )
    return first, jnp.stack([before, 1 - before - after, after])
