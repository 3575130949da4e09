"""Inference through `Sketch` and its accurate solves, and under traces that hold many solvers."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest
from oracles import (
    normal,
    plain_w1,
    resampled_w1,
    resamples,
)
from pytest import approx

from swdjax import (
    Measure,
    bootstrap,
    confidence_interval,
    two_sample_test,
)
from swdjax.solvers import Sketch

KEY = jax.random.key(0)
two_sample = partial(two_sample_test, n_resamples=99)


def test_far_above_the_spread_a_replicate_is_the_shift_of_the_mean():
    x = normal(0, 40, 8) * np.arange(1, 9)
    shifts = np.linalg.norm((resamples(40, 4000) - 1 / 40) @ x, axis=1) * np.sqrt(40)
    result = bootstrap(KEY, x, 1e5, n_resamples=399)
    assert result.distribution.mean() == approx(shifts.mean(), rel=0.05)
    assert result.quantile(0.95) == approx(np.quantile(shifts, 0.95), rel=0.08)


def test_without_smoothing_a_replicate_is_plain_w1():
    x = normal(0, 40, 8)
    exact = np.sqrt(40) * resampled_w1(x, resamples(40, 1000))
    result = bootstrap(KEY, x, 0, n_resamples=399)
    assert result.distribution.mean() == approx(exact.mean(), rel=0.03)
    assert result.quantile(0.95) == approx(np.quantile(exact, 0.95), rel=0.03)
    assert result.converged


def test_the_radius_reaches_the_population_where_the_quantile_does_not():
    x = normal(0, 40, 8)
    result = bootstrap(KEY, x, 0, n_resamples=399)
    assert result.quantile(0.95) / np.sqrt(40) < plain_w1(x, normal(1, 2000, 8)) < result.radius(0.95)


@pytest.mark.parametrize("d", [1, 2])
def test_vmap_over_data_sets_agrees_with_eager_calls(d):
    xs = normal(0, 3, 40, d)
    xs[2, 0] = np.nan
    batch = jax.vmap(bootstrap, (None, 0, None))(KEY, xs, 0.7)
    quantiles = batch.quantile(0.95)
    assert quantiles[:2] == approx(
        np.array([bootstrap(KEY, x, 0.7).quantile(0.95) for x in xs[:2]]), rel=2e-3
    )
    assert np.isnan(quantiles[2])
    assert batch.converged.tolist() == [True, True, False]


def test_data_beyond_all_sketched_replicates_get_an_accurate_statistic():
    x, y = normal(0, 30, 10), 1 + 2 * normal(1, 30, 10)
    result = two_sample(KEY, x, y, 0)
    assert result.pvalue == approx(0.01)
    assert result.statistic == approx(plain_w1(x, y), rel=0.006)


@pytest.mark.parametrize("d", [1, 2, 10])
def test_splits_that_all_tie_give_a_p_value_of_one(d):
    rows = np.outer([0, 0, 0, 0, 0, 0, 0, 5], np.ones(d))
    # Named, the sketch must find the ties in all the dimensions, and not on the line that the rows span.
    for solver in [None, Sketch()][:d]:
        assert two_sample(KEY, rows[:4], rows[4:], 0.5, solver=solver).pvalue == 1
        assert two_sample(KEY, rows[:4] + 2, rows[:3] + 2, 0.5, solver=solver).pvalue == 1


@pytest.mark.parametrize("d", [2, 10])
def test_a_split_has_one_value_as_the_data_and_as_a_replicate(d):
    rows = normal(0, 8, d)
    # Without the statistic, a trace leaves out the accurate solves.
    pvalue = jax.jit(lambda x, y: two_sample_test(KEY, x, y, 0.7, n_resamples=399).pvalue)
    splits = [np.isin(range(8), chosen) for chosen in itertools.combinations(range(8), 4)]
    if d == 2:
        results = [two_sample_test(KEY, rows[s], rows[~s], 0.7, n_resamples=399) for s in splits]
        for result in results:
            np.testing.assert_array_equal(result.null_distribution, results[0].null_distribution)
            assert np.abs(result.null_distribution / result.statistic - 1).min() < 1e-5
    else:
        pvalues = np.array([pvalue(rows[s], rows[~s]) for s in splits])
        # A split ties with its mirror image. Each pair then counts its own replicates, and no other does.
        np.testing.assert_array_equal(pvalues, pvalues[::-1])
        assert len(np.unique(pvalues)) == 35
        assert pvalues.max() == 1
        assert pvalues.min() > 1.5 / 400


def test_padding_chunks_and_a_trace_do_not_change_a_sketched_test():
    x, y = normal(0, 30, 10), 0.2 + normal(1, 30, 10)
    padded = Measure(np.vstack([np.full((9, 10), np.nan), x]), np.repeat([0, 1], [9, 30]))
    found = jax.jit(partial(two_sample, solver=Sketch(), batch_size=7))(KEY, padded, y, 0)
    expected = two_sample(KEY, x, y, 0)
    assert found.pvalue == approx(expected.pvalue)
    np.testing.assert_allclose(found.null_distribution, expected.null_distribution, rtol=2e-3)


def test_the_lower_end_escapes_the_bias_of_high_dimension():
    x, y = normal(0, 2, 30, 10)
    equal, apart = confidence_interval(KEY, x, y, 0), confidence_interval(KEY, x, y + 3 * np.eye(10)[0], 0)
    assert equal.estimate > 2
    assert equal.low == 0
    assert 0 < apart.low < 3 < apart.estimate < apart.high


@pytest.mark.parametrize("sigma", [0, 0.01])
def test_resampling_falls_back_where_no_grid_resolves_sigma(sigma):
    x, y = normal(0, 30, 2), 2 + normal(1, 30, 2)
    result = two_sample(KEY, x, y, sigma)
    assert result.pvalue == approx(0.01)
    assert result.statistic == approx(plain_w1(x, y), rel=0.01)
