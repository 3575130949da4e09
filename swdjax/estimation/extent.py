"""The yardstick of a fit: how far the model is from the data, and what counts as a move of the model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.estimation.tracker import Cloud, stretches
from swdjax.frame import rotated, unrotated
from swdjax.solvers.base import Scalar, dot, length


class Extent(NamedTuple):
    """The place and the size of the data's bulk, which outliers do not affect."""

    centre: Float[Array, "d"]
    spread: Scalar
    axes: Float[Array, "d d"] | None
    widths: Float[Array, "d"]  # the spread along each

    @classmethod
    def of(cls, data: Cloud, sigma: Scalar) -> "Extent":
        points, _, scales = data.thinned(255)
        centre = jnp.median(points, 0)
        axes = data.axes()
        sizes = jnp.abs(rotated(points - centre[None], axes)) + scales[:, None] + sigma
        spread = jnp.quantile(sizes.max(1), 0.6)
        spread = jnp.where(spread > 0, spread, jnp.where(sizes.any(), sizes.max(1).mean(), 1))
        return cls(centre, spread, axes, jnp.minimum(sizes, 3 * spread).mean(0))

    def reach(self, model: Cloud) -> Scalar:
        """About the spread, plus the distance that a typical part of the model has to go."""
        return self.spread * jnp.exp(dot(model.weights, jnp.log(self._radii(model, self.centre))))

    def probe(self, key: PRNGKeyArray, model: Cloud) -> Cloud:
        """A random direction of the model's output, of mean square 1 for a shift of 1 along a wide axis.

        Narrow axes count for more. So does the shape of a model that is far away: long steps would spoil it.
        """
        points, weights, scales = model
        sizes = jnp.abs(rotated(points - self.centre[None], self.axes)) + scales[:, None]
        gains, roots = stretches(dot(weights, sizes), self.widths), jnp.sqrt(weights)
        noise = jax.random.normal(key, (len(points), len(gains) + 2), points.dtype)
        moves = unrotated(roots[:, None] * gains[None] * noise[:, 2:], self.axes)

        radii = self._radii(model, self.centre)
        farness = jnp.exp(dot(weights, jnp.log(radii / self._radii(model, dot(weights, points))))).clip(1)
        moves = farness * moves - (farness - 1) * jnp.outer(weights, moves.sum(0))
        # Weight that an atom gains has to come from the bulk.
        return Cloud(moves, self.spread * radii * noise[:, 0], farness * roots * noise[:, 1])

    def _radii(self, model: Cloud, centre: Array) -> Array:
        radii = length((model.points - centre[None]) / self.spread) + model.scales / self.spread
        return jnp.maximum(radii, 1)
