"""How long do 999 calibrated replicates take in d = 10, and does memory grow with their number?"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from peers import noise_then_sinkhorn
from timing import header, machine, row, timed

import swdjax

N, D, REPLICATES, TIMED = 1000, 10, 999, 4
KEY = jax.random.key(0)


def compare(name, call, pairs, sigma):
    """The peer solves a few of the pairs of samples, and its time is scaled."""
    ours = timed(call, repeats=1)
    peer = timed(partial(noise_then_sinkhorn, jax.random.split(KEY, TIMED), *pairs, sigma), repeats=2)
    seconds = peer.seconds * REPLICATES / TIMED
    row(
        name,
        f"{ours.seconds:.1f}",
        f"{ours.compile_seconds:.0f}",
        f"{seconds:.0f}",
        f"{seconds / ours.seconds:.0f}",
    )


def working_memory(d, count):
    """What the compiler sets aside beyond the arguments and the result, in MB."""
    x = jnp.zeros((N, d))
    solver = swdjax.choose_solver(jax.random.normal(KEY, x.shape), None, 0.5)
    call = jax.jit(partial(swdjax.bootstrap, n_resamples=count, solver=solver))
    return f"{call.lower(KEY, x, 0.5).compile().memory_analysis().temp_size_in_bytes / 1e6:.1f}"


if __name__ == "__main__":
    print(machine())
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, N, D))
    sigma = swdjax.choose_sigma(x)
    header(f"σ = {sigma:.2f}", "seconds", "compile, s", "noise, then ott: seconds", "time over ours")
    resamples = x[rng.integers(N, size=(TIMED, N))], np.broadcast_to(x, (TIMED, N, D))
    compare("bootstrap of 1,000 rows", partial(swdjax.bootstrap, KEY, x, sigma), resamples, sigma)
    for n in (N // 2, N):
        splits = np.split(np.array([rng.permutation(np.vstack([x[:n], y[:n]])) for _ in range(TIMED)]), 2, 1)
        compare(
            f"test of {n:,} against {n:,}",
            partial(swdjax.two_sample_test, KEY, x[:n], y[:n], sigma),
            splits,
            sigma,
        )
    header("d", "MB for 1,000 replicates", "MB for 100,000")
    for d in (2, D):
        row(d, working_memory(d, 1000), working_memory(d, 100_000))
