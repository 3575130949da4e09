"""A function that is exactly 1-Lipschitz, with a plane for each pair of a positive and a negative centre.

f(z) = max_i min_j [ (|z − y_j|² − |z − x_i|²) / (2 |x_i − y_j|) + (g_i + h_j) / 2 ]
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from swdjax.loops import map_chunks
from swdjax.solvers.base import PerAtom, Points, least_square, length, squared_distances
from swdjax.solvers.nodes import Heights, PerNode, rows_at_a_time
from swdjax.solvers.transport import WHOLE_TABLE

# Of the search for a node's plane, among few centres and many. What they leave open counts against the value.
ROUNDS, LARGE_ROUNDS = 8, 3


class Pieces(NamedTuple):
    x: Points
    y: Points
    g: PerAtom
    h: PerAtom

    def __call__(self, nodes: Points) -> Heights:
        i, j, doubt = self.search(
            nodes, ROUNDS if len(self.x) * len(self.y) <= 4 * WHOLE_TABLE else LARGE_ROUNDS
        )
        return Heights(*self.plane(nodes, i, j), doubt)

    def plane(self, nodes: Points, i: Array, j: Array) -> tuple[PerNode, Points]:
        x, y = self.x[i], self.y[j]
        direction = (x - y) / length(x - y)[:, None]
        return (direction * (nodes - (x + y) / 2)).sum(1) + (self.g[i] + self.h[j]) / 2, direction

    def search(self, nodes: Points, rounds: int) -> tuple[Array, Array, PerNode]:
        """The best plane found for each node, and how much higher f may be.

        A row of the table of planes bounds f from below, and the columns seen so far bound it from above.
        """
        x, y, g, h = self
        in_row, in_column = _slopes(x, y), _slopes(y, x)

        def search_chunk(z: Points) -> tuple[Array, Array, PerNode]:
            to_x, to_y = squared_distances(z, x), squared_distances(z, y)

            def at(table: Array, columns: Array) -> Array:
                return jnp.take_along_axis(table, columns[:, None], 1)

            def one_round(
                state: tuple[Array, Array], _: None
            ) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
                ceilings, j = state
                ceilings = jnp.minimum(ceilings, (at(to_y, j) - to_x) * in_column(j) + (g[None] + h[j, None]))
                ceiling, i = _largest(ceilings)
                depth, j = _largest((at(to_x, i) - to_y) * in_row(i) - (g[i, None] + h[None]))
                return (ceilings, j), (-depth, ceiling, i, j)

            start = jnp.full_like(to_x, jnp.inf), _largest(-to_y)[1]
            floors, ceilings, i, j = jax.lax.scan(one_round, start, length=rounds)[1]
            floor, best = _largest(floors.T)
            return at(i.T, best)[:, 0], at(j.T, best)[:, 0], jnp.maximum(ceilings[-1] - floor, 0) / 2

        return map_chunks(search_chunk, nodes, rows_at_a_time(4 * max(len(x), len(y))))


def _slopes(rows: Points, columns: Points) -> Callable[[Array], Array]:
    """i ↦ 1 / |rows[i] − columns|, with the rounding of the squares as a floor."""

    def slopes(points: Points) -> Array:
        rounding = 4 * least_square(points)[:, None] + 1e-20
        return jax.lax.rsqrt(jnp.maximum(squared_distances(points, columns), rounding))

    if len(rows) * len(columns) > WHOLE_TABLE:
        return lambda i: slopes(rows[i])
    table = slopes(rows)
    return lambda i: table[i]


def _largest(table: Array) -> tuple[Array, Array]:
    """Each row's maximum and its column. Two plain reductions are several times faster than `argmax`."""
    top, columns = table.max(1), jnp.arange(table.shape[1], dtype=jnp.float32)
    return top, jnp.where(table >= top[:, None], columns[None], 0).max(1).astype(jnp.int32)
