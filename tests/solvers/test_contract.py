import numpy as np
import pytest
from contract import PROBLEMS, SIGMA, assert_honest, assert_right
from oracles import far_clusters, normal, on_line, product

from swdjax import Measure, solve
from swdjax.solvers import Cdf, Critic, Flow

# Each solver, a dimension that suits it, and the relative accuracy that it claims there.
SOLVERS = [
    (Cdf(), 1, 1e-4),
    (Flow(), 2, 0.005),
    (Flow(), 3, 0.01),
]
STARVED = [
    (Cdf(knots=6), 1),
    (Flow(iterations=1), 2),
    (Flow(iterations=4), 3),
    (Flow((6, 6)), 2),
]


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize(("solver", "d", "accuracy"), SOLVERS, ids=str)
def test_a_solver_is_right_and_knows_how_right(solver, d, accuracy, problem):
    assert_right(solver, d, accuracy, problem)


def test_the_error_covers_a_kink_along_a_fine_grid():
    for seed in range(60):
        x, y, truth = product(seed, 2, 1.5)
        assert_honest(solve(x, y, 1.5), truth)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("solver", "d"), STARVED, ids=str)
def test_a_starved_solver_says_so_and_its_error_covers_the_miss(solver, d, seed):
    x, y, truth = far_clusters(seed, d, SIGMA)
    solution = solve(x, y, SIGMA, solver=solver)
    assert_honest(solution, truth)
    assert not solution.converged


@pytest.mark.parametrize("seed", range(8))
def test_random_mixtures_on_the_line_match_quadrature(seed):
    rng = np.random.default_rng(seed)
    x, y = (Measure(normal(seed + n, n) ** 3, rng.random(n), rng.random(n) ** 3) for n in (30, 20))
    sigma = 10 ** rng.uniform(-1.5, 1)
    solution, truth = solve(x, y, sigma), on_line(x, y, sigma)
    assert_honest(solution, truth)
    assert solution.value == pytest.approx(truth, rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "size", "message"),
    [(Flow, (500, 500, 500), "125,000,000: lower it"), (Cdf, 10**9, "at most"), (Critic, 10**6, "at most")],
)
def test_a_solver_too_large_to_hold_is_refused_when_it_is_made(kind, size, message):
    with pytest.raises(ValueError, match=message):
        kind(size)


@pytest.mark.parametrize(("solver", "d"), [(Cdf(), 2), (Flow((8, 8)), 3)], ids=str)
def test_a_solver_refuses_a_dimension_that_it_cannot_hold(solver, d):
    with pytest.raises(ValueError, match=f"dimension {d}"):
        solve(normal(0, 9, d), normal(1, 9, d), 1, solver=solver)
