"""Does the SWD GAN, with its defaults, learn scikit-learn's handwritten digits (d = 64)?"""

import jax
import numpy as np
from figures import QUICK, panels, save
from sklearn.datasets import load_digits

import swdjax

SIGMA, STEPS, TRAINING = 2.0, 200 if QUICK else 6000, 1297  # pixels run from 0 to 16

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    data, held_out = np.split(rng.permutation(load_digits().data), [TRAINING])
    start_key, fit_key, draw_key = jax.random.split(jax.random.key(0), 3)
    generator = swdjax.models.Generator()
    start = generator.init(start_key, data)
    fitted = swdjax.fit(fit_key, generator, start, data, SIGMA, steps=STEPS, progress=True)
    samples = {
        "before": generator(draw_key, start, TRAINING),
        "matched Gaussian": rng.multivariate_normal(data.mean(0), np.cov(data.T), TRAINING),
        "after": generator(draw_key, fitted.params, TRAINING),
        "training digits": data,
    }
    figure, (axes,) = panels(1, len(samples))
    for (name, sample), ax in zip(samples.items(), axes, strict=True):
        title = f"{name}: {swdjax.distance(sample, held_out, SIGMA):.1f}"
        print(title, flush=True)
        tiles = np.pad(np.reshape(sample[:56], (7, 8, 8, 8)), [(0, 0), (0, 0), (1, 1), (1, 1)])
        ax.imshow(tiles.swapaxes(1, 2).reshape(70, 80), cmap="gray_r", vmin=0, vmax=16)
        ax.set(title=title, xticks=[], yticks=[])
    save(figure, "digits")
