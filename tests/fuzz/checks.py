"""What must hold of every dataset that opens."""

import numpy as np

import loader
from tests.fakes import flat
from tests.fuzz.damage import pick


def use(rng, dataset, layouts=("padded", "packed", "fixed")):
    """Each example comes once, with its label, and with finite numbers. Returns the batches."""
    options = {"batch_size": 3, "threads": 0, "device": "cpu", "seed": int(rng.integers(9))}
    with loader.BatchLoader(dataset, layout=pick(rng, *layouts), **options) as epoch:
        batches = list(epoch)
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
    if rng.random() < 0.3:
        _predict(rng, dataset, layouts)
    return batches


def _predict(rng, dataset, layouts):
    """Each example's output stands beside its id, under a budget too."""
    filling = {"budget": pick(rng, 1, 9, 999)} if dataset._has_sizes() else {"batch_size": 2}
    with loader.BatchLoader(dataset, layout=pick(rng, *layouts), threads=0, device="cpu", **filling) as epoch:
        assert sorted(flat(epoch)) == dataset.ids.tolist()
        found = loader.predict(lambda batch: {"seen": batch.ids}, epoch)
    assert not len(dataset) or found["seen"].to_pylist() == dataset.ids.tolist()
    assert found["example_id"].to_pylist() == dataset.ids.tolist()
