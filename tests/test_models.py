import jax
import numpy as np
from pytest import approx

from swdjax.models import Gaussian

KEY = jax.random.key(0)


def test_a_start_sees_every_group_of_interleaved_rows():
    start = Gaussian().init(KEY, np.tile([-5, 5], 4096))
    assert [start["mean"][0], start["root"][0, 0]] == approx([0, 5], abs=0.3)
