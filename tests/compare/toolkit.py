"""The names that programs can use. All of it keeps to the public names of `loader`."""

import contextlib
import io
import itertools
import json
import pickle
import runpy
import sys
from pathlib import Path
from unittest import mock

import awkward as ak  # noqa: F401
import numpy as np
import pandas as pd  # noqa: F401
import pyarrow as pa
import pyarrow.compute as pc  # noqa: F401
import torch

import loader

# A state's other keys are hashes. What counts for those is that the state is accepted.
_STATE_KEYS = "version epoch batch seed shuffle batch_size chunk_size drop_last world_size cursors examples"


def unpickle(path):
    return pickle.loads(Path(path).read_bytes())


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def epochs(batches, count=1):
    """All that a loader delivers in so many epochs."""
    with batches:
        found = {"lengths": (len(batches), len(batches.validation)), "training": [], "validation": []}
        for _ in range(count):
            found["training"].append(list(batches))
            found["validation"].append(list(batches.validation))
        return found


def delivered_ids(batches):
    """The ids of an epoch, whatever their order."""
    with batches:
        return np.sort(np.concatenate([batch.ids[batch.mask] for batch in batches]))


def save_state(batches, path, epoch, share):
    """Save the state after a share of an epoch's batches."""
    with batches:
        batches.set_epoch(epoch)
        list(itertools.islice(batches, int(share * len(batches))))
        state = batches.state_dict()
    path.write_text(json.dumps(state))
    return {key: state[key] for key in _STATE_KEYS.split() if key in state}


def resume(batches, path):
    """The rest of a saved state's epoch, and the ids of the next one."""
    with batches:
        batches.load_state_dict(json.loads(path.read_text()))
        return {"rest": list(batches), "next": [batch.ids for batch in batches]}


def first_batch(dataset, **options):
    with loader.BatchLoader(dataset, shuffle=False, threads=0, **options) as batches:
        return next(iter(batches))


def examples(dataset):
    return [dataset[index] for index in (0, len(dataset) // 2, len(dataset) - 1)]


def origins(dataset):
    return dataset.locate(dataset.ids[:: 1 + len(dataset) // 7])


def made_up_scaler(fitted, centered=True):
    """A scaler of the same width whose numbers do not depend on how a release fits them."""
    steps = np.arange(len(fitted.center))
    return loader.Scaler(centered * (steps - 1.5) / 3, 0.7 + steps / 3)


def sklearn_scaler(name, fitted):
    from sklearn import preprocessing

    return getattr(preprocessing, name)().fit(np.random.default_rng(0).normal(1, 3, (20, len(fitted.center))))


def stored_file(store):
    """The description, types and values of a store's Arrow file."""
    (path,) = store.glob("*.arrow")
    table = pa.ipc.open_file(path).read_all()
    described = {key.decode(): json.loads(text) for key, text in table.schema.metadata.items()}
    columns = {name: f"{table[name].type} {table[name].to_pylist()}" for name in table.column_names}
    return {"file": path.name, "description": described, "columns": columns}


def command(*arguments):
    """The lines that `level-loader` prints."""
    output, errors = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["level-loader", *map(str, arguments)]),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(errors),
    ):
        try:
            runpy.run_module("loader", run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(errors.getvalue().strip().splitlines()[-1]) from None
    return output.getvalue().splitlines()


def jitter_weights(batch, rng):
    batch.weights = batch.weights * torch.from_numpy(rng.random(len(batch.weights))).float()


def as_dict(batch, rng):
    return {"ids": batch.ids, "draw": torch.tensor(rng.random())}


class Sentences(loader.Kind):
    """A user's kind: token lists with features, a class, a weight and a kept column."""

    layouts = ("padded", "fixed")

    def __init__(self, sizes, block_size, streamed=False):
        self.segment_sizes, self.block_size = sizes, block_size
        self.starts = np.cumsum([0, *sizes])
        if streamed:
            self.sequential = [number % 2 == 0 for number in range(len(sizes))]

    def read(self, segment, rows):
        ids = self.starts[segment] + rows
        offsets = np.cumsum([0, *(ids % 5)])
        tokens = np.repeat(ids, ids % 5)
        return {
            "tokens": loader.Ragged(tokens, offsets),
            "features": np.stack([np.sin(ids), ids / 7], axis=1).astype(np.float32),
            "labels": ids * 3 // self.starts[-1],
            "weights": (1 + ids % 4).astype(np.float32),
            "columns.parity": ids % 2,
        }

    def build(self, chunk, request):
        values, offsets = chunk["tokens"]
        tokens = np.zeros((len(request.rows), 4), np.int64)
        for i, row in enumerate(request.rows[: request.real]):
            run = values[offsets[row] : offsets[row + 1]]
            tokens[i, : len(run)] = run
        features = chunk["features"][request.rows]
        features[request.real :] = 0
        return loader.Batch(tokens=tokens, features=features, real=int(request.real))
