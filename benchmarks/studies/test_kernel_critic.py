"""Overlapping samples in high dimension, where the witness has detail around every atom."""

import jax
import numpy as np
import pytest
from oracles import normal, two_gaussians
from pytest import approx

from swdjax import Measure, distance, solve
from swdjax.solvers import Flow, KernelCritic

X, Y = normal(0, 2, 500, 20)
SIGMA = 2.2  # about that of choose_sigma


@pytest.fixture(scope="module")
def solution():
    return solve(X, Y, SIGMA)


def test_value_is_close_to_the_flux_bound_on_sampling_noise(solution):
    # A witness without kernel features reaches 0.80 of the bound here.
    assert 0.87 * solution.upper <= solution.value <= solution.upper
    assert solution.converged
    assert solution.error <= 0.06 * solution.value


@pytest.mark.parametrize("kind", ["plain", "weighted", "unequal scales"])
def test_generic_samples_match_a_dense_grid(kind):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-1.7, 1.7, (2, 500, 4))
    weights = rng.exponential(size=500) if kind == "weighted" else None
    x = Measure(x, weights, rng.uniform(0, 0.6, 500) if kind == "unequal scales" else None)
    expected = float(distance(x, y, 0.9, solver=Flow((28,) * 4, tolerance=0.003)))
    actual = solve(x, y, 0.9, solver=KernelCritic())
    assert actual.value == approx(expected, rel=0.03)
    assert abs(actual.value - expected) <= actual.error
    assert expected <= actual.upper


def test_potential_attains_the_value(solution):
    difference = solution.potential(X).mean() - solution.potential(Y).mean()
    assert difference == approx(float(solution.value), rel=0.04)


@pytest.mark.parametrize("radius", [1, 1.5, 2, 5, 100])
def test_potential_has_a_bounded_slope_away_from_the_samples(solution, radius):
    points, steps = radius * normal(1, 50, 1, 20), 0.05 * np.eye(20)
    forward, backward = (solution.potential((points + s).reshape(-1, 20)) for s in (steps, -steps))
    assert np.linalg.norm(np.reshape(forward - backward, (50, 20)) / 0.1, axis=1).max() <= 1.25


def test_gradient_predicts_the_change_along_itself():
    gradient = np.asarray(jax.grad(distance)(X, Y, SIGMA))
    step = 0.03 * gradient / gradient.std()
    change = distance(X + step, Y, SIGMA) - distance(X - step, Y, SIGMA)
    assert change / 2 == approx(np.vdot(gradient, step), rel=0.15)


def test_larger_rtol_stays_within_its_error(solution, capsys):
    coarse = solve(X, Y, SIGMA, rtol=0.2, progress=True)
    assert coarse.converged
    assert abs(coarse.value - solution.value) <= coarse.error <= 0.2 * coarse.value
    stages = capsys.readouterr().err
    assert "kernel critic" in stages
    assert "max-min" not in stages


def test_far_copies_have_the_distance_of_one_pair(solution):
    centers = 100 * normal(2, 3, 1, 20)
    copies = solve(*((sample + centers).reshape(-1, 20) for sample in (X, Y)), SIGMA)
    assert copies.value == approx(float(solution.value), rel=0.03)
    assert copies.converged


def test_distance_to_the_population_converges(solution):
    # Under the limit law, two samples are √2 times as far apart as one is from its population.
    to_population = solve(X, Measure(np.zeros((1, 20)), scales=1.0), SIGMA)
    assert to_population.converged
    assert to_population.value == approx(float(solution.value) / 2**0.5, rel=0.12)


def test_concentric_gaussians_have_their_closed_form_distance():
    x, y, expected = two_gaussians(8, 1.0, 1.5, 1.0)
    assert distance(x, y, 1.0, solver=KernelCritic()) == approx(expected, rel=0.02)


def test_identical_samples_are_at_distance_zero():
    assert distance(X, X[::-1], SIGMA, solver=KernelCritic()) == approx(0, abs=1e-6)


def test_error_covers_an_outlier():
    x = X.copy()
    x[0, 0] = 100 * SIGMA
    critic, default = solve(x, Y, SIGMA, solver=KernelCritic()), solve(x, Y, SIGMA)
    assert default.value >= default.lower >= 0.95 * 100 * SIGMA / len(x)
    assert critic.value + critic.error >= default.value
