"""Where no exact value is known: the bounds on two samples, from a quarter of the chosen σ to four times it.

sweep.py [--jit] [FILE.npz]

The samples are `x` and `y` of the file, or 500 rows from N(0, I) in d = 10 and 50.
"""

import sys

import jax
import numpy as np
from timing import header, machine, row

import swdjax

SIGMA_FACTORS = (0.25, 0.5, 0.7, 1, 2, 4)

if __name__ == "__main__":
    solve = jax.jit(swdjax.solve) if "--jit" in sys.argv else swdjax.solve
    files = [np.load(argument) for argument in sys.argv[1:] if argument != "--jit"]
    pairs = [(file["x"], file["y"]) for file in files]
    print(machine())
    header("d", "σ", "lower", "value", "upper", "error", "converged")
    for x, y in pairs or [np.random.default_rng(0).normal(size=(2, 500, d)) for d in (10, 50)]:
        for factor in SIGMA_FACTORS:
            sigma = factor * float(swdjax.choose_sigma(x, y))
            solution = solve(x, y, sigma)
            figures = (f"{figure:.3g}" for figure in (sigma, solution.lower, solution.value, solution.upper))
            row(x.shape[1], *figures, f"{solution.error / solution.value:.1%}", solution.converged)
