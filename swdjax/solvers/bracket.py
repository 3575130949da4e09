"""From a sampled witness and two bounds to an estimate, for the solvers that have no grid."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from swdjax.solvers.base import Estimate, Scalar

DEFAULT_RTOL = 0.1
MIN_EFFORT, MAX_EFFORT = 1 / 8, 6  # relative to the default budget
CLOSED_GAP = 0.005  # bounds this close need no more work


def compute_effort(rtol: float) -> float:
    """The factor on a sampling solver's nodes and steps. Monte Carlo error falls with its square root."""
    return min(max((DEFAULT_RTOL / rtol) ** 2, MIN_EFFORT), MAX_EFFORT)


def has_optimality_gap(value: Scalar, upper_bound: Scalar) -> Array:
    return value < (1 - CLOSED_GAP) * upper_bound


class Bracket(NamedTuple):
    """A witness's value with its standard error, and the bounds."""

    value: Scalar
    standard_error: Scalar
    lower: Scalar
    upper: Scalar
    bias: Scalar  # an estimate of the distance from the value's mean to the truth; infinite if there is none

    @classmethod
    def from_lower_bound(cls, value: Scalar, standard_error: Scalar) -> "Bracket":
        """The bracket of an exactly 1-Lipschitz witness, with no upper bound."""
        return cls(value, standard_error, value - 2 * standard_error, value + jnp.inf, value + jnp.inf)

    def compute_error(self) -> Scalar:
        # A witness that is not exactly Lipschitz can also be too high.
        width = jnp.maximum(self.upper - self.value, self.value - 2 * self.standard_error - self.lower)
        return jnp.minimum(self.bias, jnp.maximum(width, 0)) + 2 * self.standard_error

    def to_estimate(self, rtol: float = DEFAULT_RTOL) -> Estimate:
        # Where the value and the upper bound contradict each other, neither is trusted.
        failed = self.value > 1.01 * self.upper + 2 * self.standard_error
        error, upper = (jnp.where(failed, jnp.inf, figure) for figure in (self.compute_error(), self.upper))
        return Estimate(self.value, error, self.lower, upper, error <= rtol * self.value)
