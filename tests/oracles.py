"""Problems whose distance is known from mathematics, or from NumPy, SciPy and POT in float64."""

import numpy as np
import ot
from scipy import stats
from scipy.special import ndtr

from swdjax import Measure


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def on_line(x, y, sigma):
    """The integral of the absolute difference of the two smoothed distribution functions."""
    sides = [side if isinstance(side, Measure) else Measure(np.asarray(side)) for side in (x, y)]
    points = [np.ravel(side.points).astype(float) for side in sides]
    scales = [np.hypot(sigma, 0 if side.scales is None else side.scales) for side in sides]
    reach = 8 * max(np.max(s) for s in scales)
    t = np.linspace(min(map(np.min, points)) - reach, max(map(np.max, points)) + reach, 40_001)
    first, second = (
        np.average(ndtr((t[:, None] - p) / s), axis=1, weights=side.weights)
        for p, s, side in zip(points, scales, sides, strict=True)
    )
    return np.trapezoid(np.abs(first - second), t)


def plain_w1(x, y):
    return ot.emd2([], [], ot.dist(x, y, "euclidean"), numItermax=10**7)


def rotated(seed, *samples):
    d = samples[0].shape[1]
    rotation = np.linalg.qr(normal(seed, d, d))[0]
    return [sample @ rotation for sample in samples]


def times(sample, rest):
    """Every row of `sample` joined with every row of `rest`."""
    sample = sample.reshape(len(sample), -1)
    return np.hstack([np.repeat(sample, len(rest), 0), np.tile(rest, (len(sample), 1))])


def product(seed, d, sigma, n=8, m=4):
    """x, y and their distance, from S(U × R, V × R) = S(U, V) with U and V on a line."""
    u, v, rest = normal(seed, n), 1.6 * normal(seed + 100, n), normal(seed + 200, m, d - 1)
    return *rotated(seed, times(u, rest), times(v, rest)), on_line(u, v, sigma)


def two_gaussians(d, s, t, sigma):
    """N(0, s² I), N(0, t² I) and their distance."""
    x, y = (Measure(np.zeros((1, d)), scales=scale) for scale in (s, t))
    return x, y, stats.chi(d).mean() * abs(np.hypot(s, sigma) - np.hypot(t, sigma))


def far_clusters(seed, d, sigma, count=4, n=8):
    """Pairs of samples on lines that point different ways, so far apart that their distances add up."""
    xs, ys, values = [], [], []
    for k in range(count):
        u, v, direction = normal(seed + k, n), 1.6 * normal(seed + k + 100, n), normal(seed + k + 200, d)
        direction, centre = direction / np.linalg.norm(direction), 40 * (k + normal(seed + k + 300, d) / 8)
        xs.append(centre + np.outer(u, direction))
        ys.append(centre + np.outer(v, direction))
        values.append(on_line(u, v, sigma))
    return np.vstack(xs), np.vstack(ys), np.mean(values)


def embedded(d, *samples):
    return rotated(0, *(np.pad(sample, [(0, 0), (0, d - sample.shape[1])]) for sample in samples))


def resamples(n, count):
    return np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), count) / n


def resampled_w1(x, weights):
    return np.array([ot.emd2(w, [], ot.dist(x, x, "euclidean")) for w in weights])
