"""What must hold of every dataset that opens."""

import json
import re
from contextlib import contextmanager

import numpy as np

import loader
from tests.fakes import flat
from tests.fuzz.damage import pick

# One sound epoch does not rule these out. Only `predict` needs a store's positions, and each epoch smears
# the momenta anew, which may take one from near the limit to past it.
LATE_REFUSALS = re.compile(r"damaged\.arrow.*positions of .* are damaged|augmented: a momentum is past")


def use(rng, dataset, layouts=("padded", "packed", "fixed")):
    """Each example comes once, with its label, and with finite numbers. Returns the batches."""
    options = {"batch_size": 3, "threads": 0, "device": "cpu", "seed": int(rng.integers(9))}
    with loader.BatchLoader(dataset, layout=pick(rng, *layouts), **options) as epoch:
        batches = list(iter(epoch))  # `list` would reserve room for the count that a damaged file claims.
    assert sorted(flat(batches)) == dataset.ids.tolist()
    labels = dataset.labels
    for batch in batches:
        for tensor in batch._tensors():
            kept = any(tensor is column for column in batch.columns.values())
            assert kept or (tensor.values() if tensor.is_sparse_csr else tensor).isfinite().all()
        if labels is not None:
            rows = np.searchsorted(dataset.ids, batch.ids[batch.mask])
            np.testing.assert_array_equal(batch.labels[batch.mask], labels[rows])
    if len(dataset):
        assert dataset[-1]["id"] == dataset.ids[-1]
        for file, row in dataset.locate(dataset.ids):
            assert file is None or isinstance(file, str)
            assert type(row) is int and row >= 0
        if dataset.classes is not None and labels is not None:
            assert set(labels.tolist()) <= set(range(len(dataset.classes)))
    repr(dataset)
    json.dumps(dataset.recipe, allow_nan=False)
    with never_refused(LATE_REFUSALS):
        if rng.random() < 0.3:
            _predict(rng, dataset, layouts)
        if batches and isinstance(dataset, loader.Table | loader.Particles):
            _run_by_size(rng, batches[0])
    return batches


@contextmanager
def never_refused(allowed=None):
    """For work on data that is known to be sound, where a refusal is a fault like any other."""
    try:
        yield
    except (loader.DataError, ValueError, TypeError) as error:
        if allowed and allowed.search(str(error)):
            raise
        raise AssertionError("sound data was refused") from error


def _predict(rng, dataset, layouts):
    """Each example's output stands beside its id and each item's in its stored place, under a budget too."""

    def outputs(batch):
        collections = getattr(batch, "collections", {})
        return {"seen": batch.ids} | {f"{name}.place": items.positions for name, items in collections.items()}

    filling = {"budget": pick(rng, 1, 9, 999)} if dataset._has_sizes() else {"batch_size": 2}
    with loader.BatchLoader(dataset, layout=pick(rng, *layouts), threads=0, device="cpu", **filling) as epoch:
        assert sorted(flat(epoch)) == dataset.ids.tolist()
        found = loader.predict(outputs, epoch)
    assert not len(dataset) or found["seen"].to_pylist() == dataset.ids.tolist()
    assert found["example_id"].to_pylist() == dataset.ids.tolist()
    for name in found.column_names:
        for places in found[name].to_pylist() if name.endswith(".place") else ():
            assert all(place in (None, stored) for stored, place in enumerate(places))


def _run_by_size(rng, batch):
    """The parts of a padded batch hold its items, and nothing else."""

    def features(part):
        axes = {**part.collections, **({"particles": part} if hasattr(part, "vectors") else {})}
        return {f"{name}.features": items.features for name, items in axes.items()}

    whole = features(batch)
    if whole and batch.layout != "packed":
        joined = loader.by_size(features, batch, pick(rng, 1, 2, 9))
        assert all(joined[name].equal(values) for name, values in whole.items())
