import jax
import numpy as np
import pandas as pd
import pytest
from oracles import normal
from pytest import approx
from scipy import stats

from swdjax import choose_sigma, standardize


def test_columns_get_their_pooled_median_and_quartiles():
    rows = normal(0, 1001, 3) * [1, 1e4, 1e-4] + [0, 1.7e9, 5]
    rows[0] = 1e12
    x, y, transform = standardize(rows[:900], rows[900:])
    expected = (rows - np.median(rows, 0)) / stats.iqr(rows, 0, scale="normal")
    np.testing.assert_allclose(np.vstack([x, y]), expected, rtol=1e-3, atol=1e-9)
    np.testing.assert_allclose(transform.inverse(y), rows[900:])


def test_constant_and_mostly_tied_columns_are_safe():
    x, y, _ = standardize(np.column_stack([np.full(20, 0.1), 1e6 * (np.arange(20) < 2)]))
    assert y is None
    assert (x[:, 0] == 0).all()
    assert 1 < x[:, 1].max() < 10


def test_standardize_matches_columns_by_name():
    frame = pd.DataFrame(normal(0, 20, 2) * [1, 100], columns=["a", "b"])
    x, y, transform = standardize(frame, frame[["b", "a"]])
    np.testing.assert_array_equal(x, y)
    np.testing.assert_array_equal(x, transform(frame[["b", "a"]]))


def test_standardize_works_under_jit():
    x = normal(0, 21, 2)
    np.testing.assert_allclose(jax.jit(standardize)(x)[0], standardize(x)[0], atol=1e-5)


@pytest.mark.parametrize("d", [1, 3, 20])
def test_sigma_follows_the_units_and_ignores_labels_order_and_repeats(d):
    rows = normal(0, 30, d)
    sigma = float(choose_sigma(rows))
    assert choose_sigma(rows[:7], rows[7:][::-1]) == approx(sigma, rel=1e-3)
    assert choose_sigma(rows, rows) == approx(sigma, rel=1e-3)
    assert choose_sigma(1e-6 * rows + 1) == approx(1e-6 * sigma, rel=1e-3)


def test_sigma_shrinks_as_points_crowd():
    assert choose_sigma(normal(0, 2000, 2)) < 0.6 * choose_sigma(normal(0, 50, 2))


def test_sigma_is_positive_for_equal_points():
    assert choose_sigma(np.ones((5, 3)), np.ones((4, 3))) > 0


def test_a_float32_copy_of_a_point_counts_as_a_tie():
    x = np.arange(30) % 5 / 10
    assert choose_sigma(x, x.astype("float32")) == approx(float(choose_sigma(x)), rel=1e-3)
