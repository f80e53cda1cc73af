"""A view's labels, weights and columns as numpy arrays, read part by part to keep the peak memory down."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from loader.errors import DataError
from loader.fields.block import LABELS, WEIGHTS
from loader.order.selection import Selection, as_index
from loader.views import lookup, splitting


class Targets(NamedTuple):
    """Each example's int32 class number and float32 weight. Either is `None` if absent or not asked for."""

    classes: np.ndarray | None
    weights: np.ndarray | None


def labels(selection: Selection) -> np.ndarray | None:
    """Every example's label. Whole numbers become int64, as in a batch."""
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
    """The classes, the weights or both, in one pass. The weights include the view's factors."""
    parts = selection.targets()
    first = next(parts, None)
    if first is None:
        return Targets(np.zeros(0, np.int32), None)
    classes = classes and LABELS in first[1] and first[1][LABELS].dtype.kind in "biu"
    found = np.ones(len(selection), np.float32) if weights and WEIGHTS in first[1] else None

    def labels_in_turn() -> Iterator[Any]:
        """Fills in the weights on the way."""
        for positions, part in chain([first], parts):
            if found is not None and WEIGHTS in part:
                found[as_index(positions)] = part[WEIGHTS]
            yield part.get(LABELS)

    numbers = splitting.numbered(labels_in_turn(), len(selection)) if classes else None
    if found is None:
        return Targets(numbers, selection.weights if weights else None)
    if not classes:
        deque(labels_in_turn(), maxlen=0)
    if selection.weights is not None:
        found *= selection.weights
    return Targets(numbers, found)


def columns(
    selection: Selection, names: Sequence[str], finite: bool = False
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Per-example columns with the positions that they cover. Nulls are refused.

    With `finite` they come as float64, and anything but a finite number is refused too.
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
