"""Figure 2: does the law of √n (v − 1) settle, where v is the fitted variance of N(0, I) in d = 5 and 10?"""

from functools import partial

import jax
import numpy as np
from figures import QUICK, panels, save, shades, slope
from scipy import stats
from targets import isotropic, padded

import swdjax

SIGMAS, SIZES, TRIALS = (0.5, 1.0, 2.0), (64, 256, 1024), 3 if QUICK else 50


@partial(jax.jit, static_argnames="d")
def log_variances(keys, data, sigma, d):
    return jax.lax.map(lambda a: swdjax.fit(a[0], isotropic(d), np.log(4), a[1], sigma).params, (keys, data))


if __name__ == "__main__":
    rng, (figure, axes) = np.random.default_rng(0), panels(2, 3)
    keys, grid = jax.random.split(jax.random.key(0), TRIALS), np.linspace(-3.5, 2.5, 300)
    for d, row in zip((5, 10), axes, strict=True):
        for sigma, ax in zip(SIGMAS, row, strict=True):
            scaled = []
            for n, colour in zip(SIZES, shades(len(SIZES)), strict=True):
                data = padded(rng.normal(size=(TRIALS, n, d)), SIZES[-1])
                scaled.append(np.sqrt(n) * np.expm1(log_variances(keys, data, sigma, d)))
                ax.plot(grid, stats.gaussian_kde(scaled[-1])(grid), color=colour, label=f"n = {n}")
            ax.plot(grid, stats.norm.pdf(grid, 0, np.sqrt(2 / d)), "k:", label="maximum likelihood")
            ax.set(title=f"d = {d}, σ = {sigma}", xlabel="√n (fitted variance − 1)", ylabel="density")
            errors = np.sqrt(np.square(scaled).mean(1) / SIZES)
            means, spreads = np.mean(scaled, 1).round(2), np.std(scaled, 1, ddof=1).round(2)
            print(
                f"d = {d}, σ = {sigma}: slope {slope(SIZES, errors):.2f}, means {means}, spreads {spreads}",
                flush=True,
            )
    axes[0, 0].legend(fontsize=7, loc="upper left")
    save(figure, "figure_2")
