"""Pickles of jets, in the shapes that TreeNiN and its relatives wrote. They are read whole when opened."""

from typing import Any

import numpy as np

from loader.columns import store
from loader.files import pickles
from loader.files.file import File
from loader.files.memory import MemoryReader
from loader.kinds.trees import dicts


def open_pickle(file: File) -> MemoryReader:
    jets: list[Any] = []
    labels: list[Any] = []
    weights: list[Any] = []
    with file.contents() as handle:
        for item in pickles.load_all(handle, file.name):
            for gathered, part in zip((jets, labels, weights), _parts(item), strict=True):
                gathered.extend(part)
    columns = dicts.to_columns(jets, lambda row: f"{file.name}, row {row}")
    for name, role, found in ((store.LABEL, "labels", labels), (store.WEIGHT, "weights", weights)):
        if found and (len(found) != len(jets) or np.asarray(found).dtype.kind not in "biuf"):
            raise ValueError(
                f"its {len(found):,} {role} are not one number for each of its {len(jets):,} jets"
            )
        if found:
            columns[name] = np.asarray(found)
    if labels and np.isin(columns[store.LABEL], np.arange(1000)).all():  # Classes were often saved as floats.
        columns[store.LABEL] = columns[store.LABEL].astype(np.int64)
    return MemoryReader({**dicts.root_columns(columns), **columns}, file)


def _parts(item: Any) -> tuple[Any, Any, Any]:
    """The jets, labels and weights of one pickle."""
    if isinstance(item, dict):
        return [item], [], []
    if _is_labelled_jet(item):
        return [item[0]], [item[1]], []
    if not _is_sequence(item):
        raise ValueError(f"it holds a {type(item).__name__}, not jets")
    if len(item) == 0 or isinstance(item[0], dict):
        return item, [], []
    if all(map(_is_labelled_jet, item)):
        return [pair[0] for pair in item], [pair[1] for pair in item], []
    if len(item) == 2 and _is_sequence(item[0]) and _is_sequence(item[1]) and len(item[0]) == len(item[1]):
        if all(map(_is_labelled_jet, item[0])):
            return *_parts(item[0])[:2], item[1]
        return item[0], item[1], []
    raise ValueError(
        "it holds neither jets, nor (jet, label) pairs, nor (jets, labels), nor (pairs, weights)"
    )


def _is_sequence(item: Any) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim > 0)


def _is_labelled_jet(item: Any) -> bool:
    return (
        _is_sequence(item) and len(item) == 2 and isinstance(item[0], dict) and not isinstance(item[1], dict)
    )
