"""Levels and coverage over hundreds of data sets on a line."""

from functools import partial

import jax
import numpy as np
import pytest
from oracles import normal, on_line
from pytest import approx
from toy_models import START, exact

from swdjax import (
    Measure,
    bootstrap,
    bootstrap_fit,
    confidence_interval,
    distance,
    goodness_of_fit,
    two_sample_test,
)

KEY = jax.random.key(0)
STANDARD = Measure([0.0], scales=1.0)
two_sample = partial(two_sample_test, n_resamples=99)
over_data_sets = jax.jit(jax.vmap(partial(confidence_interval, sigma=0.3)))


def assert_uniform(pvalues):
    for level in (0.05, 0.5):
        noise = np.sqrt(level * (1 - level) / len(pvalues))
        assert np.mean(pvalues <= level) == approx(level, abs=3 * noise)


def test_the_two_sample_test_holds_its_level():
    xs, keys = np.exp(normal(0, 600, 30)), jax.random.split(KEY, 600)
    assert_uniform(jax.vmap(two_sample, (0, 0, 0, None))(keys, xs[:, :25], xs[:, 25:], 0.3).pvalue)


@pytest.mark.parametrize("reference", [STANDARD, lambda key, n: jax.random.normal(key, (n,))])
def test_goodness_of_fit_holds_its_level(reference):
    test = jax.vmap(lambda key, x: goodness_of_fit(key, x, reference, 0.3, n_resamples=19).pvalue)
    assert_uniform(test(jax.random.split(KEY, 300), normal(0, 300, 20)))


def test_the_radius_is_near_the_true_quantile_where_the_asymptotics_hold():
    xs, population = normal(0, 200, 500), Measure([0.0], scales=1.0)
    needed = np.array([distance(x, population, 0.5) for x in xs])
    radii = jax.vmap(partial(bootstrap, n_resamples=199), (0, 0, None))(jax.random.split(KEY, 200), xs, 0.5)
    assert radii.radius([0.9, 0.95]).shape == (200, 2)
    assert np.mean(needed <= radii.radius()) >= 0.93
    assert radii.radius().mean() == approx(np.quantile(needed, 0.95), rel=0.15)


@pytest.mark.parametrize(("stretch", "shift"), [(1, 0), (1.3, 0), (1.5, 3)])
def test_the_interval_covers_at_near_and_far_from_equality(stretch, shift):
    truth = on_line(Measure([0.0], scales=1.0), Measure([shift], scales=stretch), 0.3)
    xs, ys = normal(0, 2, 400, 60)
    found = over_data_sets(jax.random.split(KEY, 400), xs, stretch * ys + shift)
    assert np.mean((found.low <= truth) & (truth <= found.high)) >= 0.93
    if shift:
        assert np.mean(found.high - found.low) <= 1.5 * np.ptp(np.quantile(found.estimate, [0.025, 0.975]))


def test_the_interval_covers_where_ties_can_make_the_samples_equal():
    xs, ys = np.random.default_rng(0).uniform(size=(2, 400, 60)) < np.array([0.5, 0.53])[:, None, None]
    found = over_data_sets(jax.random.split(KEY, 400), xs.astype(float), ys.astype(float))
    assert np.mean((found.low <= 0.03) & (found.high >= 0.03)) >= 0.93


def test_the_test_of_a_fit_rejects_a_wrong_family_and_seldom_a_right_one():
    def pvalue(data):
        return bootstrap_fit(KEY, exact, START, data, 1.0).pvalue

    assert pvalue(np.random.default_rng(0).exponential(size=400)) == 1 / 200
    assert 0.25 < np.mean([pvalue(data) for data in normal(1, 12, 400)]) < 0.75
