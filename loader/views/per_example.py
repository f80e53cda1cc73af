"""A view's labels, weights and columns as numpy arrays, read part by part to keep the peak memory down."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from loader.errors import DataError
from loader.fields.block import LABELS, WEIGHTS
from loader.order.selection import Selection, as_index
from loader.views import lookup, splitting


class Targets(NamedTuple):
    """Each example's int32 class number and float32 weight, or `None` where all are alike."""

    classes: np.ndarray | None
    weights: np.ndarray | None


def labels(selection: Selection) -> np.ndarray | None:
    """Whole numbers become int64, as in a batch."""
    parts = []
    for positions, part in selection.targets():
        if (found := part.get(LABELS)) is None:
            return None
        if found.dtype == np.uint64:
            too_large = (found >= 2**63).reshape(len(found), -1).any(axis=1)
            _refuse(selection, positions, too_large, "the label is too large for int64")
        parts.append(found.astype(np.int64, copy=False) if found.dtype.kind in "biu" else found)
    return np.concatenate(parts) if parts else None


def targets(selection: Selection, classes: bool = True, weights: bool = False) -> Targets:
    """What is asked for, in one pass. The weights include the view's own."""
    parts = selection.targets()
    first = next(parts, None)
    if first is None:
        return Targets(np.zeros(0, np.int32), None)
    classes = classes and LABELS in first[1] and first[1][LABELS].dtype.kind in "biu"
    found = np.ones(len(selection), np.float32) if weights and WEIGHTS in first[1] else None

    def labels_in_turn() -> Iterator[np.ndarray]:
        for positions, part in chain([first], parts):
            if found is not None and WEIGHTS in part:
                found[as_index(positions)] = part[WEIGHTS]
            if classes:
                yield part[LABELS]

    numbers = (
        splitting.numbered(labels_in_turn(), len(selection) * classes)
        if classes or found is not None
        else None
    )
    if found is not None and selection.weights is not None:
        found *= selection.weights
    return Targets(numbers if classes else None, selection.weights if found is None and weights else found)


def columns(
    selection: Selection, names: Sequence[str], finite: bool = False
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Per-example columns with the positions that they cover. Nulls are refused.

    With `finite` they come as float64, and all that is no finite number is refused too.
    """
    for positions, table in selection.tables(list(dict.fromkeys(names))):
        found = []
        for name in names:
            if table[name].null_count:
                _refuse(selection, positions, table[name].is_null().to_numpy(), f"column {name!r} is null")
            found.append(table[name].to_numpy())
            if finite:
                try:
                    found[-1] = found[-1].astype(np.float64, copy=False)
                except (TypeError, ValueError):
                    raise DataError(f"column {name!r} holds {table[name].type}, not numbers") from None
                _refuse(selection, positions, ~np.isfinite(found[-1]), f"column {name!r} is not finite")
        yield slice(positions.start, positions.stop), found


def _refuse(selection: Selection, positions: range, faulty: np.ndarray, cause: str) -> None:
    if faulty.any():
        file, row = lookup.locate(selection, selection.ids(positions)[faulty.argmax()])
        raise DataError(f"{file or 'data in memory'}, row {row}: {cause}")
