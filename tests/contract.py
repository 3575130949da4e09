"""What every solver promises: a value within its error, true bounds, and no false claim to convergence."""

import numpy as np
import pytest
from oracles import far_clusters, product, two_gaussians

from swdjax import solve

SIGMA = 0.7
PROBLEMS = {
    "product": lambda d: product(0, d, SIGMA),
    "scales": lambda d: two_gaussians(d, 0.5, 1.5, SIGMA),
    "clusters": lambda d: far_clusters(0, d, SIGMA),
    "far": lambda d: (np.zeros((1, d)), 10 * np.eye(d)[:1], 10),
}


def assert_honest(solution, truth):
    slack = 1e-5 * truth  # the oracle's own
    assert abs(solution.value - truth) <= solution.error + slack
    assert solution.lower - slack <= truth <= solution.upper + slack
    assert solution.lower <= solution.value <= solution.upper


def assert_right(solver, d, accuracy, problem):
    x, y, truth = PROBLEMS[problem](d)
    solution = solve(x, y, SIGMA, solver=solver)
    assert_honest(solution, truth)
    assert solution.value == pytest.approx(truth, rel=accuracy)
    assert solution.error <= 4 * accuracy * truth
    assert solution.converged
