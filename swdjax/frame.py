"""The coordinates in which solvers work, so that no answer depends on units, offset or orientation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from swdjax.problem import Problem
from swdjax.solvers.base import Atoms, PerAtom, Points, Scalar, dot, principal

FURTHEST = 1e12  # in the frame's unit: only padding lies further out, and its squares must stay finite


class Frame(NamedTuple):
    centre: Float[Array, "d"]
    unit: Scalar
    axes: Float[Array, "d d"] | None = None  # principal directions as columns, longest first

    def points(self, points: Points) -> Points:
        points = jnp.where(jnp.isfinite(points), points, self.centre[None])
        points = jnp.clip((points - self.centre[None]) / self.unit, -FURTHEST, FURTHEST)
        return rotated(points, self.axes)

    def scales(self, scales: PerAtom, sigma: Scalar) -> PerAtom:
        """hypot(scales, σ), with derivative 0 where both are 0."""
        variances = (scales / self.unit) ** 2 + (sigma / self.unit) ** 2
        return jnp.where(variances > 0, jnp.sqrt(jnp.where(variances > 0, variances, 1)), 0)


class Framed(NamedTuple):
    frame: Frame
    atoms: Atoms
    weights: PerAtom


def rotated(points: Points, axes: Array | None) -> Points:
    return points if axes is None else dot(points, axes)


def unrotated(points: Points, axes: Array | None) -> Points:
    return points if axes is None else dot(points, axes.T)


def hashes(rows: Array) -> Array:
    """A code for each row that depends on its values alone, so equal rows share it."""
    bits = jax.lax.bitcast_convert_type(jnp.where(rows == 0, 0, rows), jnp.uint32).reshape(len(rows), -1)
    factors = np.random.default_rng(0).integers(2**32, size=(1, bits.shape[1]), dtype=np.uint32) | 1
    return ((bits ^ bits >> 16) * factors).sum(1, dtype=jnp.uint32)


def cancelled(problem: Problem) -> Problem:
    """The same signed measure with equal atoms merged, so that what the samples share costs nothing."""
    problem = jax.lax.stop_gradient(problem)
    rows, n = jnp.column_stack([problem.points, problem.scales]), len(problem.points)
    firsts = _first_equal(hashes(rows))
    firsts = jnp.where((rows[firsts] == rows).all(1), firsts, jnp.arange(n))

    def total(weights: PerAtom) -> PerAtom:
        """Adding a million equal weights one by one would be off by 1%, so they are counted."""
        live = weights > 0
        least = jax.ops.segment_min(jnp.where(live, weights, 1), firsts, n).clip(max=1)
        counts = jax.ops.segment_sum(live.astype(int), firsts, n).astype(weights.dtype)
        return counts * least + jax.ops.segment_sum(jnp.where(live, weights - least[firsts], 0), firsts, n)

    plus, minus = jax.lax.map(total, jnp.stack([problem.weights, -problem.weights]))
    net = plus - minus
    return problem._replace(
        weights=jnp.where(jnp.abs(net) > jnp.finfo(net.dtype).eps * (plus + minus), net, 0)
    )


def _first_equal(codes: Array) -> Array:
    """For each code, where it first occurs. A hash table takes a sixth of the time of a sort."""
    n = len(codes)
    bits = n.bit_length() + 1

    def claim(state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Each slot goes to the first code that asks. The others try again, with other slots."""
        mixed, firsts = state
        mixed = (mixed ^ mixed >> 15) * np.uint32(0x9E3779B1)
        slots, asking = mixed >> (32 - bits), firsts == n
        owners = jnp.full(2**bits, n).at[slots].min(jnp.where(asking, jnp.arange(n), n))[slots]
        return mixed, jnp.where(asking & (codes[owners] == codes), owners, firsts)

    return jax.lax.while_loop(lambda state: (state[1] == n).any(), claim, (codes, jnp.full(n, n)))[1]


def framed(problem: Problem) -> Framed:
    """The frame, the atoms in it, and their weights, none with a derivative.

    Padding hides under the central atom, where it asks nothing of a solver. So does an invalid problem.
    """
    points, weights, scales, sigma, _, valid, sides = jax.lax.stop_gradient(problem)
    weights = jnp.where(valid, weights, 0)
    live = weights != 0
    mass = jnp.where(live.any(), jnp.abs(weights), 1)
    mass = mass / mass.sum()
    points, scales = jnp.where(live[:, None], points, 0), jnp.where(live, scales, 0)
    sigma = jnp.where(valid, sigma, 1)

    # An atom as the centre leaves equal points exactly at 0, where their mean would leave rounding.
    central = jnp.argmin(jnp.where(live, jnp.abs(points - dot(mass, points)[None]).max(1), jnp.inf))
    centre = points[central]
    points, scales = jnp.where(live[:, None], points, centre[None]), jnp.where(live, scales, scales[central])
    size = dot(mass, jnp.abs(points - centre[None]).max(1) + scales) + sigma
    unit = jnp.where(size > 0, size, 1)

    offsets = (points - centre[None]) / unit
    offsets = offsets - dot(mass, offsets)[None]
    # The covariance would square away a direction in which the atoms hardly vary.
    axes = principal(jnp.sqrt(mass)[:, None] * offsets)[1]
    frame = Frame(centre, unit, axes)
    return Framed(frame, Atoms(frame.points(points), frame.scales(scales, sigma), mass, sides), weights)
