"""Problems whose distance is known: from a formula, from a smaller problem, or from a far finer grid."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, stats

import swdjax


class Problem(NamedTuple):
    x: Any
    y: Any
    sigma: float
    truth: float


def normals(rng, n, d, sigma, scale=1.0):
    x, y = rng.normal(size=(n, d)), scale * rng.normal(size=(n, d))
    fine = swdjax.solvers.Flow(({2: 128, 3: 64, 4: 40, 5: 20}[d],) * d, tolerance=0.002 if d > 3 else 1e-4)
    return Problem(x, y, sigma, float(swdjax.distance(x, y, sigma, solver=fine)))


def product(rng, n, m, d, sigma, k=1):
    """S(U × R, V × R) = S(U, V), with U and V in k dimensions, turned by a random rotation."""
    u, v, rest = rng.normal(size=(n, k)), 1.4 * rng.normal(size=(n, k)), rng.normal(size=(m, d - k))
    return Problem(*joined(rng, u, v, rest), sigma, float(swdjax.distance(u, v, sigma)))


def joined(rng, u, v, rest):
    rotation = np.linalg.qr(rng.normal(size=2 * [u.shape[1] + rest.shape[1]]))[0]
    return [np.hstack([w.repeat(len(rest), 0), np.tile(rest, (len(w), 1))]) @ rotation for w in (u, v)]


def on_line(u, v, sigma):
    """The distance in float64 and without swdjax: the difference, binned at σ/40, smoothed and summed."""
    step, points = sigma / 40, np.concatenate([u, v]).ravel().astype(float)
    weights = np.repeat([1 / len(u), -1 / len(v)], [len(u), len(v)])
    shares, bins = np.modf((points - points.min()) / step)
    masses = np.bincount(np.r_[bins, bins + 1].astype(int), np.r_[(1 - shares) * weights, shares * weights])
    return step * np.abs(ndimage.gaussian_filter1d(np.pad(masses, 280), 40, truncate=7).cumsum()).sum()


def shift(rng, n, d, sigma, size):
    x = rng.normal(size=(n, d))
    return Problem(x, x + size / d**0.5, sigma, size)


def gaussians(d, sigma, scale):
    x, y = (swdjax.Measure(np.zeros((1, d)), scales=s) for s in (1, scale))
    return Problem(x, y, sigma, stats.chi(d).mean() * (np.hypot(scale, sigma) - np.hypot(1, sigma)))


def known(seed):
    rng = np.random.default_rng(seed)
    yield "two samples, d=4, σ=0.5", normals(rng, 500, 4, 0.5)
    yield "two samples, d=5, σ=1", normals(rng, 500, 5, 1.0)
    yield "two scales, d=5, σ=1", normals(rng, 500, 5, 1.0, 0.7)
    yield "product, d=4, σ=0.5", product(rng, 40, 12, 4, 0.5)
    yield "product, d=5, σ=1", product(rng, 40, 12, 5, 1.0)
    yield "product, d=10, σ=1", product(rng, 40, 12, 10, 1.0)
    yield "product, d=10, σ=0.25", product(rng, 40, 12, 10, 0.25)
    yield "product with a plane, d=20, σ=0.5", product(rng, 20, 24, 20, 0.5, k=2)
    yield "product, d=32, σ=1", product(rng, 40, 40, 32, 1.0)
    yield "small shift, d=10, σ=1", shift(rng, 500, 10, 1.0, 0.2)
    yield "large shift, d=10, σ=1", shift(rng, 500, 10, 1.0, 50.0)
    yield "Gaussians, d=100, σ=1", gaussians(100, 1.0, 1.1)
