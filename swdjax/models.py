"""Ready models for `fit`. Each is a function of a key and its parameters, and `init` gives a start."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from swdjax.arrays import check_count, working_dtype
from swdjax.measure import Measure, Sample, checked
from swdjax.solvers.base import Points, dot, length, quantile_rows, squared_distances

Params = dict[str, Any]

SURVEYED = 4096  # rows that decide a start
SEEDINGS, ROUNDS = 8, 10  # of k-means
WIDTH, LAYERS = 256, 3


@dataclass(frozen=True)
class Gaussian:
    """N(mean, root · rootᵀ), with `root` lower triangular; or if isotropic, N(mean, exp(log_scale)² I).

    Args:
        isotropic: whether all directions share one scale. The model is then exact, and draws nothing.
        draws: in each step, otherwise.

    Examples:
        >>> Gaussian().init(jax.random.key(0), [1.0, 5.0])["root"].round(2).tolist()
        [[2.0]]
    """

    isotropic: bool = False
    draws: int = 256

    def __post_init__(self) -> None:
        check_count(self.draws, "draws")

    def init(self, key: PRNGKeyArray, data: Sample) -> Params:
        """The mean of the data, and the spread of each column."""
        rows = _trimmed(_rows(key, data))
        mean, scales = rows.mean(0), _scales(rows)
        if self.isotropic:
            return {"mean": mean, "log_scale": jnp.log(scales.mean())}
        return {"mean": mean, "root": jnp.diag(scales)}

    def __call__(self, key: PRNGKeyArray, params: Params) -> Points | Measure:
        mean = jnp.reshape(params["mean"], (1, -1))
        if self.isotropic:
            return Measure(mean, scales=jnp.exp(params["log_scale"]))
        return mean + dot(
            jax.random.normal(key, (self.draws, mean.size), mean.dtype), jnp.tril(params["root"]).T
        )


@dataclass(frozen=True)
class GaussianMixture:
    """Σ softmax(logits)[k] · N(means[k], exp(log_scales[k])² I). It is exact, and draws nothing.

    Args:
        components: their number.

    Examples:
        >>> start = GaussianMixture(2).init(jax.random.key(0), [0.0, 2, 20, 22])
        >>> sorted(start["means"].ravel().round().tolist())
        [1.0, 21.0]
    """

    components: int

    def __post_init__(self) -> None:
        check_count(self.components, "components", SURVEYED)

    def init(self, key: PRNGKeyArray, data: Sample) -> Params:
        """The best of a few runs of k-means."""
        row_key, seed_key = jax.random.split(key)
        rows = _rows(row_key, data)
        centre, unit = rows.mean(0, keepdims=True), _scales(rows).mean()
        runs = jax.lax.map(
            lambda key: self._k_means(key, (rows - centre) / unit), jax.random.split(seed_key, SEEDINGS)
        )
        means, shares, variance = (field[jnp.argmin(runs[2])] for field in runs)
        log_scale = jnp.log(unit) + jnp.log(variance + 1e-6) / 2
        logits = jnp.log(shares + 0.01 / self.components)
        return {
            "means": centre + unit * means,
            "log_scales": jnp.full_like(logits, log_scale),
            "logits": logits,
        }

    def __call__(self, key: PRNGKeyArray, params: Params) -> Measure:
        # Only differences of the logits count, so the last is held, and the others have a standard error.
        logits = jnp.asarray(params["logits"])
        logits = logits.at[-1].set(jax.lax.stop_gradient(logits[-1]))
        return Measure(params["means"], jax.nn.softmax(logits), jnp.exp(params["log_scales"]))

    def _k_means(self, key: PRNGKeyArray, rows: Points) -> tuple[Points, Array, Array]:
        """The means, their shares of the rows, and the variance of a coordinate about them."""

        def seed(gaps: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
            row = rows[jax.random.categorical(key, jnp.log(gaps + 1e-20))]
            return jnp.minimum(gaps, length(rows - row[None]) ** 2), row

        def move(means: Points, _: None) -> tuple[Points, tuple[Array, Array]]:
            squares = squared_distances(rows, means)
            members = jax.nn.one_hot(jnp.argmin(squares, 1), self.components, dtype=rows.dtype)
            counts = members.sum(0)[:, None]
            means = jnp.where(counts > 0, dot(members.T, rows) / jnp.maximum(counts, 1), means)
            return means, (members.mean(0), squares.min(1).mean() / rows.shape[1])

        means = jax.lax.scan(seed, jnp.full_like(rows[:, 0], 1e12), jax.random.split(key, self.components))[1]
        means, (shares, variances) = jax.lax.scan(move, means, length=ROUNDS)
        return means, shares[-1], variances[-1]


@dataclass(frozen=True)
class Generator:
    """A Flax network applied to standard normal noise. `model(key, params, n)` gives `n` draws.

    Args:
        network: a `flax.linen` module from `(n, latent)` to `(n, d)`. Default: three hidden layers of 256,
            with an output in the data's units.
        latent: the dimension of the noise.
        draws: in each step.

    Examples:
        >>> model, key = Generator(latent=4), jax.random.key(0)
        >>> model(key, model.init(key, jnp.eye(3)), 10).shape
        (10, 3)
    """

    network: nn.Module | None = None
    latent: int = 32
    draws: int = 256

    def __post_init__(self) -> None:
        if self.network is not None and not isinstance(self.network, nn.Module):
            raise TypeError(f"network must be a flax.linen module; got {type(self.network).__name__}")
        check_count(self.latent, "latent")
        check_count(self.draws, "draws")

    def init(self, key: PRNGKeyArray, data: Sample) -> Params:
        """Random weights."""
        row_key, key = jax.random.split(key)
        rows = _trimmed(_rows(row_key, data))
        noise = jnp.zeros((1, self.latent), rows.dtype)
        if self.network is not None:
            return dict(self.network.init(key, noise))
        return {
            **_Perceptron(rows.shape[1]).init(key, noise),
            "centre": rows.mean(0),
            "scales": _scales(rows),
        }

    def __call__(self, key: PRNGKeyArray, params: Params, n: int | None = None) -> Points:
        noise = jax.random.normal(
            key, (self.draws if n is None else n, self.latent), jax.tree.leaves(params)[0].dtype
        )
        if self.network is not None:
            return jnp.asarray(self.network.apply(params, noise))
        output = _Perceptron(len(params["centre"])).apply({"params": params["params"]}, noise)
        return params["centre"][None] + params["scales"][None] * jnp.asarray(output)


class _Perceptron(nn.Module):
    features: int

    @nn.compact
    def __call__(self, z: Points) -> Points:
        # This start is wide in every direction. A narrow one is apt to lose some for good.
        dense = partial(nn.Dense, param_dtype=z.dtype, kernel_init=nn.initializers.he_normal())
        for _ in range(LAYERS):
            z = nn.relu(dense(WIDTH)(z))
        return dense(self.features)(z)


def _rows(key: PRNGKeyArray, data: Sample) -> Points:
    """Rows that stand for `data`, with equal weights."""
    measure, valid = checked(data, "data")
    points = jnp.asarray(measure.points, working_dtype(measure.points))
    row_key, noise_key = jax.random.split(key)
    offsets = jax.random.uniform(row_key, (SURVEYED,), points.dtype, 0.01, 0.99)
    rows = quantile_rows(jnp.asarray(measure.weights, points.dtype), SURVEYED, offsets)
    noise = jax.random.normal(noise_key, (SURVEYED, points.shape[1]), points.dtype)
    return jnp.where(
        valid, points[rows] + jnp.asarray(measure.scales, points.dtype)[rows, None] * noise, jnp.nan
    )


def _trimmed(rows: Points) -> Points:
    """The rows with far outliers drawn in, in each column that has a bulk to draw them to."""
    low, high = jnp.quantile(rows, jnp.array([0.025, 0.975]), 0, keepdims=True)
    return jnp.where(high > low, jnp.clip(rows, 2 * low - high, 2 * high - low), rows)


def _scales(rows: Points) -> Array:
    """Each column's standard deviation, kept above 0."""
    scales = rows.std(0)
    return jnp.where(scales.any(), jnp.maximum(scales, 1e-6 * scales.max()), 1)
