"""The upper bound for overlapping samples."""

import jax
import numpy as np
import pytest
from oracles import normal, on_line, product, rotated, times, two_gaussians

from swdjax.frame import framed
from swdjax.problem import pose
from swdjax.solvers.components import partition_atoms
from swdjax.solvers.nodes import Signed
from swdjax.solvers.summed_flux import compute_flux_bound


@jax.jit
def compute_first_component_bound(problem):
    frame, atoms, weights = framed(problem)
    signed = Signed.of(atoms, weights)
    partition = partition_atoms(signed)
    mean, variance = compute_flux_bound(partition.extract_component(signed, 0), jax.random.key(0), 8192)
    return frame.unit * (mean + 2 * variance**0.5), partition.component_count


def compute_bound(x, y, sigma):
    bound, component_count = compute_first_component_bound(pose({"x": x, "y": y}, sigma)[0])
    assert component_count == 1
    return bound


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("sigma", "max_ratio"), [(0.7, 3), (2, 1.25), (20, 1.05)])
def test_flux_bound_holds_and_tightens_as_sigma_grows(seed, sigma, max_ratio):
    x, y, expected = product(seed, 7, sigma)
    assert 0.999 * expected <= compute_bound(x, y, sigma) <= max_ratio * expected


@pytest.mark.parametrize(("first_scale", "second_scale"), [(0.5, 1.5), (1, 0), (1, 1.05)])
def test_flux_bound_is_tight_for_concentric_gaussians(first_scale, second_scale):
    x, y, expected = two_gaussians(7, first_scale, second_scale, 0.7)
    assert 0.995 * expected <= compute_bound(x, y, 0.7) <= 1.02 * expected


@pytest.mark.parametrize("gap", [10, 60, 200, 1e5])
def test_flux_bound_holds_when_mass_crosses_between_far_clusters(gap):
    u, v = normal(0, 12), 1.5 * normal(1, 12)
    u, v = u + gap * (np.arange(12) < 6), v + gap * (np.arange(12) < 5)
    x, y = rotated(0, times(u, normal(2, 4, 6) / 4), times(v, normal(2, 4, 6) / 4))
    # The difference of the means is a lower bound, and stands in where the quadrature is too coarse.
    expected = on_line(u, v, 1.0) if gap < 1e3 else abs(u.mean() - v.mean())
    assert compute_bound(x, y, 1.0) >= 0.999 * expected
