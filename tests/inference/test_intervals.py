from functools import partial

import jax
import numpy as np
import pytest
from oracles import normal
from pytest import approx
from scipy import stats

from swdjax import Measure, concentration_bound, confidence_interval

KEY = jax.random.key(0)
over_data_sets = jax.jit(jax.vmap(partial(confidence_interval, sigma=0.3)))


def test_far_apart_the_upper_end_is_that_of_welch():
    x, y = 20 + normal(0, 30), 2 * normal(1, 15)
    welch = stats.ttest_ind(x, y, equal_var=False).confidence_interval(0.9)
    found = confidence_interval(KEY, x, y, 0.3, confidence_level=0.9)
    assert found.high - found.estimate == approx(np.ptp(welch) / 2, rel=0.02)


@pytest.mark.nans
def test_padding_changes_nothing():
    x, y = 1 + normal(0, 30), normal(1, 15)
    padded = Measure(np.append(np.full(70, np.nan), x), np.repeat([0, 1], [70, 30]))
    found, expected = jax.jit(confidence_interval)(KEY, padded, y, 0.3), confidence_interval(KEY, x, y, 0.3)
    np.testing.assert_allclose([found.low, found.high], [expected.low, expected.high], rtol=1e-3)


def test_one_row_says_nothing():
    found = confidence_interval(KEY, [0.0], [1.0, 2.0], 0.3)
    assert (found.low, found.high) == (0, np.inf)


@pytest.mark.nans
def test_a_nan_gives_no_interval():
    found = over_data_sets(jax.random.split(KEY, 400), np.full((400, 60), np.nan), normal(0, 400, 60))
    assert np.isnan([found.estimate, found.low, found.high]).all()


@pytest.mark.nans
def test_the_concentration_bound_inverts_mcdiarmids_tail():
    n = np.array([10, 1000])
    bound = concentration_bound(n, 3, confidence_level=0.99)
    np.testing.assert_allclose(np.exp(-2 * n * (bound / 3) ** 2), 0.01, rtol=1e-5)
    assert np.isnan(jax.jit(concentration_bound)(0, 1.0))


@pytest.mark.parametrize(
    ("n", "diameter", "level", "name"),
    [(2.5, 1, 0.9, "n"), (9, -1, 0.9, "diameter"), (9, 1, 1, "confidence_level")],
)
def test_bad_input_to_the_bound_is_named(n, diameter, level, name):
    with pytest.raises(ValueError, match=f"^{name} must"):
        concentration_bound(n, diameter, confidence_level=level)
