"""Many epochs with everything going wrong at random. The long form: python -m tests.soak [EPOCHS]"""

import json
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

import loader
from tests.fakes import flat, ids_of
from tests.trees.plain import jet_table, random_particles


def write_jets(folder, count):
    """Each jet's label tells its id, and its `energy` its contents."""
    particles = random_particles(0, count, 12)
    table = jet_table(
        particles, label=np.arange(count, dtype=float), energy=[jet[:, 3].sum() for jet in particles]
    )
    for start in range(0, count, count // 5):
        pq.write_table(
            table.slice(start, count // 5), folder / f"{start:07}.parquet", row_group_size=count // 12
        )


def soak(folder, seed, epochs, count):
    """Check every batch against an undisturbed run. Returns (threads, open files, MB) after each epoch."""
    rng, delays = random.Random(seed), random.Random(seed)

    def slow_features(momenta):
        if delays.random() < 5 / count:
            time.sleep(0.003)
        return momenta

    write_jets(folder, count)
    train, validation = loader.Jets(folder, features=slow_features, keep="energy").split(0.8, 0.2)
    sizes = {"batch_size": 16, "chunk_size": count // 6, "seed": seed, "device": "cpu"}
    reference = loader.BatchLoader(train, threads=0, **sizes)

    def restart(state):
        batches = loader.BatchLoader(
            train, validation, threads=rng.randrange(5), prefetch=rng.randint(1, 12), **sizes
        )
        batches.load_state_dict(json.loads(json.dumps(state)))
        return batches

    batches, process, usage = restart(reference.state_dict()), psutil.Process(), []
    for _ in range(epochs):
        expected, seen, broken = ids_of(reference), [], False
        assert sorted(i for ids in expected for i in ids) == train.ids.tolist()
        while len(seen) < len(expected) and not broken:
            for batch in batches:
                seen.append(batch.ids.tolist())
                assert batch.labels.tolist() == seen[-1]
                assert (
                    batch.contents[0, : len(batch.ids), 3] / batch.columns["energy"] - 1
                ).abs().max() < 1e-5
                event = rng.random() * len(expected)
                if event < 0.3:
                    broken = True
                    break
                if event < 1:
                    if rng.random() < 0.5:
                        batches.close()  # Otherwise it is just dropped.
                    batches = restart(batches.state_dict())
                    break
                if event < 3:
                    time.sleep(0.003)
        assert seen == (expected[: len(seen)] if broken else expected)
        if rng.random() < 0.3:
            next(iter(batches.validation))
        assert sorted(flat(batches.validation)) == validation.ids.tolist()
        usage.append((threading.active_count(), process.num_fds(), process.memory_info().rss / 2**20))
    batches.close()
    reference.close()
    return [*usage, (threading.active_count(), process.num_fds(), usage[-1][2])]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        *during, after = soak(Path(name), 0, int(sys.argv[1]) if sys.argv[1:] else 200, 6000)
    quarter = len(during) // 4
    for start in range(0, 4 * quarter, quarter):
        peaks = (max(values) for values in zip(*during[start : start + quarter], strict=True))
        print("from epoch {}: at most {} threads, {} open files, {:.0f} MB".format(start, *peaks))
    print("after closing: {} threads, {} open files".format(*after))
