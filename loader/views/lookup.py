"""Looking examples up: their places in a view or in their files, and their contents as a dict."""

import copy
import operator
from typing import Any

import numpy as np

from loader.fields.batch import HEADER
from loader.fields.block import KEPT, LABELS, LAST, WEIGHTS, is_header, owner
from loader.order.selection import Selection, steps


def mask_of(selection: Selection, given: Any) -> np.ndarray:
    """Which examples of the view have these ids. Ids that are missing or repeated are refused."""
    ids, mask = _as_ids(given).reshape(-1), np.zeros(len(selection), bool)
    for step in steps(len(ids)):
        positions = selection.positions(ids[step])
        if (positions < 0).any():
            raise ValueError(_no_such(ids[step][positions.argmin()], "in this view"))
        mask[positions] = True
    if np.count_nonzero(mask) < len(ids):
        raise ValueError(
            "an id is repeated, but a view holds each example once. Pass np.unique(ids), or to repeat "
            "examples give them weights and use resampled()."
        )
    return mask


def locate(selection: Selection, given: Any) -> Any:
    """The (file, row) of an id, or a list of them for several. They need not be in the view."""
    ids = _as_ids(given.tolist() if hasattr(given, "tolist") else given)
    places = [selection.kind.locate(*_segment_and_row(selection, n)) for n in ids.reshape(-1).tolist()]
    return places if ids.ndim else places[0]


def position_of(index: Any, length: int) -> int:
    """The position that `dataset[index]` means."""
    try:
        position = operator.index(index)
    except TypeError:
        raise TypeError(
            f"a dataset's index is one integer, not {type(index).__name__}. For several examples, use "
            "dataset.select(dataset.ids[index]), and for a column, name it in keep=."
        ) from None
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of range for {length} examples")
    return position % length


def example(selection: Selection, position: int) -> dict[str, Any]:
    """The example at this position of the view, in arrays of its own."""
    (number,) = selection.ids(range(position, position + 1)).tolist()
    segment, row = _segment_and_row(selection, number)
    block = selection.kind.cursor(segment)(np.array([row], np.int64))()
    kept = {name.removeprefix(KEPT): entry[0] for name, entry in block.items() if name.startswith(KEPT)}
    own = {name: entry for name, entry in block.items() if not is_header(name) and name != LAST}
    factor = 1 if selection.weights is None else selection.weights[position]
    shown = copy.deepcopy(kept | selection.kind.example(own))
    per_item = shown.pop(HEADER, {})
    return {
        **shown,
        **per_item.get("columns", {}),
        "id": number,
        "label": block[LABELS][0].copy() if LABELS in block else per_item.get(LABELS),
        "weight": float(block.get(WEIGHTS, [1])[0] * factor),
    }


def _as_ids(given: Any) -> np.ndarray:
    ids = np.asarray(
        given.cpu() if hasattr(given, "cpu") else list(given) if isinstance(given, set) else given
    )
    if ids.size and ids.dtype.kind not in "iu":
        hint = "; for a mask, pass dataset.ids[mask]" if ids.dtype == bool else ""
        raise TypeError(f"ids must be integers, not {ids.dtype}{hint}")
    return ids


def _segment_and_row(selection: Selection, number: int) -> tuple[int, int]:
    firsts = selection.first_ids
    if not 0 <= number < firsts[-1]:
        raise IndexError(_no_such(number, f"among {firsts[-1]} examples"))
    segment = owner(firsts, number)
    return segment, number - int(firsts[segment])


def _no_such(number: int, where: str) -> str:
    hint = "; -1 marks a filler row, so pass batch.ids[batch.mask]" if number == -1 else ""
    return f"there is no id {number} {where}{hint}"
