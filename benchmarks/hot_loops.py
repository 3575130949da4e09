"""How near do the hot loops come to the device's rate for one large matrix product?

Only the operations of matrix products are counted, and the time is that of the whole loop.
"""

import math

import jax
import jax.numpy as jnp
from timing import header, machine, row, timed

from swdjax.frame import framed
from swdjax.problem import pose
from swdjax.solvers import sketch
from swdjax.solvers.base import dot
from swdjax.solvers.critic import BATCH, BRIDGES, Critic
from swdjax.solvers.grid import BATCH_PAD, Grid
from swdjax.solvers.nodes import Signed
from swdjax.solvers.splitting import Metric

KEY = jax.random.key(0)


def seconds(function, *args):
    compiled = jax.jit(function)
    return timed(lambda: compiled(*args), repeats=20, seconds=2).seconds


def atoms_and_weights(n, d, sigma):
    x, y = jax.random.normal(KEY, (2, n // 2, d))
    return jax.jit(framed)(pose({"x": x, "y": y}, sigma)[0])[1:]


def splitting(shape, batch, turns=50):
    @jax.jit
    def started(atoms, weights):
        grid = Grid.of(atoms, shape, BATCH_PAD)
        metric = Metric.for_noise(grid, grid.spread(*atoms[:2], atoms.mass[None]))
        source = grid.spread(*atoms[:2], weights[None]).repeat(batch, -1)
        return metric, source, metric.start(source), turns, 1.3

    operations = turns * 8 * sum(shape) * math.prod(shape) * batch
    return operations, seconds(Metric.iterate, *started(*atoms_and_weights(1024, len(shape), 1.0)))


def sketching(n=1024, batch=1024):
    atoms, weights = atoms_and_weights(n, 10, 1.0)
    time = seconds(
        lambda *a: sketch.Sketch().prepare(a[0], KEY).solve(a[1]), atoms, jnp.tile(weights, (batch, 1))
    )
    return (2 * sketch.STAGES * sketch.TURNS + 3) * 2 * batch * n**2, time


def ratio(n=16384, d=50, count=8192):
    signed = Signed.of(*atoms_and_weights(n, d, 3.0))
    return 2 * (d + 2) * n * count, seconds(Signed.ratio, signed, *signed.nodes(KEY, count))


def training(d=10, width=64, steps=4000):
    """A step passes each layer forwards, backwards for the slope, and twice more for each of those."""
    signed = Signed.of(*atoms_and_weights(64, d, 1.0))
    time = seconds(lambda signed: Critic(width, steps).compute_bracket(signed, KEY)[0].value, signed)
    return steps * 6 * 2 * (BATCH + BRIDGES) * width * (d + width), time


LOOPS = {
    "`Flow`, 256 replicates on 20²": lambda: splitting((20, 20), 256),
    "`Flow`, 224 replicates on 12³": lambda: splitting((12, 12, 12), 224),
    "`Flow`, one distance on 56³": lambda: splitting((56, 56, 56), 1),
    "`Sketch`, 1,024 nodes": sketching,
    "the density ratio, d = 50": ratio,
    "`Critic`'s training, d = 10": training,
}

if __name__ == "__main__":
    squares = [jnp.ones((size, size)) for size in (512, 1024, 2048, 4096)]
    peak = max(2 * len(square) ** 3 / seconds(dot, square, square) for square in squares)
    print(f"{machine()}: {peak / 1e9:.0f} GFLOP/s in the fastest product of two square matrices")
    header("loop", "GFLOP/s", "share")
    for name, loop in LOOPS.items():
        operations, time = loop()
        row(name, f"{operations / time / 1e9:.0f}", f"{operations / time / peak:.0%}")
