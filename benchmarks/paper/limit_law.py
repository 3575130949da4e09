"""Does √n · S(P_n, P) settle, to the bootstrap's law, while plain W1 does not? P is N(0, I)."""

import jax
import numpy as np
import ot
from figures import QUICK, panels, rate, save, shades
from scipy import stats

import swdjax

# For each dimension: σ, the sample sizes, and the trials at each. Above d = 3, σ is near the chosen one.
SETTINGS = {3: (1.0, (25, 100, 400, 1600), 200), 10: (1.55, (100, 400), 60), 20: (2.4, (100, 400), 60)}
if QUICK:
    SETTINGS = {d: (sigma, (25, 100), 8) for d, (sigma, _, _) in SETTINGS.items()}
PLAIN_TRIALS = 3 if QUICK else 20
BOOTSTRAP_TRIALS = 1 if QUICK else 2  # samples whose bootstrap quantiles are averaged


def compute_plain_distance(x, y):
    return ot.emd2([], [], ot.dist(x, y, "euclidean"), numItermax=10**7)


def plot_dimension(law_axes, rate_axes, dimension, sigma, sizes, trial_count):
    rng, population = np.random.default_rng(0), swdjax.Measure(np.zeros((1, dimension)), scales=1.0)
    smooth_means, plain_means = [], []

    def plot_density(values, **style):
        grid = np.linspace(values.min() - values.std(), values.max() + values.std(), 200)
        law_axes.plot(grid, stats.gaussian_kde(values)(grid), **style)

    for n, color in zip(sizes, shades(len(sizes)), strict=True):
        samples = rng.normal(size=(trial_count, n, dimension))
        distances = np.array([swdjax.distance(x, population, sigma) for x in samples])
        plot_density(np.sqrt(n) * distances, color=color, label=f"n = {n}")
        smooth_means.append(distances.mean())
        # Two samples stand in for a sample and its population: their distance has the same rate.
        pairs = samples[: 2 * PLAIN_TRIALS].reshape(-1, 2, n, dimension)
        plain_means.append(np.mean([compute_plain_distance(*pair) for pair in pairs]))
        bootstraps = [swdjax.bootstrap(jax.random.key(n), x, sigma) for x in samples[:BOOTSTRAP_TRIALS]]
        expected = np.sqrt(n) * np.quantile(distances, 0.95)
        actual = np.mean([bootstrap.quantile(0.95) for bootstrap in bootstraps])
        figures = f"95% at {expected:.2f}, bootstrap {actual:.2f}, {actual / expected - 1:+.0%}"
        print(f"d = {dimension}, n = {n}: {figures}", flush=True)
    replicates = np.concatenate([bootstrap.distribution for bootstrap in bootstraps])
    plot_density(replicates, color="red", linestyle="--", label=f"bootstrap, n = {n}")
    law_axes.set(title=f"d = {dimension}, σ = {sigma}", xlabel="√n · S(sample, population)", ylabel="density")
    law_axes.legend(fontsize=7)
    rate(rate_axes, sizes, smooth_means, f"σ = {sigma}")
    rate(rate_axes, sizes, plain_means, "plain W1")
    rate_axes.set(ylabel="mean distance")


if __name__ == "__main__":
    figure, axes = panels(2, len(SETTINGS))
    for column, (dimension, settings) in zip(axes.T, SETTINGS.items(), strict=True):
        plot_dimension(*column, dimension, *settings)
    save(figure, "limit_law")
