"""Samples large enough to go through a lattice."""

from functools import partial

import jax
import numpy as np
import pytest
from oracles import normal
from pytest import approx
from scipy import stats

from swdjax import Measure, batched_distance, bootstrap, distance, solve

N = 5000


def jittered(sample):
    """Copies that do not merge, and whose distance is that of the sample."""
    return sample.repeat(N // len(sample), 0) + 1e-5 * normal(9, N, sample.shape[1])


@pytest.mark.parametrize(("d", "accuracy"), [(1, 1e-4), (2, 0.002), (3, 0.004)])
def test_many_copies_have_the_value_and_the_gradient_of_their_originals(d, accuracy):
    x, y = normal(0, 25, d), 1.3 * normal(1, 20, d)
    x[0] = 12
    call = jax.value_and_grad(distance, (0, 2))
    (value, (in_x, in_sigma)), (truth, (true_x, true_sigma)) = (
        call(jittered(x), jittered(y), 0.7),
        call(x, y, 0.7),
    )
    assert value == approx(float(truth), rel=accuracy)
    assert np.linalg.norm(in_x.reshape(25, -1, d).sum(1) - true_x) <= 10 * accuracy * np.linalg.norm(true_x)
    assert in_sigma == approx(float(true_sigma), rel=10 * accuracy)


def test_atoms_of_unequal_scales_keep_them():
    x, y = normal(0, 25, 1), normal(1, 20, 1)
    truth = distance(Measure(x, scales=1.5), y, 0.7)
    assert distance(Measure(jittered(x), scales=1.5), jittered(y), 0.7) == approx(float(truth), rel=1e-4)


@pytest.mark.parametrize("decimals", [0, 2, 9])
def test_no_smoothing_is_plain_w1(decimals):
    x, y = (normal(0, 2, N) ** 3).round(decimals)
    assert distance(x, y, 0) == approx(stats.wasserstein_distance(x, y), rel=1e-4)


def test_a_batch_of_many_copies_has_the_norms_of_their_originals():
    x, signed = normal(0, 20, 3), np.random.default_rng(0).multinomial(20, np.full(20, 0.05), 16) - 1
    copies = np.vstack([jittered(x), jittered(x)])
    found = batched_distance(copies, np.tile(signed.repeat(N // 20, 1), 2) * 10 / N, 0.5)
    np.testing.assert_allclose(found, batched_distance(x, signed, 0.5), rtol=0.01)


def test_ties_by_the_hundred_thousand_are_counted_exactly():
    x, y = np.repeat([0, 1], [150_000, 150_000]), np.repeat([0, 1], [100_200, 99_800])
    assert solve(x, y, 0.5).value == approx(0.001, rel=1e-3)


@pytest.mark.parametrize("d", [1, 2])
def test_a_near_copy_is_as_far_as_without_the_lattice(d):
    """One scale that differs sends the same problem down the direct path."""
    x, scales = normal(0, N, d), np.append(1e-3, np.zeros(N - 1))
    y = x + 1e-4 * normal(1, N, d)
    with jax.enable_x64(True):
        truth = distance(Measure(x, scales=scales), Measure(y, scales=scales), 0.5)
        assert distance(x, y, 0.5) == approx(float(truth), rel=0.003)


def test_the_size_of_a_batch_changes_only_rounding():
    call = partial(bootstrap, jax.random.key(0), normal(0, 2 * N, 2), 0.7, n_resamples=16)
    np.testing.assert_allclose(call(batch_size=3).distribution, call().distribution, rtol=2e-4)
