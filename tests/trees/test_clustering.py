"""Jets are clustered side by side, which must not show in any of them."""

import numpy as np
import pytest
import torch

from loader.fields.block import Ragged, offsets_of
from loader.kinds.trees.clustering import cluster
from loader.kinds.trees.forest import to_levels, walk
from loader.kinds.trees.grooming import pruned

pytestmark = pytest.mark.parametrize("algorithm", ["kt", "ca", "antikt"])


def odd_jets():
    """Many ties, identical particles, and particles along the beam."""
    rng = np.random.default_rng(1)
    sizes = [1, 2, 8, 300, 1, *rng.integers(1, 40, 50)]
    values = rng.integers(-2, 3, (sum(sizes), 6)).astype(float)
    values[:, 3] = np.linalg.norm(values[:, :3], axis=1)
    return Ragged(values, offsets_of(sizes))


@pytest.mark.parametrize("radius", [None, 0.8, 1e-200])
def test_a_jet_gives_the_same_tree_alone_as_among_others(algorithm, radius):
    values, offsets = odd_jets()
    forest, sums, _ = cluster(Ragged(values, offsets), algorithm, radius)
    for jet, particles in enumerate(np.split(values, offsets[1:-1])):
        alone, own_sums, _ = cluster(Ragged(particles, offsets_of([len(particles)])), algorithm, radius)
        nodes = slice(*forest.offsets[jet : jet + 2])
        assert np.array_equal(forest.children[nodes], alone.children)
        assert np.array_equal(sums[nodes], own_sums)
        if radius is None:
            assert np.allclose(own_sums[0], particles.sum(axis=0))


@pytest.mark.parametrize("radius", [None, 0.8])
def test_the_level_form_is_that_of_a_checked_walk_of_the_trees_in_preorder(algorithm, radius):
    forest, sums, shape = cluster(odd_jets(), algorithm, radius)
    in_preorder, rows = pruned(forest, sums, 0.0)
    expected = to_levels(walk(in_preorder), in_preorder.offsets, sums[rows], None)
    np.testing.assert_equal({"features": Ragged(sums, forest.offsets), **shape}, expected)


def test_a_process_that_flushes_subnormal_floats_gets_the_same_trees(algorithm):
    expected = cluster(odd_jets(), algorithm, None)
    torch.set_flush_denormal(True)
    try:
        np.testing.assert_equal(cluster(odd_jets(), algorithm, None), expected)
    finally:
        torch.set_flush_denormal(False)
