"""Which problem needs which stage of `Cascade`? Each stage's value as a share of the reference.

The reference is exact where it is known, and otherwise the default's value.
"""

import numpy as np
from problems import Problem, gaussians, product
from timing import header, machine, row

import swdjax
from swdjax.solvers import Cascade, Critic, KernelCritic, MaxMin

SOLVERS = {
    "`KernelCritic`": KernelCritic(),
    "`Critic`": Critic(),
    "`MaxMin`": MaxMin(),
    "no cones": Cascade(cones=False),
    "default": None,
}


def generate_problems():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 500, 10))
    yield "normal, σ = 1.45", Problem(x, y, 1.45, None)
    yield "normal, σ = 0.7", Problem(x, y, 0.7, None)
    yield "Student's t₃, σ = 2", Problem(*rng.standard_t(3, (2, 500, 10)), 2.0, None)
    yield "product, σ = 1", product(rng, 20, 25, 10, 1.0)
    yield "product, σ = 0.25", product(rng, 20, 25, 10, 0.25)
    expected = gaussians(10, 0.5, 2.0).truth
    wide, narrow = (swdjax.Measure(20 * x, scales=scale) for scale in (2.0, 1.0))
    yield "far atoms of two scales", Problem(wide, narrow, 0.5, expected)


if __name__ == "__main__":
    print(machine())
    header("problem in d = 10", "reference", *SOLVERS)
    for name, (x, y, sigma, expected) in generate_problems():
        values = [float(swdjax.distance(x, y, sigma, solver=solver)) for solver in SOLVERS.values()]
        shares = (f"{value / (expected or values[-1]):.3f}" for value in values)
        row(name, "exact" if expected else "default", *shares)
