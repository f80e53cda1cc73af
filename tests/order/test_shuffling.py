"""The shuffle and the gather, at sizes where they fetch ahead, against plain versions."""

import numpy as np
import pytest

import loader
from loader.fields.gathering import gather_into
from loader.order.random import permutation


def plain_permutation(count, stream):
    order, mask = [], 2**64 - 1
    for i in range(count):
        x = (stream + (i + 1) * 0x9E3779B97F4A7C15) & mask
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & mask
        x = (x ^ x >> 27) * 0x94D049BB133111EB & mask
        j = int(((x ^ x >> 31) >> 11) * 2.0**-53 * (i + 1))
        order.append(i)
        order[i], order[j] = order[j], order[i]
    return order


@pytest.mark.parametrize("count", [0, 1, 47, 4096, 4097, 20_001])
def test_the_shuffle_is_fisher_yates_on_splitmix(count):
    assert permutation(count, 2**62 + 5).tolist() == plain_permutation(count, 2**62 + 5)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_rows_of_any_width_are_gathered_as_numpy_takes_them(dtype):
    rng = np.random.default_rng(0)
    for width in range(1, 40):
        source, rows = rng.integers(0, 2**20, (90, width)).astype(dtype), rng.integers(0, 90, 70)
        out = np.zeros((71, width), dtype)
        gather_into(source, rows, 70, out[:70])
        assert np.array_equal(out[:70], source[rows])
        assert not out[70].any()


def test_labels_and_weights_of_a_large_chunk_stay_with_their_rows():
    ids = np.arange(600_000)
    table = loader.Table({"x": ids, "y": ids % 1001, "w": ids % 7}, label="y", weight="w")
    seen = []
    for batch in loader.BatchLoader(table.select(ids[::2]), batch_size=50_000, chunk_size=len(ids)):
        assert batch.features[:, 0].long().equal(batch.ids)
        assert batch.labels.equal(batch.ids % 1001)
        assert batch.weights.long().equal(batch.ids % 7)
        seen += batch.ids.tolist()
    assert sorted(seen) == ids[::2].tolist() != seen
