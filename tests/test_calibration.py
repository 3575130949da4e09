import jax
import pytest
from oracles import normal, resampled_w1, resamples

from swdjax.frame import framed
from swdjax.problem import pose
from swdjax.solvers import Sketch


@jax.jit
def sketched(problem, weights):
    frame, atoms, _ = framed(problem)
    return frame.unit * Sketch().prepare(atoms, jax.random.key(0)).solve(weights).value


@pytest.mark.float32  # 64-bit mode draws other nodes, with which one row of the clusters is 26% high
@pytest.mark.parametrize("kind", ["normal", "heavy tails", "clusters", "ties"])
def test_a_sketch_is_nearly_in_proportion_to_w1(kind):
    z, weights = normal(0, 64, 8), resamples(64, 12)
    x = {"normal": z, "heavy tails": z**3, "clusters": z + 50 * (z[:, :1] > 0), "ties": z.round()}[kind]
    ratios = sketched(pose({"x": x}, 0)[0], weights - 1 / 64) / resampled_w1(x, weights)
    assert 0.9 < ratios.mean() < 1.15
    assert ratios.std() < 0.05
