"""Each solver above three dimensions, against problems with known answers."""

import jax
import numpy as np
import pytest
from contract import PROBLEMS, SIGMA, assert_honest, assert_right
from oracles import far_clusters, normal, times, two_gaussians

from swdjax import Measure, distance, solve
from swdjax.solvers import Cascade, Critic, Flow, KernelCritic, MaxMin, PlugIn, Sinkhorn, WganGp

# These suit some problems only, and on the others must say so.
PARTIAL = [Sinkhorn(256), MaxMin(), Critic(), KernelCritic(), PlugIn(256), WganGp(32, 100)]


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize(("solver", "d"), [(Flow(), 4), (Cascade(), 7)], ids=str)
def test_a_solver_is_right_to_two_percent(solver, d, problem):
    assert_right(solver, d, 0.02, problem)


@pytest.mark.parametrize("solver", PARTIAL, ids=str)
def test_a_solver_by_name_is_honest_on_every_problem(solver):
    for name, problem in PROBLEMS.items():
        x, y, truth = problem(7)
        solution = solve(x, y, SIGMA, solver=solver)
        assert_honest(solution, truth)
        assert not solution.converged or solution.value == pytest.approx(truth, rel=0.05)
        assert name != "far" or solution.value == pytest.approx(10, rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_one_iteration_of_sinkhorn_does_not_pass_for_converged(seed):
    x, y, truth = far_clusters(seed, 7, SIGMA)
    solution = solve(x, y, SIGMA, solver=Sinkhorn(256, iterations=1))
    assert_honest(solution, truth)
    assert not solution.converged


@pytest.mark.parametrize("seed", range(4))
def test_the_upper_bound_holds_when_a_heavy_wide_atom_gets_one_draw(seed):
    """Two Gaussians hold half of the mass. The rest lies far away, and moves by 0.001."""
    rest = 30 + np.random.default_rng(0).normal(size=(255, 7))
    weights = np.r_[255, np.ones(255)]
    x, y = (
        Measure(np.vstack([np.zeros(7), rest + move]), weights, np.r_[scale, np.zeros(255)])
        for scale, move in [(1, 0), (0, 0.001 * np.eye(7)[0])]
    )
    solution = solve(x, y, 0.1, solver=MaxMin(steps=10), key=jax.random.key(seed))
    assert solution.lower <= two_gaussians(7, 1, 0, 0.1)[2] / 2 + 0.0005 <= solution.upper


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("solver", [Sinkhorn(), MaxMin(), Critic(), KernelCritic()], ids=str)
def test_each_solver_points_the_way_of_the_grid(solver):
    x, y = normal(0, 32, 3), 1.2 * normal(1, 32, 3)
    assert cosine(jax.grad(distance)(x, y, 0.6, solver=solver), jax.grad(distance)(x, y, 0.6)) >= 0.95


def test_the_gradient_of_a_product_is_that_of_its_factor():
    u, v, rest = normal(0, 6), 1.6 * normal(1, 6), normal(2, 12, 9)
    expected = times(np.asarray(jax.grad(distance)(u, v, 0.7)), 0 * rest)
    assert cosine(jax.grad(distance)(times(u, rest), times(v, rest), 0.7), expected) >= 0.95
