"""Jets are clustered side by side, which must not show in any of them."""

import numpy as np
import pytest

from loader.fields.block import Ragged, offsets_of
from loader.kinds.trees.clustering import cluster


@pytest.mark.parametrize("algorithm", ["kt", "ca", "antikt"])
@pytest.mark.parametrize("radius", [None, 0.8, 1e-200])
def test_a_jet_gives_the_same_tree_alone_as_among_others(algorithm, radius):
    rng = np.random.default_rng(1)
    sizes = [1, 2, 8, 300, 1, *rng.integers(1, 40, 50)]
    values = rng.integers(-2, 3, (sum(sizes), 6)).astype(float)  # Many ties, and particles along the beam.
    values[:, 3] = np.linalg.norm(values[:, :3], axis=1)
    offsets = offsets_of(sizes)
    forest, sums = cluster(Ragged(values, offsets), algorithm, radius)
    for jet, particles in enumerate(np.split(values, offsets[1:-1])):
        alone, own_sums = cluster(Ragged(particles, offsets_of([len(particles)])), algorithm, radius)
        nodes = slice(*forest.offsets[jet : jet + 2])
        assert np.array_equal(forest.children[nodes], alone.children)
        assert np.array_equal(sums[nodes], own_sums)
        if radius is None:
            assert np.allclose(own_sums[0], particles.sum(axis=0))
