"""The paper's models, and samples from the laws that they are fitted to."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from swdjax import Measure

HYPERCUBE = Measure(np.array(list(itertools.product([-1.0, 1.0], repeat=10))), scales=1.0)


class Family(NamedTuple):
    model: Callable
    start: np.ndarray
    truth: np.ndarray
    names: tuple[str, str]
    draw: Callable


def two_means(key, means):
    return Measure(jnp.sort(means), scales=1.0)


def mean_and_variance(key, params):
    return Measure(params[:1], scales=jnp.sqrt(params[1]))


def two_modes(rng, *shape):
    return rng.normal(size=shape) + rng.choice([-1, 1], shape)


def normal(rng, *shape):
    return rng.normal(size=shape)


LINE = {
    "mixture": Family(
        two_means, np.array([-0.3, 0.5]), np.array([-1, 1]), ("lower mean", "upper mean"), two_modes
    ),
    "Gaussian": Family(mean_and_variance, np.array([0.5, 2]), np.array([0, 1]), ("mean", "variance"), normal),
}


def isotropic(d):
    """N(0, v·I), in terms of log v. Fits of it start at v = 4."""
    return lambda key, log_variance: Measure(jnp.zeros((1, d)), scales=jnp.exp(log_variance / 2))


def padded(samples, rows):
    """A batch of samples at one size, so that all sizes share a compilation."""
    trials, n = samples.shape[:2]
    padding = [(0, 0), (0, rows - n)] + [(0, 0)] * (samples.ndim - 2)
    return Measure(np.pad(samples, padding), np.tile(np.arange(rows) < n, (trials, 1)))
