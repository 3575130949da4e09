"""The default, from no smoothing to much, and in a subspace."""

import jax
import numpy as np
import pytest
from oracles import embedded, normal, on_line, two_gaussians
from pytest import approx

from swdjax import choose_solver, distance
from swdjax.solvers import Cdf, Flow, Span


def test_gaussians_of_two_scales_are_exact_in_high_dimension():
    x, y, truth = two_gaussians(7, 1, 1.05, 1)
    assert distance(x, y, 1) == approx(truth, rel=1e-3)


def test_data_in_a_subspace_are_solved_there():
    x, y = normal(0, 30, 2), normal(1, 20, 2)
    line, plane = embedded(40, x[:, :1], y[:, :1]), embedded(40, x, y)
    assert choose_solver(*line, 0.7) == Span(Cdf(384), 1)
    assert isinstance(choose_solver(*plane, 0.7).solver, Flow)
    assert distance(*line, 0.7) == approx(on_line(x[:, 0], y[:, 0], 0.7), rel=1e-4)
    gradient = jax.grad(distance)(*plane, 0.7)
    np.testing.assert_allclose(
        gradient, embedded(40, np.asarray(jax.grad(distance)(x, y, 0.7)))[0], atol=2e-4
    )


def test_too_many_rows_are_refused_before_any_work():
    rows = jax.ShapeDtypeStruct((200_000, 7), np.float32)
    with pytest.raises(ValueError, match="at most 262,144 rows"):
        jax.eval_shape(distance, rows, rows, 1.0)
