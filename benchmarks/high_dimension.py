"""How fast and how right is the default above three dimensions, beside the paper's WGAN-GP?

high_dimension.py [SEED]
"""

import sys
from functools import partial

from peers import wgan_gp
from problems import known
from scipy.stats import gmean
from timing import Timing, header, machine, row, timed

import swdjax

if __name__ == "__main__":
    print(machine())
    header("problem", "miss", "seconds", "compile, s", "WGAN-GP: miss", "WGAN-GP: seconds")
    ratios = []
    for name, (x, y, sigma, truth) in known(int(sys.argv[1]) if sys.argv[1:] else 0):
        ours = timed(partial(swdjax.distance, x, y, sigma), repeats=1)
        theirs = Timing(*wgan_gp(x, y, sigma), 0)
        misses = [f"{run.result / truth - 1:+.2%}" for run in (ours, theirs)]
        row(
            name,
            misses[0],
            f"{ours.seconds:.2g}",
            f"{ours.compile_seconds:.0f}",
            misses[1],
            f"{theirs.seconds:.0f}",
        )
        ratios.append(theirs.seconds / ours.seconds)
    print(f"{gmean(ratios):.0f} times faster in the geometric mean, and {min(ratios):.1f} times at the least")
