import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import normal, on_line, product
from pytest import approx
from scipy import stats

from swdjax import Measure, batched_distance, choose_solver, distance, smooth, solve
from swdjax.solvers import Cdf, Span

DIMENSIONS = pytest.mark.parametrize("d", [1, 2, 3])


@pytest.mark.parametrize(("sigma", "expected"), [(0.5, 0.60955), (1, 0.36875), (2, 0.19542)])
def test_two_points_against_their_midpoint(sigma, expected):
    assert distance([-1, 1], [0], sigma) == approx(expected, abs=1e-5)


def test_weights_are_normalised():
    assert distance(Measure([4, 0], [1, 3]), [0], 0.5) == approx(1, abs=1e-5)


def test_no_smoothing_is_plain_w1_on_the_line():
    x, y = normal(0, 40).round(1), normal(1, 20).round(1)
    assert distance(x, y, 0) == approx(stats.wasserstein_distance(x, y), rel=1e-5)


def test_smoothing_first_changes_nothing():
    x, y = normal(0, 40), normal(1, 20)
    assert distance(smooth(x, 0.3), smooth(y, 0.3), 0.4) == approx(on_line(x, y, 0.5), rel=1e-4)


@DIMENSIONS
def test_a_sample_is_at_distance_zero_from_its_own_rows(d):
    x = normal(0, 30, d)
    for y in (x, x[::-1]):
        value, gradient = jax.value_and_grad(distance)(x, y, 0.5)
        assert 0 <= value < 1e-6
        assert np.isfinite(gradient).all()


@DIMENSIONS
def test_equal_points_are_at_distance_zero(d):
    solution = solve(np.full((5, d), 3.3), np.full((7, d), 3.3), 0.5)
    assert solution.value == approx(0, abs=1e-7)
    assert solution.converged


@pytest.mark.parametrize("d", [1, 2])
def test_a_trace_compiles_once_and_agrees_with_eager_calls(d):
    chex.clear_trace_counter()
    counted = jax.jit(chex.assert_max_traces(lambda *args: solve(*args), n=1))
    for seed, sigma in enumerate([0.1, 0.5, 3.0]):
        x, y, truth = product(seed, d, sigma)
        solution = counted(x, y, sigma)
        assert abs(solution.value - truth) <= solution.error + 1e-6 <= 0.02 * truth


def test_samples_of_fifty_sizes_share_a_few_compilations():
    traces = []

    class Counted(Cdf):
        def solve(self, *args):
            traces.append(self)
            return super().solve(*args)

    for n, m in np.random.default_rng(0).integers(200, 500, (50, 2)):
        distance(normal(0, n), normal(1, m), 0.5, solver=Span(Counted(64), 1))
    assert 1 <= len(traces) <= 4


def test_the_chosen_solver_gives_the_eager_value_under_jit():
    x, y = normal(0, 30, 2), normal(1, 20, 2)
    solver = choose_solver(x, y, 0.7)
    traced = jax.jit(distance, static_argnames="solver")(x, y, 0.7, solver=solver)
    assert traced == approx(float(distance(x, y, 0.7)), rel=1e-3)


@pytest.mark.parametrize("d", [1, 2])
def test_float64_is_kept_in_64_bit_mode(d):
    x, y, truth = product(0, d, 0.7)
    with jax.enable_x64(True):
        value = distance(x, y, 0.7)
        assert value.dtype == np.float64
        assert value == approx(truth, rel=1e-6 if d == 1 else 2e-3)
        assert distance(x.astype("float32"), y.astype("float32"), 0.7).dtype == np.float32


@DIMENSIONS
def test_the_potential_attains_the_distance_and_is_1_lipschitz_everywhere(d):
    x, y = normal(0, 30, d), 1.5 * normal(1, 20, d) + 0.3
    solution = solve(x, y, 0.8)
    on_x, on_y = solution.potential(x).mean(), solution.potential(y).mean()
    assert on_x - on_y == approx(float(solution.value), rel=0.01)
    assert on_x + on_y == approx(0, abs=1e-5)
    z = normal(2, 600, d) * np.repeat([1, 3, 30], 200)[:, None]
    slopes = jax.grad(lambda z: solution.potential(z).sum())(z)
    assert np.linalg.norm(slopes, axis=1).max() <= 1.02


@DIMENSIONS
def test_resampled_rows_of_a_batch_are_right_to_half_a_percent_on_average(d):
    x, counts = normal(0, 30, d), np.random.default_rng(0).multinomial(30, np.full(30, 1 / 30), 8)
    accurate = np.array([distance(Measure(x, weights), x, 0.8) for weights in counts])
    assert np.abs(batched_distance(x, (counts - 1) / 30, 0.8) / accurate - 1).mean() <= 0.005


@DIMENSIONS
def test_a_batch_is_a_norm(d):
    values = batched_distance(np.outer([0, 2], np.eye(d)[0]), [[1, -1], [-3, 3], [0, 0]], 0.8)
    assert values == approx(np.array([2, 6, 0]), rel=0.005, abs=1e-7)


def test_a_batch_refuses_rows_that_do_not_balance():
    with pytest.raises(ValueError, match="must sum to 0"):
        batched_distance([0, 1], [[1, -0.5]], 1.0)


def test_a_batch_refuses_a_derivative():
    with pytest.raises(NotImplementedError, match="no derivative"):
        jax.grad(lambda x: batched_distance(x, [[1, -1]], 1.0).sum())(jnp.arange(2.0))


def test_a_solution_prints_its_figures():
    assert repr(solve([0], [2], 1)).startswith("Solution(value=2, error=")


def test_vmap_batches_no_decomposition_because_those_can_deadlock():
    xs = normal(0, 2, 32, 10, 2)
    lowered = jax.jit(jax.vmap(distance, (0, 0, None))).lower(*xs, 0.5).as_text()
    assert set(re.findall(r'gesdd.*num_batch_dims = "(\d+)"', lowered)) == {"0"}
