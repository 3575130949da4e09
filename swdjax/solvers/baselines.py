"""The paper's Monte Carlo estimators: add noise to both samples, and then estimate W1.

Their bias is unknown to them, so their `error` spans the closed-form bounds.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import PRNGKeyArray

from swdjax.arrays import check_count
from swdjax.solvers.base import Atoms, Estimate, PerAtom, Points, Scalar, Solver, length, squared_distances
from swdjax.solvers.nodes import Function, Heights, PerNode, Sampled, Signed
from swdjax.solvers.pieces import Pieces
from swdjax.solvers.training import WIDEST, minimize_stochastic

MOST_DRAWS = 16384


@dataclass(frozen=True)
class PlugIn(Solver):
    """Noise, and then ott's Sinkhorn divergence. A baseline: its bias falls only like draws^(−1/d).

    Args:
        draws: from each smoothed sample. Memory grows with its square.

    Examples:
        >>> import swdjax
        >>> round(float(swdjax.distance([[0, 0]], [[3, 4]], 1.0, solver=PlugIn(draws=64))), 1)
        5.0
    """

    draws: int = 2000

    def __post_init__(self) -> None:
        check_count(self.draws, "draws", MOST_DRAWS)

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, Sampled]:
        from ott.geometry.geometry import Geometry  # slow to import
        from ott.tools.sinkhorn_divergence import sinkhorn_divergence

        draw_key, noise_key = jax.random.split(key)
        signed = Signed.of(atoms, weights)
        x, y = _noisy(signed, draw_key, self.draws)
        costs = tuple(jnp.sqrt(squared_distances(a, b)) for a, b in ((x, y), (x, x), (y, y)))
        with jax.numpy_rank_promotion("allow"):
            value, output = sinkhorn_divergence(
                Geometry, cost_matrix=costs, epsilon=0.05 * costs[0].std() + 1e-9
            )
        assert output.potentials is not None
        g, h = output.potentials[0]
        return Estimate.unbounded(value * signed.size / 2), Sampled.of(Pieces(x, y, g, -h), signed, noise_key)


@dataclass(frozen=True)
class WganGp(Solver):
    """Noise, and then a ReLU critic with a gradient penalty. A baseline: it often stops far short.

    Args:
        width: of the network's three hidden layers.
        steps: of its training, each on 256 draws from each sample.
        rate: Adam's learning rate.

    Examples:
        >>> import swdjax
        >>> round(float(swdjax.distance([[0, 0]], [[3, 4]], 1.0, solver=WganGp(width=16, steps=50))), 1)
        5.0
    """

    width: int = 512
    steps: int = 1500
    rate: float = 1e-4

    def __post_init__(self) -> None:
        check_count(self.width, "width", WIDEST)
        check_count(self.steps, "steps")
        if not self.rate > 0:
            raise ValueError(f"rate must be above 0; got {self.rate!r}")

    @property
    def network(self) -> nn.Module:
        return _Layers(self.width)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.rate, b1=0.5, b2=0.9)

    def solve(self, atoms: Atoms, weights: PerAtom, key: PRNGKeyArray) -> tuple[Estimate, Sampled]:
        start_key, train_key, noise_key, measure_key = jax.random.split(key, 4)
        signed = Signed.of(atoms, weights)

        def loss(critic: _Perceptron, key: PRNGKeyArray) -> Scalar:
            draw_key, penalty_key = jax.random.split(key)
            x, y = _noisy(signed, draw_key, 256)
            return (
                gradient_penalty(critic, x, y, penalty_key) + critic(y).value.mean() - critic(x).value.mean()
            )

        start = _Perceptron(self.network.init(start_key, signed.points[:1]))
        critic = minimize_stochastic(loss, start, self.optimizer, self.steps, train_key)
        witness = Sampled.of(critic, signed, noise_key)
        return Estimate.unbounded(witness.measured(signed, measure_key)[0]), witness


def gradient_penalty(critic: Function, x: Points, y: Points, key: PRNGKeyArray) -> Scalar:
    """How far the slope is from 1, on either side, between random pairs of rows."""
    pair_key, place_key = jax.random.split(key)
    places = jax.random.uniform(place_key, (len(x), 1), x.dtype)
    between = x + places * (jax.random.permutation(pair_key, y) - x)
    return 10 * jnp.square(length(critic(between).gradient) - 1).mean()


class _Layers(nn.Module):
    width: int

    @nn.compact
    def __call__(self, z: Points) -> PerNode:
        for _ in range(3):
            z = nn.relu(nn.Dense(self.width, param_dtype=z.dtype)(z))
        return nn.Dense(1, param_dtype=z.dtype)(z)[:, 0]


class _Perceptron(NamedTuple):
    params: Any

    def __call__(self, nodes: Points) -> Heights:
        layers = _Layers(len(self.params["params"]["Dense_0"]["bias"]))
        return Heights.of(lambda z: jnp.asarray(layers.apply(self.params, z)), nodes)


def _noisy(signed: Signed, key: PRNGKeyArray, count: int) -> tuple[Points, Points]:
    """Draws from the two smoothed samples."""
    parts = (signed._replace(weights=jnp.maximum(sign * signed.weights, 0)) for sign in (1, -1))
    x, y = (
        part.nodes(key, count, paired=False)[0]
        for part, key in zip(parts, jax.random.split(key), strict=True)
    )
    return x, y
