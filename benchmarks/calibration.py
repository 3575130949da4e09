"""Do the tests, the radius and the intervals hold their stated levels?

    calibration.py line|plane|high [rows]

Each law has independent, like coordinates. An alternative stretches and moves the first one, so its distance
is that between two laws on a line. Numbers pick rows, headers counted, to share the work among processes.
"""

import itertools
import sys
from functools import cache, partial

import jax
import numpy as np
import ot
from scipy import stats
from timing import header, machine, row

import swdjax
from swdjax import Measure

LAWS = {
    "normal": stats.norm.ppf,
    "exponential": stats.expon.ppf,
    "two modes": lambda u: stats.norm.ppf(np.clip(2 * u % 1, 1e-9, 1)) + np.where(u < 0.5, -2, 2),
    "t5": stats.t(5).ppf,
    "tied": stats.poisson(2).ppf,
}
SMALL = 0.25  # of the chosen σ
COVERAGE = "radius covers", "radius / quantile", "covers at P = Q", "near", "far", "width"
PLANE = [
    ("normal", 500, 500, 1),
    ("exponential", 500, 500, 1),
    ("two modes", 500, 20, 1),
    ("t5", 50, 50, 1),
    ("tied", 50, 50, SMALL),
    ("normal", 50, 50, 0.5),
    ("exponential", 50, 50, 1),
    ("two modes", 50, 50, 0.5),
]
HIGH = [
    (5, "normal", 50, 50, SMALL),
    (5, "exponential", 500, 20, 1),
    (5, "tied", 50, 50, 1),
    (10, "t5", 50, 50, 1),
    (10, "two modes", 50, 50, SMALL),
    (10, "normal", 500, 500, 1),
]


def draw(rng, law, *shape):
    return LAWS[law](rng.uniform(size=shape)).astype(np.float32)


@cache
def population(law, d):
    """The law as a lattice: in each coordinate, the means and masses of narrow cells."""
    fine = np.sort(LAWS[law]((np.arange(10**6) + 0.5) / 10**6))
    edges = np.quantile(fine, stats.norm.cdf(np.linspace(-4, 4, 1000 if d == 1 else 60)))
    edges = np.union1d(edges, np.linspace(*np.quantile(fine, [0.005, 0.995]), 20))
    cells = np.unique(np.digitize(fine, edges), return_inverse=True)[1]
    masses = np.bincount(cells)
    means = np.bincount(cells, fine) / masses
    points, weights = (np.array(list(itertools.product(axis, repeat=d))) for axis in (means, masses / 1e6))
    return Measure(points, weights.prod(1))


def padded(law, size):
    """One size for all laws, so that they share a compilation."""
    spare = size - len(law.points)
    return Measure(np.pad(law.points, [(0, spare), (0, 0)]), np.pad(law.weights, (0, spare)))


def moved(rows, stretch, shift):
    return np.concatenate([stretch * rows[..., :1] + shift, rows[..., 1:]], -1)


def share(hits, low=0.0, high=1.0):
    """A rate, marked if it is outside [low, high] by three standard errors."""
    rate, noise = np.mean(hits), lambda p: 3 * np.sqrt(p * (1 - p) / len(hits))
    return f"{rate:.1%}" + ("" if low - noise(low) <= rate <= high + noise(high) else " FAILS")


def ratio(value, low, high):
    return f"{value:.2f}" + ("" if low <= value <= high else " FAILS")


def narrow(rows):
    """Whether the limits on width apply."""
    return rows.shape[1] == 500 and rows.shape[2] <= 2


def level(pvalues, law):
    assert np.isfinite(pvalues).all()
    return share(pvalues <= 0.05, 0 if law == "tied" else 0.05, 0.05)


def over_trials(function, *data):
    """`function(key, *rows)` for each trial, as arrays."""
    results = [
        jax.device_get(function(jax.random.key(k), *rows)) for k, rows in enumerate(zip(*data, strict=True))
    ]
    return np.array(results).T


@partial(jax.jit, static_argnames="count")
def two_sample(key, x, y, sigma, count):
    return swdjax.two_sample_test(key, x, y, sigma, n_resamples=count).pvalue


@jax.jit
def one_sample(key, x, reference, sigma):
    return swdjax.goodness_of_fit(key, x, reference, sigma, n_resamples=19).pvalue


def radius(key, x, sigma, count=199):
    return swdjax.bootstrap(key, x, sigma, n_resamples=count).radius(0.95)


def interval(key, x, y, sigma):
    found = swdjax.confidence_interval(key, x, y, sigma)
    return found.estimate, found.low, found.high


distance, traced_radius, traced_interval = map(jax.jit, (swdjax.distance, radius, interval))


