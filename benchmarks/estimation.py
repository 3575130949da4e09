"""How accurate are fits, and do their intervals and tests hold their levels?

estimation.py [variance] [spread] [g_and_k] [coverage] [noisy_errors]
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from calibration import over_trials, share
from paper.targets import LINE, isotropic
from timing import header, machine, row

import swdjax

G_AND_K, G_AND_K_START = np.array([3, 1, 2, 0.5]), np.array([5.0, 2, 1, 1])


def rms(errors):
    return np.sqrt(np.square(errors).mean(0))


def fitted(model, start, sigma, key, data):
    return swdjax.fit(key, model, start, data, sigma).params


def variance():
    header("d", "root mean square error", "of maximum likelihood", "ratio", "mean error")
    for d in (5, 10):
        data = np.random.default_rng(d).normal(size=(100, 1000, d))
        errors = np.expm1(over_trials(partial(fitted, isotropic(d), np.log(4), 1.0), data))
        best = rms(np.square(data).mean((1, 2)) - 1)
        row(d, f"{rms(errors):.4f}", f"{best:.4f}", f"{rms(errors) / best:.2f}", f"{errors.mean():+.4f}")


def small_batches(key, params):
    mean, log_scale = params
    return mean[None] + jnp.exp(log_scale) * jax.random.normal(key, (64, len(mean)))


@jax.jit
def own_loop(key, data):
    """Plain Adam on `loss`, and the last iterate."""
    params, steps = (jnp.ones(data.shape[1]), jnp.log(2.0)), 1000
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, steps), b1=0.5)

    def step(carry, key):
        (params, moments, state), (model_key, loss_key) = carry, jax.random.split(key)
        gradient, state = jax.grad(
            lambda params: swdjax.loss(loss_key, state, small_batches(model_key, params), data, 0.5),
            has_aux=True,
        )(params)
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(params, updates), moments, state), None

    start = params, optimizer.init(params), swdjax.init_state(key, small_batches(key, params), data, 0.5)
    return jax.lax.scan(step, start, jax.random.split(key, steps))[0][0][1]


def spread():
    header("d", "by", "mean error in the standard deviation", "mean size of the error")
    for d in (1, 2, 5):
        data, start = np.random.default_rng(d).normal(size=(20, 1000, d)), (np.ones(d), np.log(2))
        calls = {
            "fit": lambda *args, start=start: fitted(small_batches, start, 0.5, *args)[1],
            "loss": own_loop,
        }
        for name, call in calls.items():
            errors = np.exp(over_trials(call, data)) / np.sqrt(data.var(1).mean(1)) - 1
            row(d, f"`{name}`", f"{errors.mean():+.2%}", f"{np.abs(errors).mean():.2%}")


def g_and_k_draws(key, params, n=256):
    (a, b, g, k), z = params, jax.random.normal(key, (n,))
    return a + b * (1 + 0.8 * jnp.tanh(g * z / 2)) * (1 + z**2) ** k * z


def g_and_k_data(count):
    return np.array([g_and_k_draws(key, G_AND_K, 1000) for key in jax.random.split(jax.random.key(1), count)])


def g_and_k():
    errors = over_trials(partial(fitted, g_and_k_draws, G_AND_K_START, 0.3), g_and_k_data(40)).T - G_AND_K
    header("", "a", "b", "g", "k")
    row("root mean square error", *(f"{error:.3f}" for error in rms(errors)))
    row("mean error", *(f"{error:+.3f}" for error in errors.mean(0)))


def coverage():
    header("model", "parameter", "covers", "standard error / true spread", "test rejects")
    for name, family in LINE.items():

        def trial(key, data, family=family):
            found = swdjax.bootstrap_fit(key, family.model, family.start, data, 0.2, n_resamples=59)
            return found.params, found.standard_error, found.low, found.high, np.full(2, found.pvalue)

        results = over_trials(trial, family.draw(np.random.default_rng(0), 400, 400))
        for parameter, truth, (params, errors, lows, highs, pvalues) in zip(
            family.names, family.truth, results, strict=True
        ):
            covers = share((lows <= truth) & (truth <= highs), 0.92)
            row(
                name,
                parameter,
                covers,
                f"{errors.mean() / params.std():.2f}",
                share(pvalues <= 0.05, 0, 0.05),
            )


def noisy_errors():
    """Where the steps are noisy: one data set's standard errors, beside the spread of fits to 40."""
    cases = {
        "g-and-k": (g_and_k_draws, G_AND_K_START, 0.3, g_and_k_data(40)),
        "variance, d = 5": (
            isotropic(5),
            np.log([4]),
            1.0,
            np.random.default_rng(0).normal(size=(40, 1000, 5)),
        ),
    }
    header("model", "standard error / true spread", "p-value")
    for name, (model, start, sigma, data) in cases.items():
        found = swdjax.bootstrap_fit(jax.random.key(0), model, start, data[0], sigma, n_resamples=59)
        ratios = found.standard_error / over_trials(partial(fitted, model, start, sigma), data).std(1, ddof=1)
        row(name, ", ".join(f"{ratio:.2f}" for ratio in ratios), f"{found.pvalue:.2f}")


if __name__ == "__main__":
    print(machine())
    for study in (variance, spread, g_and_k, coverage, noisy_errors):
        if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
            study()
