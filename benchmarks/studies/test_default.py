"""The default solver where it needs no grid, and under traces that hold many solvers."""

import jax
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from laws import LAWS, SEEDED, cases
from oracles import (
    embedded,
    far_clusters,
    normal,
    on_line,
    plain_w1,
    product,
    resampled_w1,
    resamples,
    rotated,
    times,
    two_gaussians,
)
from pytest import approx

from swdjax import Measure, batched_distance, distance, solve


@pytest.mark.parametrize("d", [2, 7])
@pytest.mark.parametrize("sigma", [0, 1e-5])
def test_no_smoothing_is_plain_w1(d, sigma):
    x, y = normal(0, 32, d), normal(1, 24, d)
    solution = solve(x, y, sigma)
    assert solution.value == approx(plain_w1(x, y), rel=0.005)
    assert solution.converged


@pytest.mark.parametrize("sigma", [0.1, 3])
def test_a_product_in_high_dimension_has_the_distance_of_its_factor(sigma):
    x, y, truth = product(1, 7, sigma, n=4, m=8)
    assert distance(x, y, sigma) == approx(truth, rel=0.02)


def test_points_that_move_very_little_give_their_mean_move():
    x, moves = 5 * normal(0, 32, 7), 1e-3 * normal(1, 32, 7)
    assert distance(x, x + moves, 0.3) == approx(np.linalg.norm(moves, axis=1).mean(), rel=0.02)


def test_a_far_outlier_is_moved_like_any_other_mass():
    x, y = normal(0, 32, 2), normal(1, 32, 2)
    x[0, 0] = 999_999
    assert distance(x, y, 0.3) == approx(999_999 / 32, rel=1e-3)


def test_one_trace_serves_subspaces_clusters_and_no_smoothing():
    traced, x, y = jax.jit(distance), normal(0, 32, 7), normal(1, 32, 7)
    assert traced(x, y, 0.0) == approx(plain_w1(x, y), rel=0.005)
    assert traced(*embedded(7, x[:, :1], y[:, :1]), 0.7) == approx(on_line(x[:, 0], y[:, 0], 0.7), rel=0.01)
    x, y, truth = far_clusters(0, 7, 0.7)
    assert traced(x, y, 0.7) == approx(truth, rel=0.02)
    assert np.isnan(traced(x * np.nan, y, 0.7))


@pytest.mark.parametrize(("s", "t"), [(0.1, 0), (0.05, 0.1)])
def test_separate_atoms_that_differ_in_scale_cost_that_difference(s, t):
    x = 2 * normal(0, 32, 7)
    solution = solve(Measure(x, scales=s), Measure(x, scales=t), 0.05)
    assert solution.value == approx(two_gaussians(7, s, t, 0.05)[2], rel=0.02)


def test_large_samples_in_high_dimension_come_near_their_limit_law():
    """The limit's H⁻¹ norm sums Hermite polynomials. It exceeds S, by little when slopes concentrate."""
    n, d, sigma = 5200, 40, 4.0
    degrees = np.arange(1, 30)
    counts = np.cumprod((d + degrees - 1) / degrees)
    norm = np.sqrt(2 / n * (counts / degrees * (1 + sigma**2) ** (1.0 - degrees)).sum())
    x, y = normal(0, 2, n, d)
    solution = solve(x, y, sigma)
    assert 0.85 * norm <= solution.value <= solution.upper <= 1.2 * norm
    assert solution.potential(x).mean() - solution.potential(y).mean() == approx(
        float(solution.value), rel=0.05
    )


@pytest.mark.parametrize("d", [1, 2])
def test_vmap_over_data_and_sigma_agrees_with_a_loop(d):
    xs, y, sigmas = normal(0, 3, 30, d), normal(1, 20, d), np.array([0.15, 0.5, 2])
    batch = jax.vmap(solve, (0, None, 0))(xs, y, sigmas)
    for k in range(3):
        single = solve(xs[k], y, sigmas[k])
        assert abs(batch.value[k] - single.value) <= batch.error[k] + single.error


def test_calibrated_rows_are_right_on_a_product():
    u, weights = normal(0, 8), resamples(8, 12)
    (x,) = rotated(0, times(u, normal(1, 8, 3) / 2))
    found = batched_distance(x, (weights - 1 / 8).repeat(8, 1) / 8, 1.0)
    np.testing.assert_allclose(found, [on_line(Measure(u, w), u, 1.0) for w in weights], rtol=0.08)


def test_rows_that_are_no_more_than_the_anchors_are_solved_accurately():
    x, weights = normal(0, 64, 8), resamples(64, 3)
    np.testing.assert_allclose(batched_distance(x, weights - 1 / 64, 0), resampled_w1(x, weights), rtol=0.006)


@pytest.mark.parametrize("law", LAWS)
@settings(SEEDED, max_examples=2, phases=[Phase.generate])
@given(cases(7, least_rows=12, least_sigma=0))
def test_the_laws_hold_without_a_grid(law, case):
    law(*case)
