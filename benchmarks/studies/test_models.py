"""The ready models learn what they should."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from oracles import normal
from pytest import approx

from swdjax import fit
from swdjax.models import Gaussian, GaussianMixture, Generator

KEY = jax.random.key(0)


def fitted(model, data, sigma, **options):
    return fit(KEY, model, model.init(KEY, data), data, sigma, **options).params


def test_a_gaussian_finds_the_covariance():
    data = 100 + normal(0, 1000, 2) @ np.array([[30, 20], [0, 10]])
    root = np.tril(fitted(Gaussian(), data, 5)["root"])
    assert root @ root.T == approx(np.cov(data.T), rel=0.06)


@pytest.mark.parametrize("kind", ["units", "outlier", "far start"])
def test_a_gaussian_in_eight_dimensions_keeps_its_narrow_directions(kind):
    model, clean = Gaussian(), normal(0, 500, 8)
    clean[:, 1] = 0.8 * clean[:, 0] + 0.6 * clean[:, 1]
    clean = {"units": clean * np.logspace(3, 0, 8), "outlier": clean, "far start": clean + 30}[kind]
    data = np.vstack([clean, np.full((int(kind == "outlier"), 8), 1000)])
    start = model.init(KEY, data) | ({"mean": np.zeros(8)} if kind == "far start" else {})
    root = np.tril(fit(KEY, model, start, data, 0.5).params["root"])
    assert np.linalg.svd(root)[1] == approx(np.linalg.svd(clean - clean.mean(0))[1] / 500**0.5, rel=0.1)


def test_a_mixture_finds_its_components():
    parts = [(-6, 1, 300), (0, 0.5, 100), (9, 2, 600)]
    samples = [mean + scale * normal(count, count) for mean, scale, count in parts]
    params = fitted(GaussianMixture(3), np.concatenate(samples), 0.3)
    order = np.argsort(params["means"][:, 0])
    assert params["means"][order, 0] == approx([sample.mean() for sample in samples], abs=0.08)
    assert np.exp(params["log_scales"][order]) == approx([sample.std() for sample in samples], rel=0.1)
    assert jax.nn.softmax(params["logits"])[order] == approx([0.3, 0.1, 0.6], abs=0.01)


def test_the_default_generator_learns_a_skewed_law_in_its_own_units():
    data, model = 500 * np.random.default_rng(0).exponential(size=(2000, 4)), Generator()
    draws = model(KEY, fitted(model, data, 150, steps=2000), 20000)
    levels = [0.1, 0.5, 0.9]
    assert np.quantile(draws, levels, 0) == approx(np.quantile(data, levels, 0), abs=100)


def test_the_default_generator_keeps_every_direction_of_a_gaussian():
    model = Generator()
    draws = model(KEY, fitted(model, normal(0, 2000, 10), 1.5), 20000)
    assert np.sqrt(np.linalg.eigvalsh(np.cov(draws.T))) == approx(1, rel=0.25)


def test_a_generator_takes_any_flax_module():
    data, model = 2 + 3 * normal(0, 1000, 1), Generator(nn.Dense(1), latent=2)
    draws = model(KEY, fitted(model, data, 0.5), 20000)
    assert [draws.mean(), draws.std()] == approx([data.mean(), data.std()], rel=0.04)
