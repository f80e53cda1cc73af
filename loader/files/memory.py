"""Tables that are in memory: Arrow, numpy, pandas, polars, awkward and scipy's sparse matrices."""

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from loader.errors import DataError, require
from loader.fields.block import offsets_of
from loader.files.file import File, blamed_on
from loader.files.reader import IN_MEMORY, Reader, Scan, windows
from loader.files.records import NestedColumns

# The column that an array without names becomes.
UNNAMED = "features"


def to_arrow(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    """An array of any rank as one column; further axes become lists of fixed size. `missing` marks nulls."""
    flat = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    mask = None if missing is None else missing.reshape(-1)
    if flat.dtype.kind in "iuf" and mask is None:  # pa.array would import pandas, and take ten times as long.
        column = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
    else:
        column = pa.array(flat, mask=mask)
    if flat.dtype.kind == "S":
        column = column.cast(pa.string())
    for axis in range(values.ndim - 1, 0, -1):
        kind = pa.list_(column.type, values.shape[axis])
        column = pa.Array.from_buffers(kind, math.prod(values.shape[:axis]), [None], children=[column])
    return column


def to_lists(values: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Runs of `values` as a list column."""
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), to_arrow(values))


class MemoryReader(Reader):
    """Columns that are Arrow or numpy arrays. Numpy's are converted a block at a time.

    A column that could not be converted is given as the exception that says why.
    """

    def __init__(
        self, columns: Mapping[str, Any], file: File | None = None, incidental: frozenset[str] = frozenset()
    ) -> None:
        super().__init__(file)
        self._columns = columns
        self.incidental = incidental
        types = {name: _tried(_type_of, values) for name, values in columns.items()}
        faults = {name: no_column(kind) for name, kind in types.items() if isinstance(kind, Exception)}
        lengths = {name: len(values) for name, values in columns.items() if name not in faults}
        self.settle(types, faults, lengths)
        self._nested = NestedColumns(self, self.schema)
        self.lengths = {**lengths, **{name: lengths[path[0]] for name, path in self._nested.paths.items()}}

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        for start, stop in windows(rows):
            yield start, self._nested.pick(self._slice(self._nested.tops(columns), start, stop), columns)

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        return 0

    def has_gaps(self, column: str) -> bool:
        return bool(getattr(self._columns.get(column), "null_count", 0))

    def digest(self) -> str:
        """For data that has no file, a hash of 64 evenly spaced rows."""
        if self.file:
            return super().digest()
        names = [name for name in self._columns if name not in self.faults]
        digest = hashlib.sha256()
        for row in range(0, self.segments[0], max(self.segments[0] // 64, 1)):
            digest.update(repr(self._shown(self._slice(names, row, row + 1))).encode())
        return digest.hexdigest()

    def _shown(self, row: pa.Table) -> dict[str, Any]:
        return row.to_pydict()

    def _slice(self, names: list[str], start: int, stop: int) -> pa.Table:
        parts = (self._columns[name][start:stop] for name in names)
        return pa.table([to_arrow(part) if isinstance(part, np.ndarray) else part for part in parts], names)


class _FrameReader(MemoryReader):
    """A polars frame. If it has only numbers, it is hashed as a matrix, to match earlier releases' states."""

    def __init__(self, frame: Any) -> None:
        table = pa.table(frame)
        super().__init__(dict(zip(table.column_names, table.columns, strict=True)))
        self._matrix = all(
            pa.types.is_primitive(kind) and not pa.types.is_temporal(kind) for kind in table.schema.types
        )
        self._dtype = np.asarray(frame[:0]).dtype if self._matrix else None

    def _shown(self, row: pa.Table) -> dict[str, Any]:
        if not self._matrix:
            return super()._shown(row)
        cells = [column[0].as_py() for column in row.columns]
        return {UNNAMED: [np.array(cells, None if None in cells else self._dtype).tolist()]}


def no_column(error: Exception) -> str:
    """The fault of a column whose values Arrow does not take."""
    return f"cannot be read: {str(error).partition(chr(10))[0]}"


def _tried(convert: Callable[[Any], Any], values: Any) -> Any:
    """The converted values, or the exception that says why there are none."""
    try:
        return values if isinstance(values, Exception) else convert(values)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        return ValueError(str(error.args[0]))  # Without the traceback, which holds the data.


def _type_of(values: Any) -> pa.DataType:
    return (to_arrow(values[:0]) if isinstance(values, np.ndarray) else values).type


def from_table(table: pa.Table, file: File | None = None) -> MemoryReader:
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError(f"some of its columns share a name: {', '.join(table.column_names)}")
    return MemoryReader(
        dict(zip(table.column_names, table.columns, strict=True)), file, pandas_index(table.schema)
    )


def _from_pandas(frame: Any) -> MemoryReader:
    frame = frame.rename(columns=str)
    try:
        return from_table(pa.Table.from_pandas(frame, nthreads=1))
    except (pa.ArrowException, TypeError, OverflowError):
        return MemoryReader({name: _tried(_from_series, column) for name, column in frame.items()})


def _from_series(column: Any) -> pa.Array:
    if hasattr(column, "sparse"):
        raise TypeError("it is sparse; make it dense with .sparse.to_dense(), or pass frame.sparse.to_coo()")
    return pa.Array.from_pandas(column)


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
            return _from_pandas(data)
        if library == "polars" and hasattr(data, "collect"):
            raise ValueError("a lazy frame has no rows yet; call collect() on it, or name its files")
        if library == "polars" and hasattr(data, "columns"):
            return _FrameReader(data)
        if _is_awkward(data) and data.fields:
            return MemoryReader({name: _tried(as_column, data[name]) for name in data.fields})
        if hasattr(data, "tocsr"):
            return from_sparse(data)
        if isinstance(data, Mapping):
            return MemoryReader({str(name): _tried(as_column, values) for name, values in data.items()})
        if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
            keys = dict.fromkeys(key for row in data for key in row)
            return MemoryReader({str(key): _tried(column_of, [row.get(key) for row in data]) for key in keys})
        if _is_awkward(data):
            return MemoryReader({UNNAMED: as_column(data)})
        if hasattr(data, "__array__"):
            array = _array(data)
            arrays = {name: array[name] for name in array.dtype.names or ()} or {UNNAMED: array}
            return MemoryReader({name: _tried(as_column, values) for name, values in arrays.items()})
        if hasattr(data, "__arrow_c_stream__"):
            return from_table(pa.table(data))
    if isinstance(data, list | tuple) and not data:
        raise DataError("the list of files is empty")
    raise TypeError(f"source must be paths, or a table or array in memory, not {type(data).__name__}")


def column_of(rows: list[Any]) -> pa.Array:
    """One value for each example as a column. An array or tensor becomes a list along its first dimension."""
    if all(hasattr(row, "__array__") and np.ndim(row) for row in rows):
        arrays = [np.asarray(row) for row in rows]
        filled = [array for array in arrays if len(array)]  # An empty one's type and shape may be anything.
        if len({array.shape[1:] for array in filled}) == 1 and all(a.dtype.kind in "biuf" for a in filled):
            return to_lists(np.concatenate(filled), offsets_of(list(map(len, arrays))))
    return pa.array(list(map(_as_python, rows)))


def _as_python(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_python(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def _array(values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        raise ValueError("the array has masked values; fill them in first")
    return np.asarray(values)


def _is_awkward(values: Any) -> bool:
    """Subclasses too, such as the vector package's."""
    return any(base.__module__.startswith("awkward") for base in type(values).__mro__)


def as_column(values: Any) -> Any:
    """Any sequence as an Arrow array, or as a numpy array that `to_arrow` takes."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, Mapping | set | frozenset):  # They would give their keys, or any order.
        raise TypeError(f"it is a {type(values).__name__}; give its values as a list or an array")
    if _is_awkward(values):
        return require("awkward", "root").to_arrow(values, extensionarray=False)
    if hasattr(values, "__array__") and _array(values).dtype != object:
        return _array(values)
    rows = list(values)
    if rows and getattr(rows[0], "ndim", 0) > 1:
        return column_of(rows)
    return pa.array(rows, from_pandas=hasattr(values, "isna"))
