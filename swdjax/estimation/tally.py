"""The late steps of a run: their mean is the fit, and their slopes say whether it has converged."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from swdjax.estimation.pace import Pace
from swdjax.estimation.parameters import Box, Flat
from swdjax.solvers.base import Scalar

EARLY = 0.75  # the share of the run whose iterates are left out of the mean
STATIONARY = 0.05  # the distance's slope at a minimum, as a share of the steepest that a parameter allows
# As shares of the data's spread: how far a late iterate may move the model from their mean, and how near
# to a bound a parameter counts as on it.
SETTLED, TOUCHING = 0.2, 0.01
VALID = 0.9  # the least share of valid steps, among the latest quarter, in a run that has not diverged
RUNAWAY = 10  # times the first loss plus the spread: a run whose loss ends above this has diverged


class Outcome(NamedTuple):
    params: Flat
    loss: Scalar  # the mean over the late steps
    converged: Bool[Array, ""]
    diverged: Bool[Array, ""]


class Tally(NamedTuple):
    """Means over the valid late steps."""

    params: Flat
    slope: Flat  # as `Pace.relative` gives it
    squared_slope: Flat
    stray: Scalar  # of the model, from the mean of the earlier ones
    loss: Scalar
    seen: Scalar

    @classmethod
    def start(cls, params: Flat, like: Scalar) -> "Tally":
        return cls(*optax.tree.zeros_like((params,) * 3 + (like,) * 3))

    def after(self, params: Flat, slope: Flat, loss: Scalar, pace: Pace) -> "Tally":
        stray = jnp.where(self.seen > 0, pace.effect(params - self.params), 0)
        latest, seen = (params, slope, slope**2, stray, loss), self.seen + 1
        means = (old + ((new - old) / seen).astype(old.dtype) for new, old in zip(latest, self, strict=False))
        return Tally._make([*means, seen])

    def outcome(
        self, last: Flat, losses: Float[Array, "steps"], done: Array, pace: Pace, box: Box, spread: Scalar
    ) -> Outcome:
        """The verdict after `done` steps, of which the last valid one was at `last`."""
        numbers, finite = jnp.arange(len(losses)), jnp.isfinite(losses)
        latest = (numbers >= (EARLY * done).astype(int)) & (numbers < done)
        ran_away = losses.mean(where=latest & finite) > RUNAWAY * (
            jnp.abs(losses[jnp.argmax(finite)]) + spread
        )
        diverged = ((latest & finite).sum() < VALID * latest.sum()) | ran_away

        noise = jnp.sqrt(jnp.maximum(self.squared_slope - self.slope**2, 0) / self.seen)
        level = jnp.abs(self.slope) <= STATIONARY + 3 * noise
        room = jnp.where(self.slope > 0, self.params - box.lower, box.upper - self.params)
        stopped = level | (room * pace.sensitivities() <= TOUCHING * spread)
        finished = (done == len(losses)) & ~diverged
        converged = finished & stopped.all() & (self.stray <= SETTLED * spread) & pace.sensitivities().any()
        return Outcome(jnp.where(finished, box.clip(self.params), last), self.loss, converged, diverged)
