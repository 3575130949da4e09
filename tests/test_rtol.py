import math

import jax
import numpy as np
import pytest
from oracles import normal, product

from swdjax import bootstrap, choose_solver, confidence_interval, distance, solve, two_sample_test
from swdjax.solvers import Cascade, Flow, KernelCritic

KEY = jax.random.key(0)
X, Y = normal(0, 2, 30, 2)


@pytest.mark.parametrize("rtol", [0.2, 0.002])
def test_grid_solution_meets_rtol(rtol):
    x, y, expected = product(0, 2, 0.7)
    solution = solve(x, y, 0.7, rtol=rtol)
    assert solution.converged
    assert solution.error <= rtol * solution.value
    assert solution.value == pytest.approx(expected, rel=rtol)


def test_unreachable_rtol_is_not_converged():
    assert solve(X, Y, 0.7, solver=Flow((24, 24)), rtol=0.1).converged
    assert not solve(X, Y, 0.7, solver=Flow((24, 24)), rtol=1e-4).converged


def test_zero_distance_is_converged_at_any_rtol():
    assert solve(X[:, 0], X[::-1, 0], 0.7, rtol=1e-6).converged


def test_smaller_rtol_selects_a_finer_grid():
    x, y = normal(0, 2, 30, 3)
    solvers = [choose_solver(x, y, 0.3, rtol=rtol) for rtol in (0.2, 0.01, 0.002)]
    assert (np.diff([math.prod(solver.shape) for solver in solvers]) > 0).all()
    assert (np.diff([solver.tolerance for solver in solvers]) < 0).all()


def test_rtol_reaches_the_default_without_a_grid():
    assert choose_solver(*normal(0, 2, 30, 8), 1.0, rtol=0.05) == Cascade(cones=False, rtol=0.05)


@pytest.mark.parametrize("rtol", [0, -0.1, 1, np.nan, "0.1", True])
@pytest.mark.parametrize(
    "call",
    [
        lambda rtol: distance(X, Y, 1.0, rtol=rtol),
        lambda rtol: bootstrap(KEY, X, 1.0, rtol=rtol),
        lambda rtol: two_sample_test(KEY, X, Y, 1.0, rtol=rtol),
        lambda rtol: confidence_interval(KEY, X, Y, 1.0, rtol=rtol),
        lambda rtol: KernelCritic(rtol=rtol),
    ],
)
def test_invalid_rtol_is_rejected(call, rtol):
    with pytest.raises(ValueError, match="rtol must be None or a number between 0 and 1"):
        call(rtol)


def test_progress_names_the_running_stage(capsys):
    solve(X[:, 0], Y[:, 0], 0.7)
    assert not capsys.readouterr().err
    solve(X[:, 0], Y[:, 0], 0.7, progress=True)
    assert "Cdf" in capsys.readouterr().err
