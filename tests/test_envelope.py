import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from oracles import normal, on_line

from swdjax import Measure, distance
from swdjax.solvers import Flow


def accurate(x, y, sigma):
    d = x.points.shape[1]
    if d == 1:
        return on_line(x, y, sigma)
    return float(distance(x, y, sigma, solver=Flow((64, 64) if d == 2 else (28, 28, 28), 300, 0)))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_gradient_in_everything_matches_finite_differences(d):
    rng = np.random.default_rng(d)
    x = Measure(normal(0, 4, d), rng.uniform(0.5, 1.5, 4), rng.uniform(0.2, 0.6, 4))
    y = Measure(normal(1, 5, d))
    gradient = ravel_pytree(jax.grad(distance, (0, 2))(x, y, 0.7))[0]

    with jax.enable_x64(True):
        start, unravel = ravel_pytree((x, 0.7))

        def at(flat):
            x, sigma = jax.tree.map(np.asarray, unravel(flat))
            return accurate(x, y, sigma)

        expected = np.array([(at(start + h) - at(start - h)) / 0.01 for h in 0.005 * np.eye(len(start))])
    assert np.linalg.norm(gradient - expected) <= 0.01 * np.linalg.norm(expected)


@pytest.mark.nans
@pytest.mark.parametrize("d", [1, 2])
def test_rows_of_weight_zero_change_nothing_wherever_they_lie(d):
    x, y = normal(0, 20, d), normal(1, 20, d)
    padding = np.array([1e30, np.nan, -np.inf, 0])[:, None] * np.ones(d)
    padded = Measure(np.vstack([padding, x]), np.repeat([0.0, 1], [4, 20]))
    value, gradient = jax.value_and_grad(distance)(padded, y, 0.7)
    assert value == pytest.approx(float(distance(x, y, 0.7)), rel=1e-4)
    assert np.isfinite(ravel_pytree(gradient)[0]).all()
    np.testing.assert_allclose(gradient.points[4:], jax.grad(distance)(x, y, 0.7), atol=1e-4)


def test_the_gradient_is_finite_with_no_smoothing():
    gradient = jax.grad(distance, (0, 2))(jnp.array([0.0, 1, 5]), jnp.array([2.0, 3, 4]), 0.0)
    np.testing.assert_allclose(ravel_pytree(gradient)[0], [-1 / 3, -1 / 3, 1 / 3, 0], atol=1e-5)


def test_a_second_derivative_is_refused():
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.hessian(distance)(jnp.arange(2.0), [0.5], 1.0)
