"""Figure 3: how fast does a generator trained on n rows approach the mixture of 1,024 Gaussians in d = 10?

Each distance is from 8,192 draws to the exact mixture, by a critic. The mixture's own draws show the floor.
"""

import jax
import numpy as np
from figures import QUICK, panels, rate, save
from targets import HYPERCUBE

import swdjax

SIGMAS, SIZES, STEPS, DRAWS = (
    ((2.0,), (32, 512), 200, 512) if QUICK else ((1.0, 2.0, 4.0), (32, 128, 512, 2048), 2000, 8192)
)


def measured(draws, sigma):
    return swdjax.distance(draws, HYPERCUBE, sigma, solver=swdjax.solvers.Critic())


if __name__ == "__main__":
    rng, (figure, (axes,)) = np.random.default_rng(0), panels(1, len(SIGMAS))
    data_key, floor_key, start_key, fit_key, draw_key = jax.random.split(jax.random.key(0), 5)
    rows, generator = np.array(HYPERCUBE.sample(data_key, SIZES[-1])), swdjax.models.Generator()
    for sigma, ax in zip(SIGMAS, axes, strict=True):
        floor = measured(HYPERCUBE.sample(floor_key, DRAWS), sigma)
        print(f"σ = {sigma}: floor {floor:.3f}")
        distances = []
        for data in (rows[:n] for n in SIZES):
            fitted = swdjax.fit(fit_key, generator, generator.init(start_key, data), data, sigma, steps=STEPS)
            matched = rng.multivariate_normal(data.mean(0), np.cov(data.T), DRAWS).astype(np.float32)
            samples = generator(draw_key, fitted.params, DRAWS), matched
            distances.append([measured(sample, sigma) for sample in samples])
        ax.axhline(floor, color="grey", linestyle=":", label="floor of the measurement")
        for name, values in zip(("generator", "matched Gaussian"), np.transpose(distances), strict=True):
            rate(ax, SIZES, values, name)
        ax.set(title=f"σ = {sigma}", ylabel="distance to the mixture")
    save(figure, "figure_3")
