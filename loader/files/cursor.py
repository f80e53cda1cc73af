"""Chosen rows of named columns, picked out of a reader's scans."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from loader.files.reader import Reader, Scan

STEP = 2**14  # The rows in one read, when only a few columns are read.
_SEEK_BYTES = 2**19  # Reading so much costs about as much as starting again further on.


class Cursor:
    """Reads rows of a segment, which must ascend from call to call. Dropping it closes the file."""

    def __init__(self, reader: Reader, segment: int, names: Sequence[str], step: int) -> None:
        self._complete = partial(reader.complete, names=list(dict.fromkeys(names)))
        self._reader = reader.stored
        self._segment = segment
        self._step = step
        self._names = list(dict.fromkeys(reader.inputs(names)))
        self._stored = [self._reader.field(name).name for name in self._names]
        self._columns = list(dict.fromkeys(self._stored))
        self._scan: Scan | None = None
        self._first = self._end = 0
        self._table: pa.Table = None

    def take(self, rows: np.ndarray) -> pa.Table:
        return self.fetch(rows)()

    def fetch(self, rows: np.ndarray) -> Callable[[], pa.Table]:
        """Read the rows now, and leave the formulas to the function that is returned."""
        table = pa.table({})
        if self._names:
            with self._reader.reading():
                parts = [part for run in self._runs(rows) for part in self._read(run)]
                table = parts[0] if len(parts) == 1 else pa.concat_tables(parts)
            if table.column_names != self._names:
                table = table.select(self._stored).rename_columns(self._names)
        return partial(self._complete, table, count=len(rows))

    def _runs(self, rows: np.ndarray) -> list[np.ndarray]:
        """Where the file can seek, long gaps between the rows are not read."""
        if self._reader.sequential or not self._reader.file or rows[-1] - rows[0] < 16 * len(rows):
            return [rows]
        gap = _SEEK_BYTES // max(self._reader.row_bytes(self._columns), 1)
        return np.split(rows, np.flatnonzero(np.diff(rows) > gap + 1) + 1)

    def _read(self, rows: np.ndarray) -> list[pa.Table]:
        reader = self._reader
        stop = reader.segments[self._segment] if reader.sequential else int(rows[-1]) + 1
        if self._scan is None:
            self._scan = reader.scan(self._segment, self._columns, range(int(rows[0]), stop, self._step))
        try:
            parts = self._pick(self._scan, rows)
        except BaseException:
            self._scan.close()
            raise
        if rows[-1] + 1 == stop:
            self._scan.close()
            self._scan, self._table, self._end = None, None, 0
        return parts

    def _pick(self, scan: Scan, rows: np.ndarray) -> list[pa.Table]:
        parts = []
        while len(rows):
            while rows[0] >= self._end:
                self._first, self._table = next(scan, (0, None))
                if self._table is None:
                    raise EOFError("it has fewer rows than its header says")
                self._end = self._first + len(self._table)
            count = len(rows) if rows[-1] < self._end else int(np.searchsorted(rows, self._end))
            if rows[count - 1] - rows[0] == count - 1:
                parts.append(self._table.slice(rows[0] - self._first, count))
            else:
                picks = pa.py_buffer(rows[:count] - self._first)  # pa.array would import pandas.
                parts.append(self._table.take(pa.Array.from_buffers(pa.int64(), count, [None, picks])))
            rows = rows[count:]
        return parts


def tables(reader: Reader, names: Sequence[str], step: int = STEP) -> Iterator[pa.Table]:
    """Some columns of a whole file, up to `step` rows at a time."""
    for segment, size in enumerate(reader.segments):
        cursor = Cursor(reader, segment, names, step)
        for start in range(0, size, step):
            yield cursor.take(np.arange(start, min(start + step, size)))


def first_rows(reader: Reader, names: Sequence[str], count: int) -> pa.Table:
    """Up to `count` rows from the start of a file."""
    found = next(tables(reader, names, count), None)
    return (
        pa.table([pa.nulls(0, reader.field(name).type) for name in names], names) if found is None else found
    )


def whole(reader: Reader, names: Sequence[str] | None = None) -> pa.Table:
    """All rows of a small file: these columns, or else every column that can be read."""
    names = [name for name in reader.schema.names if name not in reader.faults] if names is None else names
    parts = list(tables(reader, names, max([*reader.segments, 1])))
    return pa.concat_tables(parts) if parts else first_rows(reader, names, 1)