def ball(xs, truth, sigma):
    """How often the radius reaches the population, and its mean over the true 95% quantile."""
    radii = over_trials(partial(traced_radius, sigma=sigma), xs)
    needed = over_trials(lambda _, x: distance(x, truth, sigma), xs)
    return reach(radii, needed, (0.85, 1.15) if narrow(xs) else (0, np.inf))


def reach(radii, needed, limits=(0, np.inf)):
    return share(needed <= radii, 0.93), ratio(radii.mean() / np.quantile(needed, 0.95), *limits)


def covers(call, xs, ys, law, sigma, stretch, shift):
    """How often the interval holds the truth, and its mean width over that of the estimate's own law."""
    line = padded(population(law, 1), 1024)
    truth = swdjax.distance(line, Measure(moved(line.points, stretch, shift), line.weights), sigma)
    estimates, lows, highs = over_trials(partial(call, sigma=sigma), xs, moved(ys, stretch, shift))
    width = (highs - lows).mean() / np.ptp(np.quantile(estimates, [0.025, 0.975]))
    return share((lows <= truth + 1e-6) & (truth <= highs), 0.93), width


def intervals(call, xs, ys, law, sigma):
    """The coverage at P = Q, near it and far from it, and the width there. Few trials go to the near case."""
    at = partial(covers, call, xs, ys, law, sigma)
    near = at(1 + 2 / ys.shape[1] ** 0.5, 0)[0]
    if len(xs) < 100:
        return "", near, "", ""
    far, width = at(1.5, 3)
    return at(1, 0)[0], near, far, ratio(width, 0, 1.5 if narrow(ys) else np.inf)


def samples(seed, d, law, n, m, factor, trials):
    """Data sets, and `factor` times the σ that is chosen for one more of them."""
    rng = np.random.default_rng(seed)
    sigma = factor * float(swdjax.choose_sigma(draw(rng, law, n + m, d)))
    return draw(rng, law, trials, n, d), draw(rng, law, trials, m, d), sigma


def low_cell(seed, d, law, n, m, factor, trials):
    xs, ys, sigma = samples(seed, d, law, n, m, factor, trials)
    truth = padded(population(law, d), 1024 if d == 1 else 6561)
    # Goodness of fit is to a discrete stand-in for the law, which keeps each of its solves small.
    rng = np.random.default_rng([seed, 1])
    atoms = draw(rng, law, 256, d)
    fit = over_trials(
        partial(one_sample, reference=Measure(atoms), sigma=sigma), rng.choice(atoms, (trials, m))
    )
    test = over_trials(partial(two_sample, sigma=sigma, count=199), xs, ys)
    figures = (
        level(test, law),
        level(fit, law),
        *ball(ys, truth, sigma),
        *intervals(traced_interval, xs, ys, law, sigma),
    )
    row(law, f"{n}, {m}", f"{sigma:.2f}", *figures)


def low(d, cells, trials):
    yield partial(header, "law", "rows", "σ", "two-sample", "fit", *COVERAGE)
    for seed, cell in enumerate(cells):
        yield partial(low_cell, seed, d, *cell, trials)


def high_test(seed, d, law, n, m, factor):
    xs, ys, sigma = samples(seed, d, law, n, m, factor, 400)
    pvalues = over_trials(partial(two_sample, sigma=sigma, count=99), xs, ys)
    row(d, law, f"{n}, {m}", f"{sigma:.2f}", level(pvalues, law))


def high_coverage(d, sigma, trials):
    """Of normal data. 1,000 draws stand for the population, which can only overstate the distance to it."""
    xs, ys, _ = samples(d, d, "normal", 100, 100, 1, trials)
    radii = over_trials(partial(radius, sigma=sigma, count=99), xs)
    many = draw(np.random.default_rng(0), "normal", 1000, d)
    needed = np.array(
        [
            swdjax.distance(x, many, sigma) if sigma else ot.emd2([], [], ot.dist(x, many, "euclidean"))
            for x in xs
        ]
    )
    row(d, sigma, trials, *reach(radii, needed), *intervals(interval, xs, ys, "normal", sigma))


def high():
    yield partial(header, "d", "law", "rows", "σ", "two-sample")
    for seed, cell in enumerate(HIGH):
        yield partial(high_test, seed, *cell)
    yield partial(header, "d", "σ", "trials", *COVERAGE)
    for cell in [(5, 0.0, 200), (10, 0.0, 200), (5, 0.5, 10), (10, 0.6, 10)]:
        yield partial(high_coverage, *cell)


if __name__ == "__main__":
    line = [
        (law, *sizes, factor)
        for sizes in [(50, 50), (500, 500), (500, 20)]
        for law in LAWS
        for factor in (1, SMALL)
    ]
    jobs = {"line": low(1, line, 1000), "plane": low(2, PLANE, 400), "high": high()}[sys.argv[1]]
    print(machine())
    for number, job in enumerate(jobs):
        if str(number) in sys.argv[2:] or not sys.argv[2:]:
            job()
