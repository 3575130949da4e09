"""Accelerators: each traceable function lowers for them, with no host callback and no lowered precision."""

import re

import jax
import jax.numpy as jnp
import pytest

import swdjax
from swdjax import models


def solved(key, x, y):
    solution = swdjax.solve(x, y, 0.5)
    return solution.error, solution.lower, solution.upper, solution.potential(x)


def resampled(key, x, y):
    result = swdjax.bootstrap(key, x, 0.5)
    return result.quantile(0.5), result.radius()


def fitted(key, x, y):
    model = models.GaussianMixture(2)
    found = swdjax.fit(key, model, model.init(key, x), x, 0.5)
    return found.params, found.converged


def refitted(key, x, y):
    model = models.Gaussian()
    found = swdjax.bootstrap_fit(key, model, model.init(key, x), x, 0.5)
    return found.low, found.pvalue, found.value


def trained(key, x, y):
    state = swdjax.init_state(key, x, y, 0.5)
    return jax.grad(lambda x: swdjax.loss(key, state, x, y, 0.5), has_aux=True)(x)


def prepared(key, x, y):
    x, y, _ = swdjax.standardize(x, y)
    sigma = swdjax.choose_sigma(x, y)
    return swdjax.smooth(x, sigma).sample(key, 9), swdjax.concentration_bound(len(x), sigma)


def gradient(key, x, y):
    return jax.grad(swdjax.distance)(x, y, 0.5)


def batched(key, x, y):
    return swdjax.batched_distance(x, y.T, 0.5)


def compared(key, x, y):
    return swdjax.two_sample_test(key, x, y, 0.5)


def checked(key, x, y):
    return swdjax.goodness_of_fit(key, x, swdjax.Measure(y, scales=1.0), 0.5)


def bracketed(key, x, y):
    return swdjax.confidence_interval(key, x, y, 0.5)


# The shapes reach every solver, and the paths that large samples take.
CASES = [
    (gradient, 10_000, 1),
    (gradient, 10_000, 2),
    (solved, 10_000, 20),
    (resampled, 50, 7),
    (batched, 50, 1),
    (compared, 50, 1),
    (checked, 50, 1),
    (bracketed, 50, 1),
    (fitted, 50, 2),
    (refitted, 50, 1),
    (trained, 50, 7),
    (prepared, 50, 7),
]


@pytest.mark.parametrize(("call", "n", "d"), CASES)
def test_it_lowers_for_cuda_and_tpu(call, n, d):
    rows = jax.ShapeDtypeStruct((n, d), jnp.float32)
    leaves = jax.jit(lambda *args: jax.tree.leaves(call(*args)))
    text = jax.export.export(leaves, platforms=["cuda", "tpu"])(jax.random.key(0), rows, rows).mlir_module()
    assert not re.search(r"custom_call @\w*callback", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert [product for product in products if "HIGHEST" not in product] == []
