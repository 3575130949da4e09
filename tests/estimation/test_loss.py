import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import normal

from swdjax import Measure, distance, init_state, loss
from swdjax.solvers import Cdf

KEY = jax.random.key(0)


def test_small_batches_do_not_pull_on_the_true_spread():
    """At the true scale the mean slope should be 0. That of `distance` to the same batches is not."""
    truth, sigma, keys = Measure([0.0], scales=1.0), 0.3, jax.random.split(KEY, 2000)

    def step(state, key):
        draws = jax.random.normal(key, (32,))
        slope, state = jax.grad(lambda s: loss(key, state, s * draws, truth, sigma), has_aux=True)(1.0)
        return state, (slope, jax.grad(lambda s: distance(s * draws, truth, sigma, solver=Cdf(128)))(1.0))

    state = init_state(KEY, normal(0, 32), truth, sigma)
    slopes, plain_slopes = jax.lax.scan(step, state, keys)[1]
    assert abs(slopes.mean()) < abs(plain_slopes.mean()) / 3


def test_the_loss_of_two_measures_is_their_distance():
    x, y = Measure(normal(0, 20, 2)), Measure(normal(1, 20, 2))
    value, _ = loss(KEY, init_state(KEY, x, y, 0.7), x, y, 0.7)
    assert value == pytest.approx(float(distance(x, y, 0.7)), rel=0.02)


@pytest.mark.nans
def test_a_bad_batch_under_jit_gives_nan_and_leaves_the_state_sound():
    x, y, step = jnp.zeros(8), jnp.ones(8), jax.jit(loss)
    value, state = step(KEY, init_state(KEY, x, y, 0.5), x * jnp.nan, y, 0.5)
    assert np.isnan(value)
    assert step(KEY, state, x, y, 0.5)[0] == pytest.approx(1, rel=1e-4)
