"""How often does each two-sample test reject at 5%? All three use 99 permutations, on the same data."""

import sys

import dcor
import jax
import numpy as np
from calibration import two_sample
from scipy.spatial.distance import pdist, squareform
from timing import header, machine, row

import swdjax

N, TRIALS, PERMUTATIONS = 50, 100, 99


def shift(rng, z):
    return z + (0.55 if z.shape[1] == 2 else 0.8) * np.eye(z.shape[1])[0]


def scale(rng, z):
    return z * (1.45 if z.shape[1] == 2 else 1.25)


def stray_cluster(rng, z):
    return z + 4 * np.eye(z.shape[1])[0] * (rng.uniform(size=(len(z), 1)) < 0.15)


def two_modes(rng, z):
    """In each coordinate, with the mean and the variance of the normal."""
    return 0.95 * rng.choice([-1, 1], z.shape) + np.sqrt(1 - 0.95**2) * z


def ours(key, x, y):
    return two_sample(key, x, y, sigma=float(swdjax.choose_sigma(x, y)), count=PERMUTATIONS)


def energy(rng, x, y):
    return dcor.homogeneity.energy_test(x, y, num_resamples=PERMUTATIONS, random_state=rng).pvalue


def mmd(rng, x, y):
    """With a Gaussian kernel whose standard deviation is the median distance in the pool."""
    distances = pdist(np.vstack([x, y]))
    kernel = np.exp(-0.5 * (squareform(distances) / np.median(distances)) ** 2)
    signs = np.repeat([1, -1], N)
    splits = np.array([signs, *(rng.permutation(signs) for _ in range(PERMUTATIONS))])
    values = (splits @ kernel * splits).sum(1)
    return np.mean(values >= values[0])


if __name__ == "__main__":
    print(machine())
    header("d", "alternative", "swdjax", "energy", "MMD")
    for d in map(int, sys.argv[1:] or (2, 10)):
        for change in (shift, scale, stray_cluster, two_modes):
            rng, pvalues = np.random.default_rng(0), []
            for trial in range(TRIALS):
                x, y = rng.normal(size=(N, d)), change(rng, rng.normal(size=(N, d)))
                pvalues.append([ours(jax.random.key(trial), x, y), energy(rng, x, y), mmd(rng, x, y)])
            rates = (np.array(pvalues, np.float32) <= 0.05).mean(0)
            row(d, change.__name__.replace("_", " "), *(f"{rate:.0%}" for rate in rates))
