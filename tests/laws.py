"""What holds of any true distance S, and so of ours within its reported error."""

from typing import NamedTuple

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from oracles import plain_w1, rotated

from swdjax import solve

SEEDED = settings(derandomize=True, database=None, deadline=None)
KINDS = {
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(z / 2),
    "tied": np.round,
    "split": lambda z: z + 3 * (z > 0),
}


class Case(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    sigma: float
    seed: int


@st.composite
def cases(draw, d, least_rows, least_sigma):
    seed = draw(st.integers(0, 2**16))
    rng = np.random.default_rng(seed)
    kinds, sizes = st.sampled_from(list(KINDS)), st.integers(least_rows, 30)
    samples = [KINDS[draw(kinds)](rng.normal(size=(draw(sizes), d))) for _ in "xyz"]
    samples = [np.round(sample * 2**30) / 2**30 for sample in samples]  # so that a shift adds exactly
    return Case(*samples, draw(st.floats(least_sigma, 5)), seed)


def assert_agree(first, second, unit=1):
    assert abs(first.value - second.value / unit) <= first.error + second.error / unit


def symmetry(x, y, z, sigma, seed):
    assert_agree(solve(x, y, sigma), solve(y, x, sigma))


def triangle_inequality(x, y, z, sigma, seed):
    direct, first, second = (solve(a, b, sigma) for a, b in [(x, y), (x, z), (z, y)])
    assert direct.value - direct.error <= first.value + first.error + second.value + second.error


def shifts(x, y, z, sigma, seed):
    assert_agree(solve(x, y, sigma), solve(x + 1e3 * z[0], y + 1e3 * z[0], sigma))
    moved = solve(x, x + z[0], sigma)
    assert abs(moved.value - np.linalg.norm(z[0])) <= moved.error


def rotations(x, y, z, sigma, seed):
    assert_agree(solve(x, y, sigma), solve(*rotated(seed, x, y), sigma))


def units(x, y, z, sigma, seed):
    unit = 10 ** np.random.default_rng(seed).uniform(-9, 9)
    assert_agree(solve(x, y, sigma), solve(unit * x, unit * y, unit * sigma), unit)


def row_order(x, y, z, sigma, seed):
    rng = np.random.default_rng(seed)
    assert_agree(solve(x, y, sigma), solve(rng.permutation(x), rng.permutation(y), sigma))


def fall_with_sigma(x, y, z, sigma, seed):
    sharper, smoother = solve(x, y, sigma), solve(x, y, sigma * (1.01 + seed % 3))
    assert smoother.value - smoother.error <= sharper.value + sharper.error


def bounds(x, y, z, sigma, seed):
    """Its own, and those that need no solver: the shift of the mean, and W1 without smoothing."""
    found = solve(x, y, sigma)
    assert found.lower <= found.value <= found.upper
    assert np.linalg.norm(x.mean(0) - y.mean(0)) <= min(found.value + found.error, found.upper)
    assert plain_w1(x, y) >= max(found.value - found.error, found.lower)


LAWS = [symmetry, triangle_inequality, shifts, rotations, units, row_order, fall_with_sigma, bounds]
