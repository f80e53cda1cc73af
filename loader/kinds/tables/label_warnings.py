"""Warnings about labels and weights that are accepted, but are unlikely to be what the user means.

A bad row is no concern here: it is reported when it is reached, unless a cut removes it.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from loader.columns import targets, values
from loader.columns.feature_columns import Column
from loader.errors import DataError, RowError, listing, warn
from loader.fields.block import LABELS
from loader.kinds.tables.kind import TableKind

_FIRST_ROWS = 256


def of_copies(kind: TableKind, role: str, given: Any) -> None:
    """Warn if an array that was given as the label or weight came from a column that is still a feature."""
    if given is None or targets.names_in(given) or kind.sparse:
        return
    features = {column.name for column in kind.matrix.columns}
    names = getattr(given, "columns", [getattr(given, "name", None)])  # Of a data frame, or a series.
    found = [str(name) for name in names if name is not None and str(name) in features]
    with suppress(Exception):
        found = found or _equal_features(kind, np.asarray(given))
    told = role == "label" and "label" in map(str.casefold, found)  # `choosing` has warned of it.
    if found and not told:
        warn(
            f"The {role} is among the features too, as {listing(map(repr, found))}. Pass its column's name "
            f"as {role}=, or name the features with columns=."
        )


def _equal_features(kind: TableKind, array: np.ndarray) -> list[str]:
    """The features that equal the array in every row. The first rows rule out nearly all others."""
    if array.size != len(array) or array.dtype.kind not in "biuf" or array.min() == array.max():
        return []
    array = array.reshape(-1, 1)
    # The columns that are still in question, each with which of its features have been equal so far.
    left: list[tuple[Column, Any]] = [(c, True) for c in kind.matrix.columns if not c.padded]
    start, count = 0, _FIRST_ROWS
    while left and start < len(array):
        ids = np.arange(start, min(start + count, len(array)))
        for table in kind.tables(ids, [column.name for column, _ in left]):
            wanted = array[start : start + len(table)]
            start += len(table)
            each = ((c, same, values.numbers(table[c.name], c.name, True)) for c, same in left)
            tested = ((c, same & (v.reshape(len(v), -1) == wanted).all(axis=0)) for c, same, v in each)
            left = [(column, same) for column, same in tested if same.any()]
        count = min(16 * count, kind.chunk_size)
    return [name for column, same in left for name in np.array(column.feature_names())[same].tolist()]


def of_float_one_hot(kind: TableKind) -> None:
    """Floats are no classes, so splits do not keep their shares, nor does `reweighted` tell them apart."""
    label = kind.labels[0]
    if not label or label.whole or len(label.shape) != 1 or label.shape[0] < 2 or not any(kind.segment_sizes):
        return
    segment = int(np.flatnonzero(kind.segment_sizes)[0])
    rows = np.arange(min(kind.segment_sizes[segment], _FIRST_ROWS))
    try:
        targets.position_of_one(kind.targets(segment, rows)[LABELS], ())
    except (DataError, RowError):
        return
    warn(
        "The labels look one-hot, but they have floats, so split() and reweighted() do not take them for "
        "classes. Pass classes=True to get class numbers, or classes=False to leave them as they are."
    )
