"""Fits that are long, large or in several dimensions."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import normal
from pytest import approx
from toy_models import QUANTILES, START, exact

from swdjax import Measure, bootstrap_fit, distance, fit, init_state, loss
from swdjax.solvers import PlugIn, WganGp

KEY = jax.random.key(0)


def test_any_optax_optimiser_fits_in_two_dimensions():
    data = np.array([1, -2]) + 1.5 * normal(0, 250, 2)
    start = {"mean": np.zeros(2), "log_scale": 0}
    optimizer = optax.sgd(optax.cosine_decay_schedule(0.1, 200), momentum=0.5)
    fitted = fit(KEY, exact, start, data, 0.7, optimizer=optimizer, steps=200)
    assert fitted.params["mean"] == approx(data.mean(0), abs=0.08)
    assert np.exp(fitted.params["log_scale"]) == approx(np.sqrt(data.var(0).mean()), rel=0.03)
    assert fitted.converged


@pytest.mark.parametrize(("mean", "scale"), [(0, 1), (5e4, 1e3), (0, 1e-5)])
def test_a_gaussian_in_six_dimensions_is_recovered_in_any_units(mean, scale):
    data = mean + scale * normal(0, 500, 6)
    fitted = fit(KEY, exact, {"mean": np.zeros(6), "log_scale": np.log(3 * scale)}, data, scale)
    assert fitted.params["mean"] == approx(data.mean(0), abs=0.05 * scale)
    assert np.exp(fitted.params["log_scale"]) == approx(np.sqrt(data.var(0).mean()), rel=0.02)
    assert fitted.converged


def test_a_grid_coarser_than_sigma_does_not_widen_the_fit():
    data = normal(0, 2000, 3)
    fitted = fit(KEY, exact, {"mean": np.zeros(3), "log_scale": 0.5}, data, 0.01, steps=200)
    assert np.exp(fitted.params["log_scale"]) == approx(np.sqrt(data.var(0).mean()), rel=0.015)


def test_a_measure_of_draws_counts_as_a_batch():
    def kernels(key, params):
        return Measure(jnp.exp(params) * jax.random.normal(key, (16,)), scales=0.1)

    assert np.exp(fit(KEY, kernels, 0.5, QUANTILES, 0.2, steps=4000).params) == approx(0.995, rel=0.03)


def test_correlated_parameters_reach_the_same_fit_as_uncorrelated_ones():
    data = np.concatenate([QUANTILES - 3, QUANTILES + 3])

    def regression(key, params):
        return Measure(params[0] + params[1] * jnp.array([29.5, 30.5]), scales=1.0)

    fitted = fit(KEY, regression, np.array([0, 1]), data, 0.5)
    assert fitted.params == approx([-180, 6], rel=0.005)


def test_a_scale_does_not_stick_at_a_bound_of_0():
    def gaussian(key, params):
        return Measure(params["mean"][None], scales=params["scale"])

    data, start = 1000 + 2 * normal(0, 400, 2), {"mean": np.zeros(2), "scale": 0}
    fitted = fit(KEY, gaussian, start, data, 0.5, bounds=({"scale": 0}, None))
    assert fitted.params["scale"] == approx(np.sqrt(data.var(0).mean()), rel=0.03)


def test_data_that_fill_no_whole_number_of_chunks_are_fitted():
    data = 3 + 2 * normal(0, 30000)
    assert fit(KEY, exact, START, data, 0.5).params["mean"] == approx(data.mean(), abs=0.01)


def test_a_schedule_and_minibatches_end_at_the_last_sigma():
    data = 3 + 2 * np.sort(normal(0, 5000))
    fitted = fit(KEY, exact, START, data, optax.linear_schedule(4, 0.2, 600), minibatch=128)
    assert fitted.params["mean"] == approx(data.mean(), abs=0.04)
    assert np.exp(fitted.params["log_scale"]) == approx(data.std(), rel=0.02)
    assert fitted.value == approx(float(distance(exact(KEY, fitted.params), data, 0.2)), rel=1e-3)


def test_vmap_fits_each_data_set_from_its_own_start():
    data, means = np.stack([QUANTILES - 4, 2 * QUANTILES + 9, QUANTILES * np.nan]), np.array([5.0, -5, 0])
    fitted = jax.vmap(lambda x, mean: fit(KEY, exact, START | {"mean": mean}, x, 0.5))(data, means)
    assert fitted.params["mean"] == approx([-4, 9, np.nan], abs=0.01, nan_ok=True)
    assert fitted.converged.tolist() == [True, True, False]
    assert (fitted.value < 0.01).tolist() == [True, True, False]


@pytest.mark.parametrize("solver", [WganGp(32, rate=0.01), PlugIn(32)], ids=repr)
def test_other_solvers_find_a_shift(solver):
    data = 2 + 0.1 * normal(0, 16, 2)
    fitted = fit(KEY, lambda key, mean: mean[None], np.zeros(2), data, 0.5, solver=solver, steps=300)
    assert fitted.params == approx([2, 2], abs=0.25)


@pytest.mark.parametrize("d", [2, 20])
def test_the_gradient_follows_a_sample_that_changes_sides(d):
    x, y, shift = normal(0, 64, d), normal(1, 64, d), np.full(d, 8 / d**0.5)

    @jax.jit
    def pull(state, shift):
        def step(state, key):
            slope, state = jax.grad(lambda t: loss(key, state, x + t[None], y, 1.0), has_aux=True)(shift)
            return state, slope

        state, slopes = jax.lax.scan(step, state, jax.random.split(KEY, 300))
        return state, slopes[-50:].mean(0)

    state = init_state(KEY, x, y, 1.0)
    for sign in (1, -1):
        state, slope = pull(state, sign * shift)
        assert slope @ shift / 8 == pytest.approx(sign, rel=0.15)


def test_a_wrong_family_gets_the_errors_of_the_data_and_not_of_the_model():
    def narrow(key, mean):
        return Measure(mean[None], scales=0.1)

    data = normal(0, 400)
    found = bootstrap_fit(KEY, narrow, 0.0, data, 3.0)
    assert found.standard_error == approx(data.std() / 400**0.5, rel=0.15)
