"""Figure 1: do √n times the errors of two fitted parameters settle, and does the loss fall like n^(−1/2)?"""

from functools import partial

import jax
import numpy as np
from figures import QUICK, panels, rate, save, shades, slope
from targets import LINE, padded

import swdjax

SIGMAS, SIZES, TRIALS = (0.1, 0.2, 0.5), (25, 50, 100, 200, 400), 5 if QUICK else 50


@partial(jax.jit, static_argnames="name")
def fits(keys, data, sigma, name):
    model, start = LINE[name][:2]
    return jax.vmap(lambda key, x: swdjax.fit(key, model, start, x, sigma))(keys, data)


if __name__ == "__main__":
    rng, (figure, axes) = np.random.default_rng(0), panels(2, 4)
    keys = jax.random.split(jax.random.key(0), TRIALS)
    for (name, family), (*scatters, losses) in zip(LINE.items(), axes, strict=True):
        for sigma, ax in zip(SIGMAS, scatters, strict=True):
            values, sizes, converged = [], [], []
            for n, colour in zip(SIZES, shades(len(SIZES)), strict=True):
                fitted = fits(keys, padded(family.draw(rng, TRIALS, n), SIZES[-1]), sigma, name)
                errors = (np.sort(fitted.params) if name == "mixture" else fitted.params) - family.truth
                ax.scatter(*np.sqrt(n) * errors.T, s=9, color=colour, label=f"n = {n}")
                values.append(fitted.value.mean())
                sizes.append(np.sqrt(np.square(errors).mean()))
                converged.append(fitted.converged)
            x, y = (f"√n · error in the {parameter}" for parameter in family.names)
            ax.set(title=f"{name}, σ = {sigma}", xlabel=x, ylabel=y, xlim=(-7, 7), ylim=(-7, 7))
            print(
                f"{name}: the errors have slope {slope(SIZES, sizes):.2f}; {np.mean(converged):.1%} converged"
            )
            rate(losses, SIZES, values, f"σ = {sigma}")
        losses.set(title=name, ylabel="mean distance of the fit")
    axes[0, 0].legend(fontsize=7, loc="lower right")
    save(figure, "figure_1")
