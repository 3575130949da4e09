"""A neural witness, for samples that the smoothing makes overlap."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from swdjax.arrays import check_count
from swdjax.solvers.base import Atoms, Estimate, PerAtom, Points, Scalar, Solver, length, quantile_rows
from swdjax.solvers.bracket import DEFAULT_RTOL, Bracket
from swdjax.solvers.max_min import MaxMin
from swdjax.solvers.nodes import Heights, PerNode, Sampled, Signed
from swdjax.solvers.training import WIDEST, minimize_stochastic

POOL, POOL_ENTRIES = 2**17, 2**24  # nodes to train on, and their most coordinates
BATCH, BRIDGES = 512, 64  # nodes a step, and points between them that hold the slope across empty gaps
PENALTY = 10.0  # more keeps the slope nearer to 1, and slows the training
RATE = 0.01


class Network(nn.Module):
    width: int
    haste: float = 1.0  # how much faster than the rest the plane and the cone are learnt

    @nn.compact
    def __call__(self, z: Points) -> PerNode:
        dense, hidden = partial(nn.Dense, param_dtype=z.dtype, precision="highest"), z
        for _ in range(2):
            hidden = nn.silu(dense(self.width)(hidden))
        # A plane and a cone are the witnesses of a shift and of a change of scale.
        features = hidden, z * max(1, self.haste / z.shape[1] ** 0.5), self.haste * length(z)
        start = nn.initializers.variance_scaling(self.haste**-2, "fan_in", "truncated_normal")
        return dense(1, kernel_init=start)(jnp.column_stack(features))[:, 0]


class Neural(NamedTuple):
    """The network in the frame's units, held constant along rays beyond the nodes that it has seen."""

    params: Any
    centre: Array
    unit: Scalar
    axes: Array
    radius: Scalar
    steepness: Scalar

    def __call__(self, nodes: Points) -> Heights:
        network = Network(len(self.params["params"]["Dense_0"]["bias"]))

        def f(nodes: Points) -> PerNode:
            z = (nodes - self.centre[None]) * self.axes[None]
            z = z * jnp.minimum(1, self.radius / length(z))[:, None] / self.unit
            return jnp.asarray(network.apply(self.params, z)) * self.unit / self.steepness

        return Heights.of(f, nodes)


@dataclass(frozen=True)
class Critic(Solver):
    """The solver for large σ or large samples in any dimension.

    A network cannot tell when it has failed, so `solve` also runs `MaxMin`, for `error` and the bounds.

    Args:
        width: of the network's two hidden layers.
        steps: of its training.

    Examples:
        >>> import swdjax
        >>> round(float(swdjax.distance([[0, 0]], [[3, 4]], 1.0, solver=Critic(width=16, steps=200))), 1)
        5.0
    """

    width: int = 64
    steps: int = 2000

    def __post_init__(self) -> None:
        check_count(self.width, "width", WIDEST)
        check_count(self.steps, "steps")

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, Sampled]:
        signed, (own_key, bracket_key) = Signed.of(atoms, weights), jax.random.split(key)
        own, witness = self.compute_bracket(signed, own_key)
        value, noise = own.value, own.standard_error
        bracket = MaxMin().compute_bracket(signed, bracket_key)[0]
        best = bracket._replace(
            value=jnp.maximum(jnp.maximum(bracket.value, signed.shift()), value),
            standard_error=jnp.maximum(bracket.standard_error, noise),
        ).to_estimate()
        error = best.error + best.value - value
        return best._replace(value=value, error=error, converged=error <= DEFAULT_RTOL * value), witness

    @partial(jax.jit, static_argnums=0)
    def compute_bracket(self, signed: Signed, key: PRNGKeyArray) -> tuple[Bracket, Sampled]:
        """The trained witness and its value, which is no bound because its slope is only penalized."""
        pool_key, bridge_key, start_key, train_key, noise_key, measure_key = jax.random.split(key, 6)
        d = len(signed.axes)
        pool, rows = signed.nodes(pool_key, min(POOL, POOL_ENTRIES // d // 2 * 2))
        ratio = signed.ratio(pool, rows)
        ratio = ratio / (jnp.abs(ratio).mean() + 1e-30)
        sources = pool[quantile_rows(jnp.maximum(ratio, 0), 4096)]
        sinks = jax.random.permutation(bridge_key, pool[quantile_rows(jnp.maximum(-ratio, 0), 4096)])
        centre = pool.mean(0)
        radii = length(pool - centre[None])
        unit = jnp.sqrt(jnp.square(radii).mean() / signed.axes.sum())
        params = Network(self.width).init(start_key, pool[:1])
        start = Neural(params, centre, unit, signed.axes, 1.2 * radii.max(), jnp.ones_like(unit))

        def sampled(params: Any, key: PRNGKeyArray, batches: int) -> tuple[PerNode, PerNode, Points]:
            node_key, pair_key, place_key = jax.random.split(key, 3)
            drawn = paired_rows(node_key, batches * BATCH, len(pool))
            ends = jax.random.randint(pair_key, (batches * BRIDGES,), 0, len(sources))
            places = jax.random.uniform(place_key, (len(ends), 1), pool.dtype)
            at = start._replace(params=params)(
                jnp.vstack([pool[drawn], sources[ends] + places * (sinks[ends] - sources[ends])])
            )
            return ratio[drawn], at.value[: len(drawn)] / unit, at.gradient

        params, steepness = fitted(sampled, params, self.steps, train_key)
        witness = Sampled.of(
            start._replace(params=params, steepness=steepness), signed, noise_key, least_draws=32
        )
        bracket = Bracket.from_lower_bound(*witness.measured(signed, measure_key))
        return bracket._replace(lower=jnp.zeros_like(unit)), witness


def paired_rows(key: PRNGKeyArray, count: int, pool: int) -> Array:
    """Random rows of a pool of nodes, each with its opposite."""
    pairs = jax.random.randint(key, (count // 2,), 0, pool // 2)
    return jnp.concatenate([2 * pairs, 2 * pairs + 1])


def fitted(
    sampled: Callable[[Any, PRNGKeyArray, int], tuple[PerNode, PerNode, Points]],
    params: Any,
    steps: int,
    key: PRNGKeyArray,
) -> tuple[Any, Scalar]:
    """A trained network, and its slope where the mass moves.

    `sampled(params, key, batches)` gives the ratio and f at some nodes, and gradients to hold to length 1.
    """

    def loss(params: Any, key: PRNGKeyArray) -> Scalar:
        ratio, f, gradients = sampled(params, key, 1)
        excess = jnp.maximum(length(gradients) - 1, 0)
        return PENALTY / 2 * jnp.square(excess).mean() - (ratio * (f - f.mean())).mean()

    train_key, check_key = jax.random.split(key)
    params = minimize_stochastic(
        loss, params, optax.adam(optax.cosine_decay_schedule(RATE, steps), b2=0.99), steps, train_key
    )
    # At the optimum the flow is proportional to the excess.
    excess = jnp.maximum(length(sampled(params, check_key, 32)[2]) - 1, 0)
    return params, 1 + jnp.square(excess).sum() / (excess.sum() + 1e-30)
