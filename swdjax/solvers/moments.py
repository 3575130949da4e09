"""Witnesses with closed forms: a plane for a shift, and a cone for a change of scale."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from swdjax.solvers.base import PerAtom, Points, Scalar, Slopes, dot, slopes_of
from swdjax.solvers.nodes import Signed

STEP, REACH = 0.75, 33.0  # of the trapezoid rule in log t, which is then right to about 1e-6


class Moments(NamedTuple):
    """f(z) = direction · z + opening · |z − centre| over the axes that matter. One of the terms is 0."""

    direction: Float[Array, "d"]
    opening: Scalar
    centre: Float[Array, "d"]
    axes: Float[Array, "d"]

    @classmethod
    def cone(cls, centre: Float[Array, "d"], axes: Float[Array, "d"]) -> "Moments":
        return cls(0 * axes, jnp.ones_like(axes[0]), centre, axes)

    @classmethod
    def best(cls, signed: Signed) -> tuple[Scalar, "Moments"]:
        """The larger of the two lower bounds, and its witness."""
        points, weights, shift = signed.points, signed.weights, signed.shift()
        cone = cls.cone(signed.mean(points), signed.axes)
        spread = dot(weights, cone.smoothed(points, signed.scales).value)
        wider = jnp.abs(spread) > 1.001 * shift
        direction = jnp.where(wider, 0, dot(weights, points) / shift)
        witness = cone._replace(direction=direction, opening=jnp.where(wider, jnp.sign(spread), 0))
        return jnp.where(wider, jnp.abs(spread), shift), witness

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes:
        def g(points: Points, scales: PerAtom) -> PerAtom:
            squares = dot(jnp.square(points - self.centre[None]), self.axes)
            return dot(points, self.direction) + self.opening * _mean_length(
                squares, scales**2, self.axes.sum()
            )

        return slopes_of(g, points, scales)


def _mean_length(squares: PerAtom, variances: PerAtom, d: Array) -> PerAtom:
    """E|x + sZ|, from √q = ∫ (1 − exp(−tq)) t^(−3/2) dt / 2√π and the Laplace transform of q = |x + sZ|²."""
    mean_square = squares + d * variances + 1e-18
    t = jnp.exp(jnp.arange(-REACH, REACH, STEP, dtype=squares.dtype))[None]
    noise, signal = 2 * t * (variances / mean_square)[:, None], t * (squares / mean_square)[:, None]
    integrand = -jnp.expm1(-d / 2 * jnp.log1p(noise) - signal / (1 + noise)) / jnp.sqrt(t)
    return jnp.sqrt(mean_square) * STEP * integrand.sum(1) / (2 * math.sqrt(math.pi))
