from functools import partial

import jax
import numpy as np
import pytest
from oracles import normal
from pytest import approx
from scipy import stats

from swdjax import Measure, bootstrap
from swdjax.solvers import Flow

KEY = jax.random.key(0)
DIMENSIONS = pytest.mark.parametrize("d", [1, 2, 3])


@DIMENSIONS
def test_two_distinct_points_give_the_binomial_law(d):
    """Moving a share of the mass between two points costs that share times their distance, at any σ."""
    n, counts = 40, np.arange(41)
    x = np.repeat([np.zeros(d), 2 * np.eye(d)[0]], n // 2, 0)
    replicates = np.asarray(bootstrap(KEY, x, 0.7).distribution)
    moved = replicates * np.sqrt(n) / 2
    np.testing.assert_allclose(moved, moved.round(), rtol=0.005, atol=1e-4)
    assert moved.mean() == approx(stats.binom.pmf(counts, n, 0.5) @ np.abs(counts - n / 2), rel=0.08)


@DIMENSIONS
def test_equal_points_give_zeros(d):
    result = bootstrap(KEY, np.full((9, d), 2.5), 0.7)
    np.testing.assert_allclose(result.distribution, 0, atol=1e-6)
    assert result.converged


@pytest.mark.nans
@pytest.mark.parametrize("d", [1, 2])
def test_a_replicate_depends_on_the_key_and_its_number_alone(d):
    x = normal(0, 40, d)
    padded = Measure(np.vstack([np.full((60, d), np.nan), x]), np.repeat([0, 1], [60, 40]))
    other = bootstrap(KEY, padded, 0.7, n_resamples=20, batch_size=7)
    np.testing.assert_allclose(other.distribution, bootstrap(KEY, x, 0.7).distribution[:20], rtol=1e-3)


def test_the_quantile_inverts_the_distribution_function():
    result, levels = bootstrap(KEY, normal(0, 40), 0.7), [0, 0.05, 0.5, 0.95, 1]
    expected = np.quantile(np.asarray(result.distribution), levels, method="inverted_cdf")
    np.testing.assert_array_equal(result.quantile(levels), expected)
    with pytest.raises(ValueError, match="between 0 and 1"):
        result.quantile(95)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (Measure([0, 1], [1, 2]), {}, "weights of x are unequal"),
        ([0, 1], {"n_resamples": 0}, "n_resamples must be a positive integer"),
        ([0, 1], {"n_resamples": 10**9}, "n_resamples may be at most"),
        ([0, 1], {"batch_size": 2.5}, "batch_size must be a positive integer"),
        (normal(0, 270_000, 6), {}, "at most 262,144"),
        (normal(0, 50, 3), {"n_resamples": 10**6, "batch_size": 10**6}, "a batch of 1,000,000.*lower it to"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        bootstrap(KEY, x, 1, **options)


@pytest.mark.nans
def test_a_named_grid_that_cannot_resolve_sigma_gives_no_number():
    call = partial(bootstrap, n_resamples=2, solver=Flow((12, 12)))
    with pytest.raises(ValueError, match="sigma is too small"):
        call(KEY, normal(0, 40, 2), 0.0)
    assert np.isnan(jax.jit(call)(KEY, normal(0, 40, 2), 0.0).error)


def test_a_radius_that_nothing_supports_is_infinite():
    assert np.isinf(bootstrap(KEY, [1.0], 0.7).radius())
    assert np.isinf(bootstrap(KEY, normal(0, 40), 0.7).radius(0.9999))
    with pytest.raises(ValueError, match="confidence_level must lie between"):
        bootstrap(KEY, normal(0, 40), 0.7).radius(95)


def test_replicates_of_an_rbg_key_do_not_depend_on_batch_size():
    call = partial(bootstrap, jax.random.key(0, impl="rbg"), normal(0, 40), 0.7, n_resamples=20)
    np.testing.assert_allclose(call(batch_size=7).distribution, call(batch_size=20).distribution, rtol=1e-4)
