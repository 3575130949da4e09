"""Do small calls feel instant? The import, the first call, and how often new sizes compile."""

import subprocess
import sys
import time
from functools import partial

import jax
import numpy as np
from timing import alone, header, machine, row, timed

import swdjax

N, SIGMA = 1000, 0.5


def import_seconds(name):
    return timed(
        partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True), repeats=7
    ).seconds


def first_call(d, peer):
    """ott's is its plain eager call, after its import."""
    from ott.geometry import costs, pointcloud
    from ott.solvers import linear

    x, y = jax.device_put(np.random.default_rng(0).normal(size=(2, N, d)))
    start = time.perf_counter()
    if peer:
        float(linear.solve(pointcloud.PointCloud(x, y, cost_fn=costs.Euclidean())).reg_ot_cost)
    else:
        float(swdjax.distance(x, y, SIGMA))
    return time.perf_counter() - start


def compilations(sizes):
    """Of the solver, in a loop over pairs of samples in the plane."""
    names, rng = [], np.random.default_rng(0)
    jax.monitoring.register_event_duration_secs_listener(lambda *_, fun_name="", **__: names.append(fun_name))
    for n, m in sizes:
        swdjax.distance(rng.normal(size=(n, 2)), rng.normal(size=(m, 2)), SIGMA)
    return names.count("jit(_solved)") // 2  # lowering and compiling both report


if __name__ == "__main__":
    print(alone(machine))
    header("", "swdjax", "beside")
    row("import, s", f"{import_seconds('swdjax'):.2f}", f"jax: {import_seconds('jax'):.2f}")
    for d in (1, 2, 3):
        ours, theirs = (alone(first_call, d, peer) for peer in (False, True))
        row(f"first distance in d = {d}, s", f"{ours:.1f}", f"ott: {theirs:.1f}")
    sizes = np.random.default_rng(0).integers(100, 1000, (50, 2))
    row("compilations for 50 pairs of sizes from 100 to 1,000", alone(compilations, sizes), "")
