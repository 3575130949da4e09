"""A distance, a bootstrap quantile and a test on real embeddings, with default settings.

    embeddings.py [FILE.npz]

The file holds the samples as `x` and `y`. The default is two random halves of the UCI optical digits
(Alpaydin and Kaynak), as scikit-learn ships them, on 32 principal components.
"""

import sys

import jax
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from timing import header, machine, row, timed

import swdjax


def load_samples():
    if sys.argv[1:]:
        arrays = np.load(sys.argv[1])
        return arrays["x"], arrays["y"]
    embeddings = PCA(32, random_state=0).fit_transform(load_digits().data)
    return np.array_split(np.random.default_rng(0).permutation(embeddings), 2)


if __name__ == "__main__":
    (x, y), key = load_samples(), jax.random.key(0)
    sigma = swdjax.choose_sigma(x, y)
    calls = {
        "`solve`": (lambda: swdjax.solve(x, y, sigma), lambda s: f"{s.value:.3f} ± {s.error:.3f}"),
        "`solve`, `rtol=0.2`": (
            lambda: swdjax.solve(x, y, sigma, rtol=0.2),
            lambda s: f"{s.value:.3f} ± {s.error:.3f}",
        ),
        "`bootstrap`": (lambda: swdjax.bootstrap(key, x, sigma), lambda b: f"95% at {b.quantile(0.95):.1f}"),
        "`two_sample_test`": (lambda: swdjax.two_sample_test(key, x, y, sigma), lambda t: f"p = {t.pvalue}"),
    }
    print(f"{machine()}; {len(x)} and {len(y)} rows in d = {x.shape[1]}, σ = {sigma:.3g}")
    header("call", "result", "converged", "seconds", "compile, s")
    for name, (call, describe) in calls.items():
        result, seconds, compile_seconds = timed(call, repeats=1)
        row(name, describe(result), result.converged, f"{seconds:.2g}", f"{compile_seconds:.0f}")
