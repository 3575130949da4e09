"""The closed-form derivatives of the kernel critic's features, against automatic differentiation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import normal
from scipy import stats

from swdjax.solvers.contracted_mixture import ContractedMixture
from swdjax.solvers.kernel_features import FeatureMap

DIMENSION, ATOM_COUNT, STEP = 3, 1200, 1e-3  # each sample fills more than one tile


@pytest.mark.parametrize("variance_spread", [0, 0.5])
def test_features_match_the_density_and_finite_differences(variance_spread):
    rng = np.random.default_rng(0)
    points, nodes = normal(1, ATOM_COUNT, DIMENSION) * [2, 1, 0.5], normal(2, 5, DIMENSION)
    variances = 1 + variance_spread * rng.uniform(-1, 1, ATOM_COUNT)
    first, second = rng.dirichlet(np.ones(ATOM_COUNT // 2), 2)
    weights = np.r_[first, -second]
    offsets = STEP * np.vstack([np.zeros(DIMENSION), np.eye(DIMENSION), -np.eye(DIMENSION)])

    with jax.enable_x64(True):
        mixture = ContractedMixture.from_atoms(*map(jnp.asarray, (points, variances, weights)), 640)
        compute_features = jax.jit(FeatureMap.from_mixture(mixture).compute_features)
        outputs = jax.device_get([compute_features(nodes + offset) for offset in offsets])
    features, gradients, log_density = outputs[0]

    densities = stats.norm.pdf(nodes[:, None], points, np.sqrt(variances)[:, None]).prod(2)
    mean_density = densities @ np.abs(weights) / 2
    np.testing.assert_allclose(features.ratio, densities @ weights / (2 * mean_density), atol=1e-9)
    np.testing.assert_allclose(np.exp(log_density), mean_density * (2 * np.pi) ** (DIMENSION / 2))

    forward, backward = np.split(np.array([output[0].values for output in outputs[1:]]), 2)
    scores = np.subtract(*np.split(np.array([output[2] for output in outputs[1:]]), 2)) / (2 * STEP)
    expected_gradients = (forward - backward) / (2 * STEP)
    laplacians = (forward + backward - 2 * features.values).sum(0) / STEP**2
    np.testing.assert_allclose(gradients, np.moveaxis(expected_gradients, 0, 2), atol=1e-5)
    expected_generators = laplacians + (expected_gradients * scores[:, None]).sum(0)
    np.testing.assert_allclose(features.generators, expected_generators, atol=1e-4)
