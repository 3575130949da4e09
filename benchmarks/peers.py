"""What a user would run without swdjax. Each estimator adds noise to some rows of both samples."""

import itertools
import time
from functools import partial

import jax
import numpy as np
import ot
from ott.geometry.costs import Euclidean
from ott.tools.sinkhorn_divergence import sinkdiv
from scipy import stats
from timing import timed

import swdjax


def noisy(sample, sigma, count, seed):
    """`count` smoothed rows, with each row taken as nearly as often as any other."""
    rng = np.random.default_rng(seed)
    rows = np.resize(rng.permutation(len(sample)), count)
    return sample[rows] + sigma * rng.normal(size=(count, sample.shape[1]))


def scipy_line(x, y, sigma, count=100_000):
    count = max(count, len(x))
    return stats.wasserstein_distance(noisy(x, sigma, count, 0)[:, 0], noisy(y, sigma, count, 1)[:, 0])


def pot_exact(x, y, sigma, count=4000):
    costs = ot.dist(noisy(x, sigma, count, 0), noisy(y, sigma, count, 1), "euclidean")
    return ot.emd2([], [], costs, numItermax=10**8)


@jax.jit
def divergence(x, y):
    return sinkdiv(x, y, cost_fn=Euclidean())[0]


def ott_sinkhorn(x, y, sigma, count=1000):
    return divergence(noisy(x, sigma, count, 0), noisy(y, sigma, count, 1))


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, 0, None))
def noise_then_sinkhorn(key, x, y, sigma):
    noise = sigma * jax.random.normal(key, (2, *x.shape))
    return divergence(x + noise[0], y + noise[1])


def wgan_gp(x, y, sigma, steps=1500):
    """Its value and seconds. It is compiled beforehand, so that one long run is enough."""
    call = jax.jit(partial(swdjax.distance, solver=swdjax.solvers.WganGp(steps=steps)))
    compiled = call.lower(x, y, sigma).compile()
    start = time.perf_counter()
    return float(compiled(x, y, sigma)), time.perf_counter() - start


def measured(estimator, *problem, **options):
    """Its value and seconds. Only ott needs a first call to compile."""
    timing = timed(partial(estimator, *problem, **options), repeats=int(estimator is ott_sinkhorn))
    return float(timing.result), timing.seconds


def pot_on_grid(x, signed, sigma, cell, light):
    """Replicates, and the seconds for each: the network simplex on a grid, less its lightest cells."""
    ticks = [np.arange(c.min() - 3 * sigma, c.max() + (3 + cell) * sigma, cell * sigma) for c in x.T]
    nodes = np.array(list(itertools.product(*ticks)))
    shares = np.exp(-ot.dist(x, nodes) / (2 * sigma**2))
    shares /= shares.sum(1, keepdims=True)

    def cost(difference):
        sizes = np.sort(np.abs(difference))
        least = sizes[np.searchsorted(sizes.cumsum(), light * sizes.sum())]
        sources, sinks = difference >= least, difference <= -least
        supply, demand = difference[sources], -difference[sinks]
        lengths = ot.dist(nodes[sources], nodes[sinks], "euclidean", backend="scipy")
        moved = (supply.sum() + demand.sum()) / 2
        return moved * ot.emd2(supply / supply.sum(), demand / demand.sum(), lengths, numItermax=10**8)

    start = time.perf_counter()
    values = np.array([cost(difference) for difference in signed @ shares])
    return values, (time.perf_counter() - start) / len(signed)


def scipy_replicate(x):
    """Seconds for one resample of unsmoothed data on a line, in a loop."""
    rng, x = np.random.default_rng(0), x.ravel()
    resamples = x[rng.integers(len(x), size=(max(1, 200_000 // len(x)), len(x)))]
    return timed(lambda: [stats.wasserstein_distance(own, x) for own in resamples]).seconds / len(resamples)
