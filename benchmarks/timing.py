"""Wall-clock time, with compilation shown apart."""

import multiprocessing
import os
import platform
import resource
import sys
import time
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    result: Any
    seconds: float  # the best of the later calls
    compile_seconds: float  # what the first call took beyond that


def timed(call, repeats=3, seconds=float("inf")):
    """A first call and `repeats` more, or fewer once those have taken `seconds`."""
    times = []
    while len(times) <= repeats and sum(times[1:]) < seconds:
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    best = min(times[1:] or times)
    return Timing(result, best, max(times[0] - best, 0))


def alone(function, *args, seconds=None):
    """In a new process. The caller must not touch the device, which a GPU or TPU lends to one at a time."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(function, args).get(seconds)


def peak_bytes():
    """Of the accelerator, or on a CPU, of the whole process with its compiler."""
    stats = jax.devices()[0].memory_stats()
    unit = 1 if sys.platform == "darwin" else 1024
    return stats["peak_bytes_in_use"] if stats else unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def machine():
    device = jax.devices()[0].device_kind
    return f"{device}, {os.cpu_count()} cores, {platform.machine()}, jax {jax.__version__}"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names):
    row(*names)
    row(*["---"] * len(names))
