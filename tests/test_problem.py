"""Data as users hold them."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import normal, on_line
from pytest import approx

from swdjax import Measure, distance, solve
from swdjax.solvers import Flow

X, Y = normal(0, 30, 2), normal(1, 20, 2)
traced_solve = jax.jit(solve, static_argnames="solver")


def test_unsigned_integers_do_not_wrap():
    assert distance(np.array([3], np.uint8), np.array([250], np.uint8), 1) == approx(247, rel=1e-6)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1e6, 0), (1, 1.7e9)])
def test_units_and_offset_do_not_matter(d, unit, offset):
    x, y = X[:, :d], Y[:, :d]
    value = distance(unit * x + offset, unit * y + offset, unit * 0.7)
    assert value / unit == approx(float(distance(x, y, 0.7)), rel=1e-4)


@pytest.mark.nans
@pytest.mark.float32
@pytest.mark.parametrize(("d", "solver"), [(1, None), (2, Flow((12, 12)))])
def test_timestamps_that_jit_has_rounded_give_nan(d, solver):
    solution = traced_solve(X[:, :d] + 1.7e9, Y[:, :d] + 1.7e9, 0.7, solver=solver)
    assert np.isnan(solution.value)
    assert not solution.converged


@pytest.mark.float32
def test_timestamps_already_rounded_are_refused():
    with pytest.raises(ValueError, match="rounded away"):
        distance(jnp.asarray(X + 1.7e9), jnp.asarray(Y + 1.7e9), 0.7)


@pytest.mark.parametrize("form", [list, jnp.asarray, pd.Series, pd.DataFrame, lambda x: x[:, None], Measure])
def test_every_container_gives_the_same_value(form):
    assert distance(form(X[:, 0]), Y[:, 0], 0.7) == approx(on_line(X[:, 0], Y[:, 0], 0.7), rel=1e-4)


@pytest.mark.parametrize(("n", "m"), [(500, 20), (1, 20), (1, 1)])
def test_sizes_may_differ(n, m):
    x, y = normal(0, n), normal(1, m)
    assert distance(x, y, 0.7) == approx(on_line(x, y, 0.7), rel=1e-4)


def test_data_frames_are_matched_by_column_name():
    x, y = (pd.DataFrame(rows, columns=["a", "b"]) for rows in (X, Y))
    solution = solve(x, y[["b", "a"]], 0.7)
    assert solution.value == approx(float(distance(X, Y, 0.7)), rel=1e-5)
    np.testing.assert_allclose(solution.potential(x[["b", "a"]]), solution.potential(X), atol=1e-6)


@pytest.mark.parametrize(
    ("x", "y", "sigma", "message"),
    [
        (X, Y[:, 0], 1, "y has dimension 1, but x has dimension 2"),
        (X[:0], Y, 1, "x has no rows"),
        (X[None], Y, 1, r"x must have shape \(n, d\)"),
        ([[0, 1], [2]], Y, 1, "x has rows of different lengths"),
        ([0], [np.nan], 1, "y holds NaN"),
        (pd.Series([1, None], dtype="Int64"), [0], 1, "x holds (NaN|missing)"),
        (np.ma.array([1, 2], mask=[0, 1]), [0], 1, "x holds NaN"),
        ([1j], [0], 1, "x must hold real numbers"),
        (
            pd.DataFrame({"a": [1], "b": ["2"]}),
            Y,
            1,
            "column 'b' of x must hold real numbers, but holds text",
        ),
        (pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]}), 1, r"y has columns \['b'\]"),
        (X, Y, -1, "sigma must not be negative"),
        (X, Y, np.nan, "sigma must not be NaN"),
        (X, Y, [1, 2], "sigma must be one number"),
        (Measure([0, 1], [2, -1]), [0], 1, "weights of x must not be negative"),
        (Measure([0, 1], [0, 0]), [0], 1, "x has no mass"),
        (Measure([0, 1], [1, 1, 1]), [0], 1, r"weights of x must have shape \(2,\)"),
        ([0], Measure([0], scales=-1), 1, "scales of y must not be negative"),
    ],
)
def test_bad_input_is_named(x, y, sigma, message):
    with pytest.raises(ValueError, match=message):
        distance(x, y, sigma)


@pytest.mark.nans
@pytest.mark.parametrize(
    ("point", "weight", "sigma"), [(np.nan, 1, 1), (np.inf, 1, 1), (0, -1, 1), (0, 0, 1), (0, 1, -1)]
)
def test_bad_values_under_jit_give_nan(point, weight, sigma):
    x = Measure(np.array([point], float), np.array([weight], float))
    solution = traced_solve(x, np.ones(3), float(sigma))
    assert np.isnan([solution.value, solution.error, solution.lower, solution.upper]).all()
    assert not solution.converged


def test_millisecond_timestamps_keep_their_digits():
    x, y = (sample[:, 0] + 1.7e12 for sample in (X, Y))
    assert distance(x, y, 0.7) == approx(on_line(x - 1.7e12, y - 1.7e12, 0.7), rel=1e-5)


@pytest.mark.parametrize("d", [1, 2])
def test_an_outlier_that_both_samples_hold_cancels(d):
    x, y = X[:19, :d], Y[:19, :d]
    value = distance(np.vstack([x, [1e9] * d]), np.vstack([[1e9] * d, y]), 0.7)
    assert value == approx(0.95 * float(distance(x, y, 0.7)), rel=1e-3)


@pytest.mark.nans
@pytest.mark.float32
def test_clusters_too_far_apart_for_float32_are_refused():
    with pytest.raises(ValueError, match="rounding swamps the distance"):
        distance([0, 1, 1e8 + 5], [0.5, 2, 1e8 + 20], 0.3)


def test_a_missing_value_is_located():
    with pytest.raises(ValueError, match="row 1, column 'b'"):
        distance(pd.DataFrame({"a": [0, 1], "b": [0, None]}), Y, 1)
