"""Damage random graphs. Each must open and give all its batches, or raise `DataError`.

For a long run that also checks the kernels' every access:
NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) python -m tests.factors.fuzz SEED ROUNDS
"""

import random
import struct
import sys
import tempfile
from collections import Counter

import numpy as np

import loader
from tests.factors.graphs import write_random_graph

EXTREMES = [-(2**63), -1, 0, 1, 2, 3, 5, 17, 255, 2**16, 2**31, 2**32, 2**59, 2**60, 2**63 - 1]


def damaged(data, rng):
    start = rng.randrange(len(data) + 1)
    stop = min(start + rng.choice([1, 8, 16, 17, 27, 42]), len(data))
    # Fields end in their low byte, so a nonzero byte is a good guess at the end of one.
    low = rng.choice([i for i, byte in enumerate(data) if byte and i >= 7] or [7])
    return rng.choice(
        [
            data[:start],
            data[:start] + data[stop:],
            data[:stop] + data[start:],
            data + rng.randbytes(rng.choice([1, 8, 16, 27])),
            data[:start] + rng.randbytes(stop - start) + data[stop:],
            data[:start] + bytes(stop - start) + data[stop:],
            *[data[: low - 7] + struct.pack(">q", rng.choice(EXTREMES)) + data[low + 1 :]] * 3,
            *[data[:low] + bytes([rng.randrange(6)]) + data[low + 1 :]] * 3,
        ]
    )


def damage(folder, rng):
    path = rng.choice(sorted(folder.glob("graph.*")))
    data = path.read_bytes()
    counts = data.split(b",")
    if path.suffix == ".meta" and counts[0].isdigit() and rng.random() < 0.7:
        counts[rng.randrange(len(counts))] = b"%d" % rng.choice([*EXTREMES, *range(30)])
        path.write_bytes(b",".join(counts))
    else:
        path.write_bytes(damaged(data, rng))


def use(graph):
    """Build every batch, and check that what they name exists."""
    variables = graph.variables
    assert (variables["initialValue"].view(np.uint64) < variables["cardinality"]).all()
    assert (graph.fmap["dense_equal_to"].view(np.uint64) < variables["cardinality"][graph.fmap["vid"]]).all()
    assert graph.vmap["factor_index_length"].sum() == len(graph.factor_index)
    for layout in ("padded", "packed"):
        options = {
            "layout": layout,
            "batch_size": 4,
            "threads": 0,
            "device": "cpu",
            "rank": 1,
            "world_size": 2,
        }
        for ranks in ({"rank": 0, "world_size": 1}, {}):
            with loader.BatchLoader(graph, **options | ranks) as batches:
                for batch in batches:
                    assert (graph.factors["weightId"][batch.factor_ids.numpy()] < len(graph.weights)).all()
                    assert batch.feature_values.isfinite().all()


def fuzz(folder, seed, rounds):
    """Returns how many graphs were "read" and how many "refused"."""
    rng = random.Random(seed)
    outcomes = Counter()
    for _ in range(rounds):
        place = write_random_graph(folder, rng.randrange(2**32), rng.choice([1, 2, 3, 6, 12]))
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            damage(place, rng)
        try:
            graph = loader.FactorGraph(place, skip_factors=rng.choice([(), (), (0,)]))
        except loader.DataError as error:
            assert str(error).startswith(str(place / "graph.")), error
            assert "cannot be read" not in str(error), error  # That would be some other exception, wrapped.
            outcomes["refused"] += 1
        else:
            use(graph)
            outcomes["read"] += 1
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(fuzz(scratch, int(sys.argv[1]), int(sys.argv[2]))))
