"""What follows the witness between two samples while they move, and what it is given."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.frame import Frame
from swdjax.problem import Problem
from swdjax.solvers.base import PerAtom, Points, Scalar, Sides, Witness, length, principal, quantile_rows

# More memory lowers the bias of a fitted spread, and makes the witness lag behind the parameters.
MOST_BATCHES, ENOUGH_ROWS = 8, 1024
NARROWEST, MOST_STRETCH = 1 / 3, 1e6  # axes narrower than this share of the widest are stretched to it
MOST_ROTATED = 32  # in more dimensions, as of images, thin directions are mostly noise and stay thin
GOLDEN = (5**0.5 - 1) / 2


def stretches(x: Float[Array, "d"], y: Float[Array, "d"]) -> Float[Array, "d"]:
    """Factors that keep narrow axes from drowning in the noise of wide ones, once x has come near to y.

    The arguments are each sample's mean distance from the centre of y, along each axis.
    """
    spreads = x + y + jnp.maximum(x.max() - 2 * y.max(), 0)
    return jnp.where(spreads > 0, jnp.clip(NARROWEST * spreads.max() / spreads, 1, MOST_STRETCH), 1)


class Cloud(NamedTuple):
    """One sample about the state's origin, with weights that sum to 1."""

    points: Points
    weights: PerAtom
    scales: PerAtom

    def at(self, rows: Array) -> "Cloud":
        """These rows, with equal weights."""
        scales = self.scales[rows]
        return Cloud(self.points[rows], jnp.full_like(scales, 1 / len(rows)), scales)

    def thinned(self, count: int, offsets: Array | None = None) -> "Cloud":
        """One row from each of `count` strata. The default offsets have no period for the rows to share."""
        if offsets is None:
            offsets = jnp.asarray(0.1 + 0.8 * (np.arange(count) * GOLDEN % 1), self.weights.dtype)
        return self.at(quantile_rows(self.weights, count, offsets))

    def axes(self) -> Float[Array, "d d"] | None:
        """The principal directions, or None for the columns themselves."""
        if not 1 < self.points.shape[1] <= MOST_ROTATED:
            return None
        points = self.thinned(512).points
        offsets = points - jnp.median(points, 0, keepdims=True)
        offsets = offsets / (jnp.abs(offsets).max() + 1e-30)
        radii = length(offsets)  # outliers count no more than the bulk
        return principal(offsets * jnp.minimum(1, jnp.quantile(radii, 0.9) / radii)[:, None])[1]


class Clouds(NamedTuple):
    x: Cloud
    y: Cloud
    sigma: Scalar

    def problem(self, sides: Sequence[int] = (0, 1)) -> Problem:
        """x less y, or the part of it that comes from some of the two."""
        signed = self.x, self.y._replace(weights=-self.y.weights)
        points, weights, scales = (jnp.concatenate(a) for a in zip(*(signed[k] for k in sides), strict=True))
        counts = Sides(len(self.x.points), len(self.y.points))
        return Problem(points, weights, scales, self.sigma, None, jnp.array(True), counts)


class Reading(NamedTuple):
    """The witness that has not seen the latest batches, and its value on them."""

    value: Scalar
    frame: Frame
    witness: tuple[Witness, Witness]  # as x and as y read it


class Tracker(Protocol):
    """Frozen options. Its memory is a pytree of arrays, and users store them by their paths."""

    def start(self, key: PRNGKeyArray, clouds: Clouds) -> Any: ...

    def step(self, key: PRNGKeyArray, memory: Any, clouds: Clouds) -> tuple[Reading, Any]: ...


class Past(NamedTuple):
    """The rows of the latest batches, newest first. A sample that is exact has none."""

    x: Cloud | None
    y: Cloud | None

    @classmethod
    def of(cls, clouds: Clouds, batches: tuple[bool, bool]) -> "Past":
        def filled(cloud: Cloud) -> Cloud:
            n = len(cloud.points)
            return cloud.thinned(n).at(jnp.arange(n * min(MOST_BATCHES, -(-ENOUGH_ROWS // n))) % n)

        return cls(*(filled(c) if batch else None for c, batch in zip(clouds[:2], batches, strict=True)))

    def seen(self, clouds: Clouds) -> Clouds:
        """`clouds` with each batch replaced by those before it."""
        return Clouds(self.x or clouds.x, self.y or clouds.y, clouds.sigma)

    def after(self, clouds: Clouds) -> "Past":
        def pushed(old: Cloud, batch: Cloud) -> Cloud:
            size, count = len(old.points), min(len(batch.points), len(old.points))
            new = batch if count == len(batch.points) else batch.thinned(count)
            new = new._replace(weights=new.weights * np.float32(count / size))
            rows = jax.tree.map(lambda a, b: jnp.concatenate([a.astype(b.dtype), b])[:size], new, old)
            return rows._replace(weights=rows.weights / rows.weights.sum())

        return Past(*(old and pushed(old, batch) for old, batch in zip(self, clouds[:2], strict=True)))
