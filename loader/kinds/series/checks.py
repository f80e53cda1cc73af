"""Converting and checking users' arrays. An error names the first entry at fault."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from loader.columns.values import inexact
from loader.errors import DataError

_LARGEST = float(np.finfo(np.float32).max)

# Names the entry at an index of an array, for a message.
Place = Callable[[tuple[int, ...]], str]


def as_numbers(values: Any, what: str, gaps: bool = False) -> np.ndarray:
    """An array, tensor or nested lists as an array. With `gaps`, a mask is kept and `None` is NaN."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    masked = np.ma.is_masked(values)
    if masked and not gaps:
        refuse(values.mask, indexed(what), "is missing (masked)")
    try:
        array = values if masked else np.asarray(values)
        if gaps and array.dtype == object:
            array = np.asarray(np.where(np.equal(array, np.array(None)), np.nan, array).tolist())
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise DataError(_first_flaw(values, what) or f"{what} must be an array of numbers, not {array.dtype}")
    return array


def checked_numbers(values: Any, what: str) -> np.ndarray:
    """An array of numbers that float32 can hold. It is neither converted nor copied."""
    array = as_numbers(values, what)
    check_float32(array, indexed(what))
    return array


def check_float32(values: np.ndarray, place: Place, advice: str = "") -> None:
    """Refuse NaN, with this `advice`, and whatever float32 cannot hold."""
    if values.dtype.kind != "f":
        cause = "is an integer that float32 would round; give floats if that is acceptable"
        refuse(inexact(values), place, cause)
    elif values.size and not -_LARGEST <= float(values.min()) <= float(values.max()) <= _LARGEST:
        refuse(np.isnan(values), place, f"is missing (NaN){advice}")
        refuse(np.abs(values, dtype=np.float64) > _LARGEST, place, "is infinite, or too large for float32")


def node_numbers(values: np.ndarray, nodes: int, place: Place) -> np.ndarray:
    """Whole numbers below `nodes`, as int64."""
    refuse(
        (values < 0) | (values >= nodes) | (values != np.round(values)),
        lambda index: f"{place(index)} is {values[index]}",
        f"but must be one of the node numbers 0 to {nodes - 1}",
    )
    return values.astype(np.int64)


def indexed(what: str) -> Place:
    """Names entries as `what[1, 2]`."""
    return lambda index: f"{what}{list(index) or ''}"


def refuse(faulty: np.ndarray, place: Place, cause: str) -> None:
    if faulty.any():
        index = tuple(map(int, np.unravel_index(faulty.argmax(), faulty.shape)))
        raise DataError(f"{place(index)} {cause}")


def _first_flaw(values: Any, what: str) -> str | None:
    """Why nested lists do not make an array of numbers."""
    if not isinstance(values, list | tuple):
        fine = isinstance(values, int | float | np.number | np.ndarray)
        return None if fine else f"{what} is {values!r:.40}, not a number"
    for row, item in enumerate(values):
        if flaw := _first_flaw(item, f"{what}[{row}]"):
            return flaw
        try:
            shape, first = np.shape(item), np.shape(values[0])
        except ValueError:
            return f"{what}[{row}] has rows of unequal length"
        if shape != first:
            return f"{what}[{row}] has the shape {shape}, but row 0 has {first}"
    return None
