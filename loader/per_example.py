"""A view's labels, weights and columns as numpy arrays, read part by part to keep the peak memory down."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from loader import views
from loader.engine.block import LABELS, WEIGHTS, owner
from loader.engine.selection import Selection, as_index, steps
from loader.errors import DataError


class Targets(NamedTuple):
    """Each example's int32 class number and float32 weight, or `None` where all are alike."""

    classes: np.ndarray | None
    weights: np.ndarray | None


def labels(selection: Selection) -> np.ndarray | None:
    parts = [part[LABELS] for _, part in selection.targets() if LABELS in part]
    if not parts:
        return None
    return np.concatenate(parts, dtype=np.int64 if parts[0].dtype.kind in "biu" else None, casting="unsafe")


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
        views.numbered(labels_in_turn(), len(selection) * classes) if classes or found is not None else None
    )
    if found is not None and selection.weights is not None:
        found *= selection.weights
    return Targets(numbers if classes else None, selection.weights if found is None and weights else found)


def columns(
    selection: Selection, names: Sequence[str], finite: bool = False
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Per-example columns with the positions that they cover. Nulls are refused, and so may others be."""
    for positions, table in selection.tables(list(dict.fromkeys(names))):
        found = []
        for name in names:
            if table[name].null_count:
                _refuse(selection, positions, table[name].is_null().to_numpy(), f"column {name!r} is null")
            found.append(table[name].to_numpy())
            if finite:
                found[-1] = found[-1].astype(np.float64, copy=False)
                _refuse(selection, positions, ~np.isfinite(found[-1]), f"column {name!r} is not finite")
        yield slice(positions.start, positions.stop), found


def mask_of(selection: Selection, ids: np.ndarray) -> np.ndarray:
    """Which examples have these ids. Ids that are missing or repeated are refused."""
    mask = np.zeros(len(selection), bool)
    for step in steps(len(ids)):
        positions = selection.positions(ids[step])
        if (positions < 0).any():
            missing = ids[step][positions.argmin()]
            hint = "; -1 marks a filler row, so pass batch.ids[batch.mask]" if missing == -1 else ""
            raise ValueError(f"this view has no example with the id {missing}{hint}")
        mask[positions] = True
    if np.count_nonzero(mask) < len(ids):
        raise ValueError(
            "an id is repeated, but a view holds each example once. Pass np.unique(ids), or to repeat "
            "examples give them weights and use resampled()."
        )
    return mask


def locate(selection: Selection, number: int) -> tuple[str | None, int]:
    segment = owner(selection.first_ids, number)
    return selection.kind.locate(segment, number - int(selection.first_ids[segment]))


def _refuse(selection: Selection, positions: range, faulty: np.ndarray, cause: str) -> None:
    if faulty.any():
        file, row = locate(selection, int(selection.ids(positions)[faulty.argmax()]))
        raise DataError(f"{file or 'data in memory'}, row {row}: {cause}")
