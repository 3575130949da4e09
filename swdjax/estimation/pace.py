"""Step sizes that suit each parameter, whatever its units and those of the data.

Parameters are measured by how far they move the model. A few are measured jointly, so that a step runs along
a valley as fast as across it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from swdjax.estimation.parameters import Flat
from swdjax.loops import lazy_where
from swdjax.solvers.base import Scalar, dot, principal

Square = Float[Array, "parameters parameters"]

RATE = 0.05  # a step moves the model by about this share of the problem's length
TOGETHER = 8  # parameters that may each take a full step; more than this share it
NEAR = 8  # the length is at most this many times the loss, so that steps shrink as a close fit arrives
MEMORY, SLOPE_MEMORY = 0.9, 0.98
FADED = 4  # times less sensitive than it was, a parameter is on a plateau, and its steps grow no longer
# A relative slope below this takes a shorter step, or a parameter of weak effect would follow the noise,
# or the others' errors, on to a plateau. An exact model ends with the second figure.
GENTLE, GENTLE_IF_EXACT = 0.6, 0.02
STEEPEST = 4.0  # a steeper relative slope means that the first few probes have missed a parameter
NETWORK = 1024  # parameters, from which on their moves largely cancel
FEW, RENEWAL = 64, 10  # the most parameters that are measured jointly, and the steps between two measurements


class Pace(NamedTuple):
    products: Square | Flat  # running mean of the products of the parameters' effects, or of their squares
    whitener: Square | None  # from moves that are unrelated in effect to those of the parameters
    keenest: Flat  # each parameter's greatest sensitivity of late
    largest: Flat  # its greatest size so far, unless its effect had faded there
    length: Scalar  # running mean of the problem's length
    seen: Scalar  # the running means' total weight

    @classmethod
    def start(cls, params: Flat, like: Scalar) -> "Pace":
        whitener = jnp.eye(len(params), dtype=params.dtype) if 1 < len(params) <= FEW else None
        products = jnp.zeros_like(params if whitener is None else whitener)
        return cls(products, whitener, *optax.tree.zeros_like((params, params, like, like)))

    @property
    def probes(self) -> int:
        """How many each step takes."""
        return 1 if self.whitener is None else -(-len(self.whitener) // 4)

    def after(
        self, step: Array, params: Flat, room: Flat, probed: Array, reach: Scalar, loss: Scalar
    ) -> "Pace":
        """Take in one step. `room` is the way to the nearer bound, and `probed` the probes' gradients."""
        products = probed[0] ** 2 if self.whitener is None else dot(probed.T, probed) / len(probed)
        nearness = jnp.minimum(1, NEAR * jnp.abs(loss) / reach)
        # A network can exploit any flaw in its witness, and the witness of a small difference has many.
        latest = products, reach * (nearness if len(params) < NETWORK else nearness**2 / 2), 1.0
        products, length, seen = optax.tree.update_moment(
            latest, (self.products, self.length, self.seen), MEMORY, 1
        )
        pace = self._replace(products=products, length=length, seen=seen)
        keenest = jnp.maximum(pace.sensitivities(), 0.998 * self.keenest)
        fading = jnp.where(keenest > 0, jnp.minimum(1, FADED * pace.sensitivities() / keenest), 1)
        pace = pace._replace(keenest=keenest, largest=jnp.maximum(fading * jnp.abs(params), self.largest))
        if self.whitener is None:
            return pace
        whitener = lazy_where(step % RENEWAL == 0, lambda: pace._whitener(step, room), self.whitener)
        return pace._replace(whitener=whitener)

    def sensitivities(self) -> Flat:
        """How far the model moves for a unit of each parameter."""
        squares = self.products if self.whitener is None else jnp.diag(self.products)
        return jnp.sqrt(squares / self.seen).astype(squares.dtype)

    def effect(self, change: Flat) -> Scalar:
        """How far a change moves the model, for each parameter."""
        if self.whitener is None:
            return jnp.abs(change * self.sensitivities()).max()
        return jnp.sqrt(jnp.abs(dot(change, dot(self.products, change))) / (self.seen * len(change)))

    def relative(self, gradient: Flat) -> Flat:
        """Slopes of size 1 or less, so that their memory stays apt while a parameter's effect shrinks."""
        sensitivities = self.sensitivities()
        slopes = jnp.where(sensitivities > 0, gradient / sensitivities, 0)
        slopes = slopes if self.whitener is None else dot(slopes, self.whitener)
        return jnp.clip(slopes, -STEEPEST, STEEPEST)

    def sizes(self) -> Flat:
        """The change in each parameter that moves the model by the problem's length, or its share of that."""
        length, sensitivities = self._length(), self.sensitivities()
        if len(sensitivities) < NETWORK:
            return jnp.minimum(min(1, TOGETHER / len(sensitivities)) * length / sensitivities, self._caps())
        sizes = jnp.minimum(length / sensitivities, self._caps())
        together = max(TOGETHER, len(sizes) ** 0.5 / 4)
        return sizes * jnp.minimum(1, together * length / (sizes * sensitivities).sum())

    def scaled(self, updates: Flat) -> Flat:
        """Updates for the `relative` slopes, in the parameters' own units."""
        if self.whitener is None:
            return self.sizes() * updates
        # Shortening the whole step keeps it along the valley.
        changes = self.sizes() * dot(self.whitener, updates)
        return changes / jnp.maximum(1, (jnp.abs(changes) / (2 * RATE * self._caps())).max())

    def _length(self) -> Array:
        return (self.length / self.seen + 1e-35).astype(self.largest.dtype)

    def _caps(self) -> Flat:
        """For parameters such as a log-scale, whose effect grows far faster than its slope says."""
        return 1 + self.largest

    def _whitener(self, step: Array, room: Flat) -> Square:
        roots, identity = jnp.sqrt(jnp.diag(self.products)), jnp.eye(len(room), dtype=room.dtype)
        correlations = jnp.nan_to_num(self.products / roots[:, None] / roots[None], posinf=0, neginf=0)
        # The first probes are too few to trust.
        doubt = 0.5 ** ((step + 1).astype(room.dtype) * self.probes / len(room))
        correlations = (1 - doubt) * correlations + doubt * identity
        # A parameter that its cap or a bound holds back moves alone. The power frees it soon after the cap.
        scales = self.sensitivities() / self._length()
        furthest = jnp.minimum((scales * self._caps()) ** 6, scales * room / RATE)
        free = jnp.nan_to_num(jax.lax.rsqrt(1 + furthest**-2))
        values, vectors = principal(jnp.outer(free, free) * (correlations - identity) + identity)
        return dot(vectors * jax.lax.rsqrt(values + 10 * jnp.finfo(room.dtype).eps)[None], vectors.T)


def default_update(slopes: Flat, squares: Flat, step: Array, steps: int, random: bool) -> tuple[Flat, Flat]:
    """RMSProp for `Pace` to scale, and its running squares. The rate decays from a third of the run on.

    It has no momentum: added to the witness's lag, that makes parameters swing.
    """
    rate = optax.cosine_decay_schedule(RATE, steps - steps // 3)(jnp.maximum(step - steps // 3, 0))
    gentle = optax.linear_schedule(GENTLE, GENTLE if random else GENTLE_IF_EXACT, steps // 3)(step)
    gentle = gentle * min(1, 2 / len(slopes) ** 0.5)  # the more slopes, the smaller each
    squares = optax.tree.update_moment(slopes, squares, SLOPE_MEMORY, 2)
    sizes = jnp.sqrt(optax.tree.bias_correction(squares, SLOPE_MEMORY, step + 1))
    return (-rate * slopes / (sizes + gentle)).astype(slopes.dtype), squares
