"""Tables that are in memory: Arrow, numpy, pandas, awkward and scipy's sparse matrices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from loader.errors import DataError, require
from loader.files.file import File, blamed_on
from loader.files.reader import IN_MEMORY, Reader, Scan, sampled_digest, windows

# The column that an array without names becomes.
UNNAMED = "features"


def to_arrow(values: np.ndarray) -> pa.Array:
    """An array of any rank as one column; further axes become lists of fixed size."""
    flat = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    column = pa.array(flat)
    if flat.dtype.kind == "S":
        column = column.cast(pa.string())
    for axis in range(values.ndim - 1, 0, -1):
        kind = pa.list_(column.type, values.shape[axis])
        column = pa.Array.from_buffers(kind, math.prod(values.shape[:axis]), [None], children=[column])
    return column


def to_lists(values: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Runs of `values` as a list column."""
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), to_arrow(values))


def named_arrays(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of a structured array, or else the array itself under `name`."""
    return {field: values[field] for field in values.dtype.names} if values.dtype.names else {name: values}


def common_length(where: str, lengths: Mapping[str, int]) -> int:
    if len(set(lengths.values())) != 1:
        listing = ", ".join(f"{name} has {length}" for name, length in lengths.items()) or "there are none"
        raise DataError(f"{where}: the arrays must have one number of rows, but {listing}")
    return next(iter(lengths.values()))


class MemoryReader(Reader):
    """Columns that are Arrow or numpy arrays. Numpy's are converted a block at a time."""

    def __init__(self, columns: Mapping[str, Any], file: File | None = None) -> None:
        super().__init__(file)
        self._columns = columns
        self.segments = [common_length(self.name, {name: len(values) for name, values in columns.items()})]
        self.schema = self._slice(list(columns), 0, 0).schema

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        for start, stop in windows(rows):
            yield start, self._slice(columns, start, stop)

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        return 0

    def digest(self) -> str:
        return super().digest() or sampled_digest(self)

    def _slice(self, names: list[str], start: int, stop: int) -> pa.Table:
        parts = (self._columns[name][start:stop] for name in names)
        return pa.table([to_arrow(part) if isinstance(part, np.ndarray) else part for part in parts], names)


def from_table(table: pa.Table, file: File | None = None) -> MemoryReader:
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError(f"some of its columns share a name: {', '.join(table.column_names)}")
    reader = MemoryReader(dict(zip(table.column_names, table.columns, strict=True)), file)
    reader.incidental = pandas_index(table.schema)
    return reader


def pandas_index(schema: pa.Schema) -> frozenset[str]:
    """The columns that hold a data frame's index."""
    listed = (schema.pandas_metadata or {}).get("index_columns", [])
    return frozenset(name for name in schema.names if name in listed or name.startswith("__index_level_"))


def from_sparse(matrix: Any, file: File | None = None) -> MemoryReader:
    if matrix.ndim != 2:
        raise ValueError("a sparse array must have two dimensions")
    if hasattr(matrix, "check_format"):  # scipy's compiled routines trust the indices.
        # Its own check passes over the pointers if the last is not positive, and their steps can overflow.
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("the sparse matrix's index pointers do not ascend")
        matrix.check_format(full_check=True)
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    columns = {
        "indices": to_lists(matrix.indices, matrix.indptr),
        "values": to_lists(matrix.data, matrix.indptr),
    }
    reader = MemoryReader(columns, file)
    reader.sparse_width = int(matrix.shape[1])
    return reader


def from_object(data: Any) -> MemoryReader:
    """A reader for whatever table a user has in memory."""
    library = type(data).__module__.partition(".")[0]
    with blamed_on(IN_MEMORY):
        if isinstance(data, pa.Table | pa.RecordBatch):
            return from_table(pa.table(data))
        if library == "pandas" and hasattr(data, "columns"):
            return from_table(pa.Table.from_pandas(data.rename(columns=str), nthreads=1))
        if library == "awkward":
            if not data.fields:
                raise ValueError("an awkward array needs named fields")
            return MemoryReader({name: _column(data[name]) for name in data.fields})
        if hasattr(data, "tocsr"):
            return from_sparse(data)
        if isinstance(data, Mapping):
            return MemoryReader({str(name): _column(values) for name, values in data.items()})
        if hasattr(data, "__array__"):
            return MemoryReader({name: _column(v) for name, v in named_arrays(UNNAMED, _array(data)).items()})
    if isinstance(data, list | tuple) and not data:
        raise DataError("the list of files is empty")
    raise TypeError(f"source must be paths, or a table or array in memory, not {type(data).__name__}")


def _array(values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        raise ValueError("the array has masked values; fill them in first")
    return np.asarray(values)


def _column(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if type(values).__module__.startswith("awkward"):
        return require("awkward", "root").to_arrow(values, extensionarray=False)
    if hasattr(values, "__array__") and _array(values).dtype != object:
        return _array(values)
    return pa.array(list(values))
