"""How soon does `fit` reach a given accuracy, beside the paper's WGAN-GP?

    training.py [tune] [race] [step]

`tune` tries the peer's learning rates, and each task's `tuned` holds the best of them.
"""

import itertools
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import optax
from paper.targets import HYPERCUBE, isotropic
from timing import header, machine, row, timed

import swdjax
from swdjax.solvers import Critic, WganGp

KEY, N, D = jax.random.key(0), 1000, 10
GENERATOR = swdjax.models.Generator()


class Task(NamedTuple):
    model: Callable
    start: Callable
    data_sets: list
    sigma: float
    error: Callable
    rates: tuple  # of the model's Adam, which decays. None is the default optimiser
    tuned: tuple  # the critic's rate and the model's
    our_steps: tuple
    peer_steps: tuple


def variance_error(log_variance, data):
    """The gap to maximum likelihood, in its standard errors. At 0.75 the error is 1.25 times its own."""
    return (np.exp(log_variance) - np.square(data).mean()) / np.sqrt(2 / data.size)


def generator_error(params, data):
    return swdjax.distance(GENERATOR(KEY, params, 8192), HYPERCUBE, 2.0, solver=Critic())


TASKS = {
    "Figure 2": Task(
        isotropic(D),
        lambda data: np.log(4),
        list(np.random.default_rng(0).normal(size=(4, N, D))),
        1.0,
        variance_error,
        rates=(None, 0.03),
        tuned=(1e-3, None),
        our_steps=(250, 500, 1000),
        peer_steps=(100, 300),
    ),
    "Figure 3": Task(
        GENERATOR,
        partial(GENERATOR.init, KEY),
        [HYPERCUBE.sample(KEY, N)],
        2.0,
        generator_error,
        rates=(1e-4, 5e-4),
        tuned=(1e-3, 1e-4),
        our_steps=(250, 500, 1000),
        peer_steps=(125, 500),
    ),
}


def peer(steps, critic_rate, rate):
    optimizer = rate and optax.adam(optax.cosine_decay_schedule(rate, steps), 0.5, 0.9)
    return {"solver": WganGp(rate=critic_rate), "optimizer": optimizer}


def measured(task, steps, options):
    """The mean time of a fit, once compiled, and the root mean square of the errors."""
    seconds, errors = [], []
    for number, data in enumerate(task.data_sets):
        start = task.start(data)
        call = partial(swdjax.fit, jax.random.key(number), task.model, start, data, task.sigma, steps=steps)
        jax.block_until_ready(call(stop_after=1, **options))
        began = time.perf_counter()
        params = jax.block_until_ready(call(**options)).params
        seconds.append(time.perf_counter() - began)
        errors.append(task.error(params, data))
    return f"{np.mean(seconds):.2f}", f"{np.sqrt(np.mean(np.square(errors))):.3f}"


def tune():
    header("task", "critic's rate", "model's rate", "seconds", "error")
    for name, task in TASKS.items():
        steps, brief = task.peer_steps[0], task._replace(data_sets=task.data_sets[:1])
        for rates in itertools.product((1e-4, 1e-3), task.rates):
            row(name, *rates, *measured(brief, steps, peer(steps, *rates)))


def race():
    header("task", "method", "steps", "seconds", "error")
    for name, task in TASKS.items():
        for steps in task.our_steps:
            row(name, "default", steps, *measured(task, steps, {}))
        for steps in task.peer_steps:
            row(name, "WGAN-GP", steps, *measured(task, steps, peer(steps, *task.tuned)))


def step():
    """`loss` with its gradient in d = 64, for batches of 256. Neither side includes a generator."""
    x, y = jax.random.normal(KEY, (2, 256, 64))
    gradient = jax.jit(jax.grad(swdjax.loss, argnums=2, has_aux=True))
    header("solver", "ms a step")
    for name, solver in {"default": None, "WGAN-GP": WganGp()}.items():
        state = swdjax.init_state(KEY, x, y, 1.0, solver=solver)
        row(name, f"{1000 * timed(partial(gradient, KEY, state, x, y, 1.0), repeats=30).seconds:.2f}")


if __name__ == "__main__":
    print(machine())
    for study in (tune, race, step):
        if study.__name__ in (sys.argv[1:] or ["race", "step"]):
            study()
