"""Many epochs with everything going wrong at random. The long form: python -m tests.soak [EPOCHS]"""

import json
import pickle
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import loader
from tests.collections import plain
from tests.fakes import flat, ids_of
from tests.kinds import INDEXED, event_table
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


def usage_now():
    """(threads, open files, MB)."""
    process = psutil.Process()
    return threading.active_count(), process.num_fds(), process.memory_info().rss / 2**20


def soak(folder, seed, epochs, count):
    """Check every batch against an undisturbed run. Returns the usage after each epoch, and at the end."""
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

    batches, usage = restart(reference.state_dict()), []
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
        usage.append(usage_now())
    batches.close()
    reference.close()
    return [*usage, usage_now()]


def summed(batch, rng):
    """A transform, for either dataset: each jet's id, label and weight, and its momentum as augmented."""
    if hasattr(batch, "jet_index"):
        momenta = (
            torch.zeros(len(batch.ids), 4).double().index_add(0, batch.jet_index, batch.vectors.double())
        )
    else:
        momenta = batch.vectors.double().sum(1) if hasattr(batch, "vectors") else batch.contents[0]
    momenta = momenta[: len(batch.ids)]
    fields = {"ids": batch.ids, "labels": batch.labels, "weights": batch.weights, "momenta": momenta}
    return {name: values[batch.mask] for name, values in fields.items()} | {"noise": rng.random()}


def jets_of(batches):
    fields = ("ids", "labels", "weights", "momenta")
    rows = (zip(*(batch[name].tolist() for name in fields), strict=True) for batch in batches)
    return Counter((*own, *momentum) for part in rows for *own, momentum in part)


