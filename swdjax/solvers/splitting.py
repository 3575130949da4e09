"""Douglas–Rachford splitting for min ∫|J| subject to div J = source, on a grid and for a batch of sources."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from swdjax.solvers.base import PerRow, principal
from swdjax.solvers.grid import Grid, along, outer

Field = tuple[Array, ...]  # one array on the grid for each direction

# The metric's least weight, beside a mean of 1. A batch never renews its own, yet must cross empty gaps.
FLOOR, BATCH_FLOOR = 0.05, 0.3


class Pair(NamedTuple):
    """A flow that meets the constraint, and a potential whose slope is nearly within 1."""

    turns: Array
    flow: Field
    potential: Array
    slope: Field
    primal: PerRow  # the flow's cost: an upper bound on the grid
    value: PerRow  # the Lagrangian, whose error is the product of the flow's and the potential's
    floor: PerRow  # the potential's value over its steepest slope: a lower bound on the grid
    gap: PerRow  # an estimate of the flow's excess cost


class Metric(NamedTuple):
    """The weighted Laplacian ∇ᵀ M ∇. M is a product over the axes, so one SVD an axis makes it diagonal."""

    derivatives: list[Array]
    bases: list[Array]
    inverse_eigenvalues: Array
    weight: Array

    @classmethod
    def of(cls, grid: Grid, profiles: list[Array], floor: float) -> "Metric":
        derivatives = grid.derivatives()
        weights = [profile / (profile.mean() + 1e-30) + floor for profile in profiles]
        bases, eigenvalues = [], jnp.zeros((), weights[0].dtype)
        for derivative, weight in zip(derivatives, weights, strict=True):
            root = jnp.sqrt(weight)
            singular, right = principal(root[:, None] * derivative / root[None])
            bases.append(right / root[:, None])
            eigenvalues = jnp.add.outer(eigenvalues, singular.at[-1].set(0) ** 2)  # the last is the constant
        inverse = jnp.where(eigenvalues > 0, 1 / eigenvalues, 0)[..., None]
        return cls(derivatives, bases, inverse, outer(weights))

    @classmethod
    def following(cls, grid: Grid, flux: Array) -> "Metric":
        """The metric under which light regions of `flux` converge as fast as heavy ones."""
        return cls.of(grid, [marginal(flux, k) for k in range(len(grid.shape))], FLOOR)

    @classmethod
    def for_noise(cls, grid: Grid, density: Array) -> "Metric":
        """One metric for many sources: sampling noise, and so its flow, goes like the root of the density."""
        profiles = [jnp.sqrt(jnp.abs(marginal(density, k)) * cells) for k, cells in enumerate(grid.cells)]
        return cls.of(grid, profiles, BATCH_FLOOR)

    def gradient(self, potential: Array) -> Field:
        return tuple(along(derivative, potential, k) for k, derivative in enumerate(self.derivatives))

    def outflow(self, field: Field) -> Array:
        """The transpose of `gradient`."""
        return reduce(jnp.add, (along(d.T, field[k], k) for k, d in enumerate(self.derivatives)))

    def inverse_laplacian(self, values: Array) -> Array:
        for k, basis in enumerate(self.bases):
            values = along(basis.T, values, k)
        values = values * self.inverse_eigenvalues
        for k, basis in enumerate(self.bases):
            values = along(basis, values, k)
        return values

    def start(self, source: Array) -> Pair:
        """The least-squares flow."""
        zeros = jnp.zeros_like(source)
        flow = tuple(self.weight * g for g in self.gradient(self.inverse_laplacian(source)))
        cost = _total(magnitude(flow))
        return Pair(jnp.array(0), flow, zeros, (zeros,) * len(flow), cost, cost, 0 * cost, cost)

    def iterate(self, source: Array, pair: Pair, turns: Array, relaxation: float) -> Pair:
        """Alternately shrink the flow and project it on the constraint."""
        step = _per_row(pair.primal / self.weight.sum() + 1e-20, source)

        def kept(field: Field) -> Array:
            return jnp.maximum(0, 1 - step * self.weight * jax.lax.rsqrt(_squared_length(field)))

        def turn(number: Array, state: tuple[Field, Array, Field]) -> tuple[Field, Array, Field]:
            # The move that ends a turn is made at the start of the next, which leaves less to carry.
            field, _, slope = state
            pace, pull = jnp.where(number > 0, relaxation, 0), kept(field) - 1
            field = tuple(z + pace * (pull * z + self.weight * g) for z, g in zip(field, slope, strict=True))
            reflected = tuple((2 * kept(field) - 1) * z for z in field)
            potential = self.inverse_laplacian(source - self.outflow(reflected))
            return field, potential, self.gradient(potential)

        field = tuple(j + step * self.weight * g for j, g in zip(pair.flow, pair.slope, strict=True))
        field, potential, slope = jax.lax.fori_loop(0, turns, turn, (field, pair.potential, pair.slope))
        flow = tuple((2 * kept(field) - 1) * z + self.weight * g for z, g in zip(field, slope, strict=True))
        potential, slope = potential / step, tuple(g / step for g in slope)

        flux, steepness = magnitude(flow), magnitude(slope)
        primal, dual = _total(flux), _total(potential * source)
        slack = kept(field) * (magnitude(field) - sum(z * g for z, g in zip(field, slope, strict=True)))
        floor = dual / jnp.maximum(steepness.reshape(-1, len(dual)).max(0), 1)
        gap = jnp.where(primal > 1e-11, primal - dual + 2 * _total(flux * jnp.maximum(steepness - 1, 0)), 0)
        return Pair(pair.turns + turns, flow, potential, slope, primal, dual + _total(slack), floor, gap)


def normalised(source: Array) -> tuple[Array, PerRow]:
    size = _total(jnp.abs(source)) + 1e-30
    return source / _per_row(size, source), size


def _per_row(values: PerRow, like: Array) -> Array:
    return values.reshape((1,) * (like.ndim - 1) + (-1,))


def _squared_length(field: Field) -> Array:
    return sum((component**2 for component in field), jnp.array(1e-36, field[0].dtype))


def magnitude(field: Field) -> Array:
    return jnp.sqrt(_squared_length(field))


def _total(values: Array) -> PerRow:
    return values.reshape(-1, values.shape[-1]).sum(0)


def marginal(values: Array, k: int) -> Array:
    return values.sum([j for j in range(values.ndim) if j != k])
