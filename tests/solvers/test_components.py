import jax
import numpy as np
from oracles import normal

from swdjax.frame import framed
from swdjax.problem import pose
from swdjax.solvers.components import partition_atoms
from swdjax.solvers.nodes import Signed


def compute_labels(x, y):
    label_atoms = jax.jit(lambda problem: partition_atoms(Signed.of(*framed(problem)[1:])).labels)
    return np.asarray(label_atoms(pose({"x": x, "y": y}, 1.0)[0]))[: len(x) + len(y)]


def assert_same_partition(labels, expected):
    np.testing.assert_array_equal(labels[:, None] == labels[None], expected[:, None] == expected[None])


CENTERS = 100 * normal(0, 5, 6)


def test_far_clusters_with_balanced_mass_are_separated():
    clusters = np.arange(30) % 5
    labels = compute_labels(*(CENTERS[clusters] + normal(seed, 30, 6) for seed in (1, 2)))
    assert_same_partition(labels, np.tile(clusters, 2))


def test_clusters_that_exchange_mass_stay_in_one_component():
    x_clusters = np.arange(30) % 5
    y_clusters = np.r_[1, x_clusters[1:]]
    labels = compute_labels(CENTERS[x_clusters] + normal(1, 30, 6), CENTERS[y_clusters] + normal(2, 30, 6))
    assert_same_partition(labels, np.maximum(np.r_[x_clusters, y_clusters], 1))


def test_one_cluster_is_not_split():
    assert not compute_labels(*normal(0, 2, 30, 6)).any()