def changing_views(folder, count):
    """Augmented trees and particles from files of events, as they are and resampled."""
    particles, weights = random_particles(0, count, 12), np.random.default_rng(0).exponential(1, count)
    for ids in np.array_split(np.arange(count), 4):
        events = event_table([particles[i] for i in ids], id=ids.astype(float), weight=weights[ids])
        pq.write_table(events, folder / f"{ids[0]:07}.parquet", row_group_size=count // 20)
    options = {"label": "Jet_id", "weight": "Jet_weight", **INDEXED}
    datasets = (
        loader.Jets(folder, features="momentum", **options),
        loader.Particles(folder, max_particles=8, **options),
    )
    views = [dataset.split(0.9)[0].augmented(rotate=True, smear=0.1, drop=0.2) for dataset in datasets]
    return views + [view.resampled(count) for view in views]


def soak_changing(folder, seed, epochs, count):
    """Each epoch goes through three sets of ranks and batch sizes or budgets, and sums to a plain run."""
    rng, views, usage = random.Random(seed), changing_views(folder, count), []
    for epoch in range(epochs):
        view = views[epoch % len(views)]
        options = {
            "chunk_size": rng.choice([count // 6, count]),
            "seed": seed,
            "device": "cpu",
            "transform": summed,
        }
        options["layout"] = "fixed" if isinstance(view, loader.Particles) else "padded"
        with loader.BatchLoader(view, threads=0, **options) as reference:
            reference.set_epoch(epoch)
            state, expected, seen = reference.state_dict(), jets_of(reference), Counter()
        assert expected.total() in (len(view), count)
        assert all(number == label for number, label, *_ in expected)
        for last in (False, False, True):
            ranks, size = rng.randint(1, 3), rng.randint(count // 100, count // 10)
            steps, states = count if last else rng.randrange(count // ranks // size // 4 + 1), []
            filling = rng.choice([{"batch_size": size}, {"budget": 6 * size + 23}])
            for rank in range(ranks):
                sizes = {**filling, "threads": rng.randrange(5), "prefetch": rng.randint(1, 12)}
                batches = loader.BatchLoader(view, rank=rank, world_size=ranks, **sizes, **options)
                batches.load_state_dict(state)
                twin = pickle.loads(pickle.dumps(batches))
                taken = list(islice(batches, steps))
                assert [batch["noise"] for batch in islice(twin, min(steps, 2))] == [
                    b["noise"] for b in taken[:2]
                ]
                seen += jets_of(taken)
                states.append(json.dumps(batches.state_dict()))
                twin.close()
                if rng.random() < 0.5:
                    batches.close()  # Otherwise it is just dropped.
            assert len(set(states)) == 1
            state = json.loads(states[0])
        assert (seen, state["epoch"]) == (expected, epoch + 1)
        usage.append(usage_now())
    batches.close()
    return [*usage, usage_now()]


def linked_events(folder, options, rng):
    """A table with collections, links and edges: from the files, from a store of them, or by its recipe."""
    table = plain.opened(folder / "files", options)
    if (how := rng.randrange(3)) == 1:
        table.save(folder / "store", overwrite=True)
        return loader.Table(folder / "store")
    if how == 2:
        cuts = {name: loader.Collection(where=c._where) for name, c in plain.described(options).items()}
        return loader.reopen(json.loads(json.dumps(table.recipe)), folder / "files", collections=cuts)
    return table


def check_items(batch, events, options, layout, budget):
    """Every field equals the plain version, and the real items keep to the budget. Returns the real ids."""
    ids, found = batch.ids[batch.mask].tolist(), plain.found(batch)
    assert batch.labels[batch.mask].tolist() == [events[number]["y"] for number in ids]
    if budget and layout == "fixed":  # It is the packed layout, with fillers after the real rows and items.
        expected = plain.expected(events, ids, options, "packed")
        for path, values in expected.items():
            if not path.endswith(("longest", "edge_index")):
                assert found[path][: len(values)] == values, path
    else:
        assert found == plain.expected(events, batch.ids.tolist(), options, layout)
    size = sum(items.mask.sum() for items in batch.collections.values())
    assert not budget or size <= budget
    if layout == "padded":
        parts = loader.by_size(lambda part: {"tracks.features": part.tracks.features}, batch)
        assert parts["tracks.features"].equal(batch.tracks.features)
    return ids


def check_predictions(batches, events, options):
    """Each track that is left has its own value in its stored place. Returns the ids."""
    found = loader.predict(lambda batch: {"tracks.seen": batch.tracks.features[..., 0]}, batches).to_pydict()
    for number, seen in zip(found["example_id"], found["tracks.seen"], strict=True):
        tracks, left = events[number]["tracks"], plain.chosen(events[number], options)["tracks"]
        assert {place: value for place, value in enumerate(seen) if value is not None} == {
            place: tracks[place]["d0"] for place in left
        }
    return found["example_id"]


def disturbed_rank(start, state, share, predict, rng):
    """A share of a rank's batches from `state` on, and its loader. Midway it predicts, and is restarted."""

    def resumed(state):
        batches = start(threads=rng.randrange(5), prefetch=rng.randint(1, 12))
        if state:
            batches.load_state_dict(json.loads(json.dumps(state)))
        return batches

    with resumed(state) as undisturbed:
        expected = ids_of(undisturbed)
    batches, steps = resumed(state), int(share * len(expected))
    taken = list(islice(batches, rng.randrange(max(steps, 1))))
    predict(batches.validation)
    state = batches.state_dict()
    if rng.random() < 0.5:
        batches.close()  # Otherwise it is just dropped.
    batches = resumed(state)
    taken += islice(batches, steps - len(taken))
    assert ids_of(taken) == expected[:steps]
    return taken, batches


def collections_epoch(folder, events, seed):
    """An epoch with its own cuts on items goes through three sets of ranks, layouts and budgets."""
    rng, count, options = random.Random(seed), len(events), plain.random_options(seed, fixed=True)
    train, validation = linked_events(folder, options, rng).split(0.9, 0.1, seed=seed)
    shared = {"chunk_size": rng.choice([count // 3, count]), "seed": seed, "device": "cpu"}
    state, trained, validated, predicted = None, [], [], []

    def predict(batches):
        predicted.extend(check_predictions(batches, events, options))

    for share in (rng.random() / 2, rng.random() / 2, 1):
        ranks, size = rng.randint(1, 3), rng.randint(count // 50, count // 10)
        layout, budget = rng.choice(["padded", "packed", "fixed"]), rng.choice([None, *2 * [10 * size + 21]])
        chosen = shared | {"layout": layout} | ({"budget": budget} if budget else {"batch_size": size})
        states = set()
        for rank in range(ranks):
            start = partial(loader.BatchLoader, train, validation, rank=rank, world_size=ranks, **chosen)
            taken, batches = disturbed_rank(start, state, share, predict, rng)
            with batches:
                states.add(json.dumps(batches.state_dict()))
                for ids, part in ((trained, taken), (validated, batches.validation)):
                    for batch in part:
                        ids += check_items(batch, events, options, layout, budget)
        (state,) = map(json.loads, states)
    assert (sorted(trained), state["epoch"]) == (train.ids.tolist(), 1)
    assert sorted(validated) == sorted(predicted) == validation.ids.repeat(3).tolist()


def soak_collections(folder, seed, epochs, count):
    """Check every field of every batch against a plain version. Returns the usage, as `soak` does."""
    events, usage = plain.random_events(seed, count), []
    rows, step = pa.table(plain.flat_columns(events)), count // 2
    (folder / "files").mkdir()
    for start in range(0, count, step):
        path = folder / "files" / f"{start:07}.parquet"
        pq.write_table(rows.slice(start, step), path, row_group_size=count // 5)
    for epoch in range(epochs):
        collections_epoch(folder, events, seed * epochs + epoch)
        usage.append(usage_now())
    return [*usage, usage_now()]


if __name__ == "__main__":
    epochs = int(sys.argv[1]) if sys.argv[1:] else 200
    # An epoch of the last makes some twenty loaders, and checks every item in plain Python.
    runs = {soak: (epochs, 6000), soak_changing: (epochs, 6000), soak_collections: (epochs // 2, 1200)}
    for run, sizes in runs.items():
        with tempfile.TemporaryDirectory() as name:
            *during, after = run(Path(name), 0, *sizes)
        print(run.__name__)
        quarter = max(len(during) // 4, 1)
        for start in range(0, len(during), quarter):
            peaks = (max(values) for values in zip(*during[start : start + quarter], strict=True))
            print("from epoch {}: at most {} threads, {} open files, {:.0f} MB".format(start, *peaks))
        print("after closing: {} threads, {} open files".format(*after))
