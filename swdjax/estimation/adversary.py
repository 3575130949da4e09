"""The tracker for any dimension: a network that keeps learning the witness. With a generator, it is a GAN."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray

from swdjax.estimation.tracker import Clouds, Reading, stretches
from swdjax.frame import Frame, unrotated
from swdjax.solvers.base import PerAtom, Points, Scalar, Slopes, length
from swdjax.solvers.baselines import WganGp, gradient_penalty
from swdjax.solvers.critic import Critic, Network
from swdjax.solvers.nodes import Function, Heights, PerNode, averaged

Gains = Float[Array, "d"] | None  # of the axes. The paper's procedure has none

NODES = 256  # from each sample, in each turn
HELD, BRIDGES = 128, 32  # of those nodes at which the slope is held to 1, and points between the samples
# More keeps the slope nearer to 1, and slows the network. The excess is about value / weight.
PENALTY, PENALTY_PER_VALUE = 1.5, 10.0
RATE = 0.004
HASTE = 40.0  # a network that is slow to turn round makes a fitted place or scale swing about the minimum
TURNS, FIRST_TURNS = 1, 60
WGAN_TURNS = 5
OUTLYING = 8  # times the typical radius
SLACK = 0.3  # the frame stays until the samples have moved or grown by this share
FURTHEST = 1e3  # in the frame's unit: one outlier must not overflow the optimiser's memory


class Memory(NamedTuple):
    frame: Frame
    gains: Gains
    params: Any
    moments: optax.OptState


@dataclass(frozen=True)
class Adversary:
    solver: Critic | WganGp

    def start(self, key: PRNGKeyArray, clouds: Clouds) -> Memory:
        node_key, start_key, train_key = jax.random.split(key, 3)
        nodes = _nodes(node_key, clouds)
        centre = jnp.median(nodes, 0)
        size = jnp.abs(nodes - centre[None]).mean()
        params = self._network.init(start_key, nodes[:1])
        frame, moments = Frame(centre, jnp.where(size > 0, size, 1)), self._optimizer.init(params)
        if isinstance(self.solver, WganGp):
            return Memory(frame, None, params, moments)
        memory = Memory(frame._replace(axes=clouds.y.axes()), jnp.ones_like(centre), params, moments)
        return self._trained(train_key, memory, clouds, FIRST_TURNS)[0]

    def step(self, key: PRNGKeyArray, memory: Memory, clouds: Clouds) -> tuple[Reading, Memory]:
        train_key, noise_key = jax.random.split(key)
        turns = WGAN_TURNS if isinstance(self.solver, WganGp) else TURNS
        trained, values = self._trained(train_key, memory, clouds, turns)
        witness = _Drawn(Partial(self._heights, memory.params, trained.gains), noise_key)
        return Reading(values[0], trained.frame, (witness, witness)), trained

    @property
    def _network(self) -> nn.Module:
        return self.solver.network if isinstance(self.solver, WganGp) else Network(self.solver.width, HASTE)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return self.solver.optimizer if isinstance(self.solver, WganGp) else optax.adam(RATE, b1=0.0, b2=0.99)

    def _heights(self, params: Any, gains: Gains, nodes: Points) -> Heights:
        return Heights.of(lambda z: jnp.asarray(self._network.apply(params, _stretched(z, gains))), nodes)

    def _penalty(self, critic: Function, x: Points, y: Points, key: PRNGKeyArray, value: Scalar) -> Scalar:
        if isinstance(self.solver, WganGp):
            return gradient_penalty(critic, x, y, key)
        weight = PENALTY + PENALTY_PER_VALUE * jax.lax.stop_gradient(jnp.abs(value))
        return weight / 2 * jnp.square(_excess(critic, x, y, key)).mean()

    def _trained(self, key: PRNGKeyArray, memory: Memory, clouds: Clouds, turns: int) -> tuple[Memory, Array]:
        """The memory after some turns, and the value before each."""

        def turn(memory: Memory, key: PRNGKeyArray) -> tuple[Memory, Scalar]:
            node_key, penalty_key = jax.random.split(key)
            nodes = _drawn_in(_nodes(node_key, clouds), memory.frame, memory.gains)
            frame, gains = _followed(memory.frame, memory.gains, nodes)
            nodes = jnp.clip(_stretched(frame.points(nodes), gains), -FURTHEST, FURTHEST)

            def loss(params: Any) -> tuple[Scalar, Scalar]:
                critic = Partial(self._heights, params, None)
                heights = critic(nodes).value
                value = heights[:NODES].mean() - heights[NODES:].mean()
                return self._penalty(critic, nodes[:NODES], nodes[NODES:], penalty_key, value) - value, value

            gradient, value = jax.grad(loss, has_aux=True)(memory.params)
            updates, moments = self._optimizer.update(gradient, memory.moments)
            return Memory(
                frame, gains, optax.apply_updates(memory.params, updates), moments
            ), frame.unit * value

        return jax.lax.scan(turn, memory, jax.random.split(key, turns))


class _Drawn(NamedTuple):
    """A witness smoothed by a few draws of each point's own, which is unbiased and no more."""

    function: Function
    key: PRNGKeyArray

    def smoothed(self, points: Points, scales: PerAtom) -> Slopes:
        noise = jax.random.normal(self.key, (-(-NODES // len(points)), *points.shape), points.dtype)
        return averaged(self.function, points, scales, noise.swapaxes(0, 1))


def _nodes(key: PRNGKeyArray, clouds: Clouds) -> Points:
    """Draws from the smoothed x, and then from y. They share their noise, so that much of it cancels."""
    row_key, noise_key = jax.random.split(key)
    noise = jax.random.normal(noise_key, (NODES, clouds.x.points.shape[1]), clouds.x.points.dtype)
    offsets = jax.random.uniform(row_key, (2, NODES), noise.dtype)
    sides = (cloud.thinned(NODES, offset) for cloud, offset in zip(clouds[:2], offsets, strict=True))
    return jnp.vstack([side.points + jnp.hypot(side.scales, clouds.sigma)[:, None] * noise for side in sides])


def _excess(critic: Function, x: Points, y: Points, key: PRNGKeyArray) -> PerNode:
    """How far the slope exceeds 1 at some nodes of each sample, and on bridges between them."""
    row_key, place_key = jax.random.split(key)
    rows = jax.random.randint(row_key, (2, HELD + BRIDGES), 0, len(x))
    places = jax.random.uniform(place_key, (HELD + BRIDGES, 1), x.dtype)
    places = places.at[:HELD].set(places[:HELD].round())
    slopes = length(critic(x[rows[0]] + places * (y[rows[1]] - x[rows[0]])).gradient)
    return jnp.maximum(slopes - 1, 0)


def _drawn_in(nodes: Points, frame: Frame, gains: Gains) -> Points:
    """The nodes with far outliers of y drawn in: their pull on the network would drown that of the rest."""
    if gains is None:
        return nodes
    radii = length(_stretched(frame.points(nodes), gains))
    reach = jnp.maximum(OUTLYING * jnp.exp(jnp.log(radii[NODES:]).mean()), 2 * radii[:NODES].max())
    return nodes - jnp.maximum(1 - reach / radii, 0)[:, None] * (nodes - frame.centre[None])


def _followed(frame: Frame, gains: Gains, nodes: Points) -> tuple[Frame, Gains]:
    """The frame, moved no more than it must be for the nodes' coordinates to be of size about 1."""
    z, root = frame.points(nodes), math.sqrt(nodes.shape[1])
    if gains is not None:
        wanted = stretches(*jnp.abs(z - z[NODES:].mean(0, keepdims=True)).reshape(2, NODES, -1).mean(1))
        gains = jnp.clip(gains, wanted / (1 + SLACK), jnp.where(wanted > 1, wanted * (1 + SLACK), 1))
    radii = length(_stretched(z, gains)) / root
    size = jnp.exp(jnp.log(radii + 0.01 * radii.mean()).mean())
    shift = (z * jnp.minimum(1, 3 * size / radii)[:, None]).mean(0, keepdims=True)
    shift = shift * jnp.maximum(0, 1 - SLACK * size * root / length(_stretched(shift, gains))[0])
    growth = jnp.where(size > 1e-12, jnp.clip(1, size / (1 + SLACK), size * (1 + SLACK)), 1)
    centre = frame.centre + frame.unit * unrotated(shift, frame.axes)[0]
    return Frame(centre, frame.unit * growth, frame.axes), gains


def _stretched(points: Points, gains: Gains) -> Points:
    return points if gains is None else points * gains[None]
