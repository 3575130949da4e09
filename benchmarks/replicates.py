"""How fast are 1,000 bootstrap replicates, beside the best peer, and how right?

    replicates.py [DIMENSION ...]

On a line the peer is SciPy in a loop, which does not smooth. Above, it is POT, tuned after the fact: of many
grids it gets the fastest whose mean error is at most 0.5%. The truth is a float64 solve on a fine grid.
"""

import sys
from functools import partial

import jax
import numpy as np
from peers import pot_on_grid, scipy_replicate
from problems import on_line
from timing import header, machine, row, timed

import swdjax

REPLICATES, COMPARED, ALLOWED = 1000, 16, 0.005
KEY = jax.random.key(0)
CASES = [
    ("normal", 1, 1000, 0.5),
    ("normal", 1, 100_000, 0.5),
    ("normal", 2, 1000, 0.5),
    ("normal", 2, 200, 0.5),
    ("normal", 2, 1000, 1.0),
    ("normal", 2, 5000, 0.25),
    ("exponential", 2, 1000, 0.5),
    ("normal", 3, 1000, 1.0),
    ("normal", 3, 200, 0.7),
    ("normal", 3, 10_000, 0.7),
    ("exponential", 3, 1000, 1.0),
]


def tuned_pot(x, signed, sigma, error):
    """Its error and seconds a replicate, on the coarsest grid that is accurate enough."""
    for cell in (1.4, 1.2, 1.0, 0.85, 0.7, 0.6, 0.5, 0.4):
        runs = [pot_on_grid(x, signed, sigma, cell, light) for light in (0.01, 0.003, 0.001) for _ in "12"]
        if passing := [(seconds, error(values)) for values, seconds in runs if error(values) <= ALLOWED]:
            return min(passing)
    raise RuntimeError("POT is not accurate enough on any grid")


def compare(law, d, n, sigma):
    rng = np.random.default_rng(0)
    x, counts = getattr(rng, law)(size=(n, d)), rng.multinomial(n, np.full(n, 1 / n), COMPARED)
    signed = (counts - 1) / n
    if d == 1:
        truth = np.array([on_line(x.repeat(weights, 0), x, sigma) for weights in counts])
    else:
        with jax.enable_x64(True):
            fine = swdjax.solvers.Flow((96, 96) if d == 2 else (44, 44, 44), tolerance=3e-4)
            resamples = (swdjax.Measure(x, weights) for weights in counts)
            truth = np.array([swdjax.distance(resample, x, sigma, solver=fine) for resample in resamples])

    def error(values):
        return np.abs(np.asarray(values) / truth - 1).mean()

    bootstrap = partial(swdjax.bootstrap, KEY, x, sigma, n_resamples=REPLICATES)
    ours = timed(bootstrap, repeats=15, seconds=3).seconds / REPLICATES
    theirs, their_error = (scipy_replicate(x), None) if d == 1 else tuned_pot(x, signed, sigma, error)
    row(
        *(
            law,
            d,
            f"{n:,}",
            sigma,
            f"{1e3 * ours:.3g}",
            f"{error(swdjax.batched_distance(x, signed, sigma)):.2%}",
        ),
        *(f"{1e3 * theirs:.3g}", f"{their_error:.2%}" if their_error else "", f"{theirs / ours:.1f}"),
    )


if __name__ == "__main__":
    print(machine())
    header("data", "d", "n", "σ", "ms a replicate", "mean error", "peer's ms", "its error", "times faster")
    for case in CASES:
        if str(case[1]) in (sys.argv[1:] or ["1", "2", "3"]):
            compare(*case)
