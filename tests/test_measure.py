import jax
import numpy as np
import pytest
from pytest import approx

from swdjax import Measure, smooth


@pytest.mark.nans
def test_draws_have_the_moments_of_the_mixture():
    draws = smooth(Measure([0, 4, np.nan], [3, 1, 0], [0.6, 0.6, 0]), 0.8).sample(jax.random.key(0), 40_000)
    assert draws.shape == (40_000,)
    assert (draws.mean(), draws.var()) == approx((1, 3 + 1), rel=0.03)
