"""Functions that use a feature of release 0.3 where there is one, and otherwise do the same in the old way.

So comparing their results shows that the feature gives what a program for an earlier release got without it.
"""

import json

import numpy as np
import torch

import loader

IS_NEW = hasattr(loader, "reopen")
_NOT_HELD = ("define", "graph", "skip_factors")


def reopened(kind, source, **options):
    """The dataset, opened by its recipe. Only what a recipe cannot hold is given again."""
    dataset = kind(source, **options)
    if not IS_NEW:
        return dataset
    again = {name: value for name, value in options.items() if name in _NOT_HELD or not _is_plain(value)}
    return loader.reopen(json.loads(json.dumps(dataset.recipe, sort_keys=True)), source, **again)


def _is_plain(value):
    try:
        return bool(json.dumps(value))
    except TypeError:
        return False


def by_budget(dataset, budget, **options):
    """A loader with a budget in place of its batch size."""
    if IS_NEW:
        options = {name: value for name, value in options.items() if name != "batch_size"}
        options["budget"] = budget
    return loader.BatchLoader(dataset, **options)


def delivered(batches, state=None):
    """The id, weight and label of each example in an epoch, or in the rest of a saved one, sorted."""
    with batches:
        if state:
            batches.load_state_dict(json.loads(state.read_text()))
        rows = []
        for batch in batches:
            fields = [field for field in (batch.ids, batch.weights, batch.labels) if field is not None]
            rows += zip(*(field[batch.mask].tolist() for field in fields), strict=True)
    return repr(sorted(rows))


def predicted(function, dataset, batches):
    """Each example's id, file and row, and the function's output for it, by ascending id."""
    with batches:
        if IS_NEW:
            table = loader.predict(lambda batch: {"output": function(batch)}, batches).to_pydict()
            ids, outputs = table["example_id"], table["output"]
            places = zip(table["source_file"], table["source_row"], strict=True)
        else:
            parts = [(batch.ids[batch.mask], function(batch)[batch.mask]) for batch in batches]
            ids, outputs = map(torch.cat, zip(*parts, strict=True))
            ids, outputs = ids.sort().values.tolist(), outputs[ids.argsort()].tolist()
            places = dataset.locate(ids)
    return {"ids": np.array(ids), "places": repr(list(places)), "outputs": np.array(outputs)}


def weights(batch):
    return batch.weights


def pooled(batch):
    """The largest value of each feature among a jet's particles, computed in parts by size."""

    def largest(part):
        return part.features.masked_fill(~part.particle_mask[..., None], -torch.inf).amax(dim=1)

    return loader.by_size(largest, batch) if IS_NEW else largest(batch)
