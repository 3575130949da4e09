from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import normal, on_line
from pytest import approx

from swdjax import Measure, choose_solver, goodness_of_fit, standardize, two_sample_test

KEY = jax.random.key(0)
STANDARD = Measure([0.0], scales=1.0)
two_sample = partial(two_sample_test, n_resamples=99)
one_sample = partial(goodness_of_fit, n_resamples=99)


def standard_draws(key, n):
    return jax.random.normal(key, (n,))


def test_a_clear_difference_has_the_least_p_value_and_its_own_distance():
    x, y = normal(0, 30), 3 + normal(1, 25)
    for result, other in [(two_sample(KEY, x, y, 0.5), x), (one_sample(KEY, y, STANDARD, 0.5), STANDARD)]:
        assert result.pvalue == approx(0.01)
        assert result.statistic == approx(on_line(other, y, 0.5), rel=1e-3)
        assert result.null_distribution.shape == (99,)
        assert result.converged


def test_equal_samples_with_ties_give_a_p_value_of_one():
    x = np.random.default_rng(0).integers(2, size=(12, 2))
    assert two_sample(KEY, x, x[::-1], 0.5).pvalue == 1
    # These weights are powers of two, so some splits cancel exactly.
    assert two_sample(KEY, x[:8], x[:8], 0.5).pvalue == 1


def test_standardizing_finds_a_shift_in_a_small_column():
    x, y = normal(0, 100, 2) * [1e4, 1], normal(1, 100, 2) * [1e4, 1] + [0, 1]
    assert two_sample(KEY, x, y, 5e3).pvalue > 0.1
    assert two_sample(KEY, *standardize(x, y)[:2], 0.7).pvalue <= 0.02


@pytest.mark.nans
def test_units_order_and_padding_change_nothing():
    x, y = normal(0, 30, 2), normal(1, 25, 2)
    expected = two_sample(KEY, x, y, 0.7)
    padded = Measure(np.vstack([np.full((70, 2), np.nan), x]), np.repeat([0, 1], [70, 30]))
    frames = pd.DataFrame(x, columns=["a", "b"]), pd.DataFrame(y[:, ::-1], columns=["b", "a"])
    for unit, result in [
        (1, two_sample(KEY, padded, y, 0.7)),
        (
            1,
            jax.jit(partial(two_sample, solver=choose_solver(np.vstack([x, y]), None, 0.7)))(
                KEY, padded, y, 0.7
            ),
        ),
        (1, two_sample(KEY, x[::-1], y, 0.7)),
        (1, two_sample(KEY, *frames, 0.7)),
        (1e6, two_sample(KEY, 1e6 * x + 1e12, 1e6 * y + 1e12, 0.7e6)),
    ]:
        assert result.pvalue == expected.pvalue
        np.testing.assert_allclose(result.null_distribution / unit, expected.null_distribution, rtol=2e-3)


def test_goodness_of_fit_keeps_the_digits_of_timestamps():
    x = normal(0, 25)
    moved = one_sample(KEY, x + 1.7e9, Measure([1.7e9], scales=1.0), 0.5)
    np.testing.assert_allclose(
        moved.null_distribution, one_sample(KEY, x, STANDARD, 0.5).null_distribution, rtol=1e-3
    )


def test_a_p_value_on_a_threshold_equals_it():
    x, y = normal(0, 30), 3 + normal(1, 25)
    call = partial(two_sample_test, n_resamples=19)
    assert float(call(KEY, x, y, 0.5).pvalue) == 0.05
    assert jax.jit(call)(KEY, x, y, 0.5).pvalue == 0.05


@pytest.mark.nans
def test_padding_and_chunks_do_not_change_goodness_of_fit():
    x = normal(0, 25)
    padded = Measure(np.append(np.full(600, np.nan), x), np.repeat([0, 1], [600, 25]))
    found = jax.jit(lambda x: one_sample(KEY, x, standard_draws, 0.5, batch_size=7))(padded)
    expected = one_sample(KEY, x, standard_draws, 0.5)
    np.testing.assert_allclose(found.null_distribution, expected.null_distribution, rtol=1e-3)


def test_64_bit_mode_works():
    x, y = normal(0, 30, 2), 3 + normal(1, 25, 2)
    with jax.enable_x64(True):
        result = two_sample(KEY, x, y, 0.7)
        assert (result.pvalue, result.statistic.dtype) == (0.01, np.float64)
        # With equal sizes the outlier adds the same to every split, and the rest of y lies on its side.
        assert two_sample(KEY, x[:26, 0], np.append(1e7, y[:, 0]), 0.7).pvalue == 0.01


@pytest.mark.nans
def test_a_nan_never_gives_a_p_value():
    x, y = np.append(normal(0, 29), np.nan), normal(1, 25)
    for call in (lambda x: two_sample(KEY, x, y, 0.5), lambda x: one_sample(KEY, x, STANDARD, 0.5)):
        with pytest.raises(ValueError, match="x holds NaN"):
            call(x)
        traced = jax.jit(call)(x)
        assert np.isnan(traced.pvalue)
        assert not traced.converged


@pytest.mark.nans
@pytest.mark.parametrize(
    ("reference", "kind", "message"),
    [
        (np.zeros(5), TypeError, "use two_sample_test"),
        (lambda key, n: jax.random.normal(key, (7,)), ValueError, "must return 2048 rows"),
        (lambda key, n: jax.random.normal(key, (n, 2)), ValueError, "reference has dimension 2"),
        (lambda key, n: jax.numpy.log(jax.random.normal(key, (n,))), ValueError, "reference holds NaN"),
        (lambda key, n: np.random.default_rng().normal(size=n), ValueError, "must draw with jax.random"),
    ],
)
def test_a_bad_reference_is_named(reference, kind, message):
    with pytest.raises(kind, match=message):
        one_sample(KEY, normal(0, 25), reference, 0.5)
