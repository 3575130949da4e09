"""A Gaussian as an exact model and as a simulator, and data for it."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from swdjax import Measure

QUANTILES = stats.norm.ppf((np.arange(250) + 0.5) / 250)  # a normal sample with no noise
START = {"mean": 0.0, "log_scale": 0.0}


def exact(key, params):
    return Measure(jnp.reshape(params["mean"], (1, -1)), scales=jnp.exp(params["log_scale"]))


def simulated(key, params):
    return params["mean"] + jnp.exp(params["log_scale"]) * jax.random.normal(key, (64,))
