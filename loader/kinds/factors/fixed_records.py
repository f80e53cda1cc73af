"""`graph.weights` and `graph.variables`, whose records have one size and are placed by id."""

from collections.abc import Callable

import numpy as np

from loader.files.file import File
from loader.kinds.factors.folder import META, fault, read_bytes
from loader.kinds.factors.graph import BOOLEAN, CATEGORICAL, VARIABLE, WEIGHT

_STORED_WEIGHT = np.dtype([("id", ">i8"), ("isFixed", "u1"), ("initialValue", ">f8")])
_STORED_VARIABLE = np.dtype(
    [
        ("id", ">i8"),
        ("isEvidence", "u1"),
        ("initialValue", ">i8"),
        ("dataType", ">i2"),
        ("cardinality", ">i8"),
    ]
)
_EARLIER_LAYOUTS = {35: "the 2015 layout", 19: "an earlier layout"}

# The index has a row for each value of a categorical variable, so a damaged cardinality could exhaust
# memory. Above these allowances, cardinalities are limited in proportion to the size of the files.
_FREE_CARDINALITY = 2**20
_FREE_VALUES = 2**26
_VALUES_PER_ENTRY = 16


def read_weights(file: File, count: int) -> np.ndarray:
    """The weights by id: `WEIGHT` (count,)."""
    stored = _records(file, _STORED_WEIGHT, count, "weights")
    fixed = stored["isFixed"]
    _refuse(file, fixed > 1, lambda r: f"isFixed is {fixed[r]}, not 0 or 1")
    _refuse(file, np.isnan(stored["initialValue"]), lambda _: "the initial value is NaN")
    return _by_id(file, stored, WEIGHT)[0]


def read_variables(file: File, count: int, entries: int) -> tuple[np.ndarray, np.ndarray]:
    """The variables by id, `VARIABLE` (count,), with raw initial values; and each one's record, int64.

    `entries` is how many edges and listed values the other files have room for.
    """
    for size, layout in _EARLIER_LAYOUTS.items():
        if count and file.size == size * count:
            raise fault(
                file,
                0,
                f"variables of {size} bytes are {layout}, which is not supported; "
                f"ground the graph again with a DeepDive that writes {_STORED_VARIABLE.itemsize} bytes each",
            )
    stored = _records(file, _STORED_VARIABLE, count, "variables")
    evidence, types = stored["isEvidence"], stored["dataType"].astype(np.int16)
    _refuse(file, evidence > 2, lambda r: f"isEvidence is {evidence[r]}, not 0, 1 or 2")
    unknown = (types != BOOLEAN) & (types != CATEGORICAL)
    _refuse(file, unknown, lambda r: f"dataType is {types[r]}, not 0 (Boolean) or 1 (categorical)")
    _check_cardinalities(file, stored["cardinality"].astype(np.int64), types == BOOLEAN, entries)
    variables, records = _by_id(file, stored, VARIABLE)
    rows = np.where(variables["dataType"] == BOOLEAN, 1, variables["cardinality"])
    variables["vtf_offset"] = np.cumsum(rows) - rows
    return variables, records


def _check_cardinalities(file: File, sizes: np.ndarray, boolean: np.ndarray, entries: int) -> None:
    _refuse(file, boolean & (sizes != 2), lambda r: f"a Boolean variable has cardinality {sizes[r]}, not 2")
    most = max(_FREE_CARDINALITY, entries)
    total = _FREE_VALUES + _VALUES_PER_ENTRY * (len(sizes) + entries)
    limit = "the limit for a graph of this size"
    outside, too_many = (sizes < 1) | (sizes > most), np.cumsum(sizes) > total
    _refuse(file, outside, lambda r: f"cardinality {sizes[r]} is outside 1 to {most}, {limit}")
    _refuse(file, too_many, lambda r: f"cardinality {sizes[r]} takes their sum past {total}, {limit}")


def _records(file: File, stored: np.dtype, count: int, what: str) -> np.ndarray:
    whole, rest = divmod(file.size, stored.itemsize)
    if rest:
        cause = f"truncated after {rest} of its {stored.itemsize} bytes; {META} counts {count} {what}"
        raise fault(file, whole, cause)
    if whole != count:
        raise fault(file, min(whole, count), f"the file holds {whole} {what}, but {META} counts {count}")
    return np.frombuffer(read_bytes(file), stored)


def _by_id(file: File, stored: np.ndarray, native: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The records in the order of their ids, and the record that each id came from."""
    ids = stored["id"].astype(np.int64)
    records = np.arange(len(ids))
    if (ids != records).any():
        outside = (ids < 0) | (ids >= len(ids))
        _refuse(file, outside, lambda r: f"id {ids[r]} is out of range: {META} counts {len(ids)}")
        first = np.full(len(ids), len(ids))
        np.minimum.at(first, ids, records)
        _refuse(file, first[ids] != records, lambda r: f"id {ids[r]} is repeated from record {first[ids[r]]}")
        stored, records = stored.take(first), first
    placed = np.zeros(len(ids), native)
    for name in (stored.dtype.names or ())[1:]:
        placed[name] = stored[name]
    return placed, records


def _refuse(file: File, faulty: np.ndarray, cause: Callable[[int], str]) -> None:
    if faulty.any():
        record = int(faulty.argmax())
        raise fault(file, record, cause(record))
