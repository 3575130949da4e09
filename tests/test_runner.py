import jax
import numpy as np
import pytest
from oracles import normal

from swdjax import bootstrap

KEY = jax.random.key(0)


def test_a_progress_bar_changes_nothing_and_is_ignored_in_a_trace(capsys):
    x = normal(0, 40)
    expected = bootstrap(KEY, x, 0.7).distribution
    assert not capsys.readouterr().err
    np.testing.assert_allclose(bootstrap(KEY, x, 0.7, progress=True).distribution, expected, rtol=1e-5)
    assert "100%" in capsys.readouterr().err
    jax.jit(lambda: bootstrap(KEY, x, 0.7, progress=True))()
    assert not capsys.readouterr().err


def test_a_mesh_must_be_one():
    with pytest.raises(TypeError, match="mesh must be"):
        bootstrap(KEY, [0, 1], 1, mesh=jax.devices())
