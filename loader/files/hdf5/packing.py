"""Packed and marked values, as netCDF and the CF conventions describe them in a dataset's attributes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from loader.files.memory import to_arrow

_IDENTITY = {"scale_factor": 1, "add_offset": 0}


def decoder(dataset: Any) -> Callable[[np.ndarray], pa.Array] | None:
    """How to unpack a dataset, or `None` if it holds its values as they are."""
    attributes, stored = dataset.attrs, dataset.dtype
    if stored.kind not in "iuf" or not len(attributes):
        return None
    factors = [np.ravel(attributes.get(name, np.int8(usual))) for name, usual in _IDENTITY.items()]
    for name, factor in zip(_IDENTITY, factors, strict=True):
        if factor.size != 1 or factor.dtype.kind not in "iuf":
            raise TypeError(f"its attribute {name} is not one number")
    marks = [
        mark for name in ("_FillValue", "missing_value") for mark in _marks(attributes.get(name), stored)
    ]
    unsigned = stored.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")
    packing = None if (factors[0], factors[1]) == (1, 0) else np.concatenate(factors)
    return partial(_unpacked, marks, unsigned, packing) if marks or unsigned or packing is not None else None


def _marks(attribute: Any, stored: np.dtype) -> list[Any]:
    """The stored values that mean a gap. Writers give them in any precision, and some as text."""
    with suppress(TypeError, ValueError), np.errstate(over="ignore"):
        marks = np.ravel([] if attribute is None else attribute)
        marks = marks if marks.dtype.kind in "iuf" else marks.astype(np.float64)
        return list((marks.astype(stored) if stored.kind == "f" else marks)[~np.isnan(marks)])
    return []


def _unpacked(marks: list[Any], unsigned: bool, packing: np.ndarray | None, values: np.ndarray) -> pa.Array:
    missing = np.isin(values, marks)
    if unsigned:
        values = values.astype(f"u{values.dtype.itemsize}")
    if packing is not None:
        values = values.astype(np.result_type(values, packing, np.float32)) * packing[0] + packing[1]
    return to_arrow(values, missing if missing.any() else None)
