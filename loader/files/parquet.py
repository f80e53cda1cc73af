"""Parquet. A row group is a segment, and is streamed, because it may hold a million rows."""

import math
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from loader.files.file import File
from loader.files.footer import Footer
from loader.files.lru import METADATA
from loader.files.memory import pandas_index
from loader.files.reader import Reader, Scan, shared
from loader.files.records import FieldPath, NestedColumns, children, record_in

_PAGE_BYTES = 2**20  # Where the usual writers end a page.
_READER_BYTES = 6000  # pyarrow's own objects for a column that is being read.
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
_COLUMNS_AT_ONCE = 64
_MOST_BYTES = 2**28  # A scan that would hold more is made in several passes over the row group.
_WINDOW_BYTES = 160 * 2**20
_MAX_PASSES = 8
_COLUMNS_IN_A_PASS = 16


def _leaf_schema(footer: pq.FileMetaData) -> pq.ParquetSchema:
    """`footer.schema` would make a cycle, which keeps a dropped footer until a full collection."""
    return pq.ParquetSchema(footer)


def _chunk_statistics(footer: pq.FileMetaData, group: int, leaf: int) -> pq.Statistics | None:
    if not footer.row_group(group).num_rows:
        return None
    chunk = footer.row_group(group).column(leaf)
    if chunk.physical_type != _leaf_schema(footer).column(leaf).physical_type:  # pyarrow would abort below.
        raise ValueError("the footer is damaged: it gives a column two types")
    return chunk.statistics


class _Leaves(NamedTuple):
    """Each column's leaves (Parquet's physical columns), and each leaf's bytes a row: 0 if they vary."""

    of_column: dict[str, range]
    widths: np.ndarray


class _RowGroup(NamedTuple):
    """An open file, and a row group's number in the footer that it was opened with."""

    parquet: pq.ParquetFile
    number: int


class ParquetReader(Reader):
    sequential = True
    file: File

    def __init__(self, file: File, member: str | None = None) -> None:
        super().__init__(file)
        self._footer = Footer(file)
        self.segments = self._footer.rows
        footer = self._footer.whole()
        schema = _leaf_schema(footer).to_arrow_schema()
        self.incidental = pandas_index(schema)
        self._stored = shared(schema.remove_metadata())
        self._nested = NestedColumns(self, self._stored)
        self._leaves = METADATA.get(self._stored, "leaves", partial(self._find_leaves, footer))

    def _find_leaves(self, footer: pq.FileMetaData) -> tuple[_Leaves, int]:
        spans, schema = dict(_spans((), self._stored, 0)), _leaf_schema(footer)
        leaves = map(schema.column, range(len(schema)))
        widths = [0 if leaf.max_repetition_level else _WIDTHS.get(leaf.physical_type, 0) for leaf in leaves]
        places = {name: spans[self._nested.path(name)] for name in self.schema.names}
        return _Leaves(places, np.array(widths)), 200 * len(places)

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        _, window = self._plan(segment, columns, rows.step)
        if window is None:
            with self._row_group(segment) as group:
                yield from self._steps(group, columns, rows.step)
        elif window >= self.segments[segment]:
            yield 0, self._whole(segment, columns)
        else:
            for start in range(rows.start - rows.start % rows.step, rows.stop, window):
                yield from self._window(segment, columns, range(start, start + window, rows.step))

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        return int(self._plan(segment, columns, step)[0])

    def likeness(self, column: str) -> list[Hashable]:
        with self.reading():
            return [(s.min, s.max) if s and s.has_min_max else None for s in self._statistics(column)]

    def has_gaps(self, column: str) -> bool:
        with self.reading():
            return any(stats and stats.null_count for stats in self._statistics(column))

    def _statistics(self, column: str) -> list[pq.Statistics | None]:
        footer, leaves = self._footer.whole(), self._leaves.of_column.get(column, ())
        if len(leaves) != 1 or _leaf_schema(footer).column(leaves[0]).path != column:
            return [None] * len(self.segments)
        if self.file.local:  # It would cost a server a request for each row group.
            self._try_chunks(footer, column)
        return [_chunk_statistics(footer, group, leaves[0]) for group in range(len(self.segments))]

    def _try_chunks(self, footer: pq.FileMetaData, column: str) -> None:
        """Read a value of each row group. Damage then raises, while reading statistics would abort."""
        with self._open(footer) as parquet:
            for group in range(len(self.segments)):
                next(parquet.iter_batches(1, [group], [column], use_threads=False), None)

    @property
    def _buffer_bytes(self) -> int:
        return 2**16 if self.file.local else 2**20

    @contextmanager
    def _row_group(self, segment: int) -> Iterator[_RowGroup]:
        footer, number = self._footer.with_group(segment)
        with self._open(footer) as parquet:
            yield _RowGroup(parquet, number)

    @contextmanager
    def _open(self, footer: pq.FileMetaData) -> Iterator[pq.ParquetFile]:
        with self.file.native() as source:
            yield pq.ParquetFile(
                source,
                metadata=footer,
                read_dictionary=[name for name in self.coded if self._is_plain_text(name)],
                buffer_size=self._buffer_bytes,
                pre_buffer=False,
                page_checksum_verification=True,
            )

    def _is_plain_text(self, name: str) -> bool:
        index = self._stored.get_field_index(name)
        return index >= 0 and self._stored.field(index).type in (pa.string(), pa.large_string())

    def _whole(self, segment: int, columns: list[str]) -> pa.Table:
        """Read a row group, a few columns a call, since pyarrow frees their pages only when a call ends."""
        parts = []
        with self._row_group(segment) as (parquet, number):
            for some in _sets_of(columns, _COLUMNS_AT_ONCE):
                table = parquet.read_row_group(number, self._selectors(parquet, some), use_threads=False)
                parts.append(self._picked(table, some))
        return _side_by_side(parts)

    def _steps(self, group: _RowGroup, columns: list[str], step: int) -> Scan:
        first, selectors = 0, self._selectors(group.parquet, columns)
        for batch in group.parquet.iter_batches(step, [group.number], selectors, use_threads=False):
            yield first, self._picked(pa.Table.from_batches([batch]), columns)
            first += len(batch)

    def _window(self, segment: int, columns: list[str], rows: range) -> Scan:
        """Read part of a row group. pyarrow cannot seek in one, so each column is decoded from its start."""
        held = []
        with self._row_group(segment) as group:
            for some in _sets_of(columns, _COLUMNS_IN_A_PASS):
                held.append(deque(_cut(self._steps(group, some, rows.step), rows)))
        for first in rows[: len(held[0])]:
            yield first, _side_by_side([steps.popleft() for steps in held])

    def _selectors(self, parquet: pq.ParquetFile, columns: list[str]) -> list[str]:
        """What pyarrow is asked for: of a record, just the fields in use.

        It cannot read part of an extension type, which is what awkward writes.
        """
        found = []
        for name in columns:
            top, *path = self._nested.path(name)
            if path and not _has_extension(self._stored.field(top).type):
                leaves = _leaf_schema(parquet.metadata)
                found += [leaves.column(leaf).path for leaf in self._leaves.of_column[name]]
            else:
                found.append(top)
        return list(dict.fromkeys(found))

    def _picked(self, table: pa.Table, columns: list[str]) -> pa.Table:
        table = self._nested.pick(table, columns)
        return table if table.column_names == columns else table.select(columns)

    def _plan(self, segment: int, columns: list[str], step: int) -> tuple[float, int | None]:
        """The bytes that a scan holds, and how many rows it decodes at once: `None` if it streams.

        A streamed column holds its dictionary, a page and a buffer, which can be more than all its values.
        Where both take far too much, the row group is decoded in windows of rows, with a pass for each.
        Only the row group's total size is asked for: pyarrow aborts the process if it is asked about a column
        chunk whose entry in the footer is damaged.
        """
        places, widths = self._leaves
        rows, total = max(self.segments[segment], 1), max(int(self._footer.sizes[segment]), 1)
        fixed, varying = float(widths.sum()) * rows, int((widths == 0).sum())
        # Estimates: the bytes of a leaf of variable width, then each used leaf's decoded and stored bytes.
        share = max((total - fixed) / max(varying, 1), total / len(widths)) if varying else 0
        used = widths[[leaf for name in columns for leaf in places[name]]]
        decoded = np.where(used, used * float(rows), share)
        encoded = np.where(
            used, decoded * min(max(total - share * varying, total / 4) / max(fixed, 1), 1), share
        )
        pages = 2 * np.minimum(encoded, _PAGE_BYTES) + np.minimum(encoded, self._buffer_bytes) + _READER_BYTES
        streamed = pages.sum() + decoded.sum() * min(step / rows, 1)
        known = used.all() or rows <= step  # Lists and text may be far larger than they are stored.
        whole = decoded.sum() + len(used) * _READER_BYTES / 8 if known else math.inf
        best = (whole, rows) if whole <= streamed else (streamed, None)
        if best[0] <= _MOST_BYTES:
            return best
        steps = math.ceil(rows / step / min(math.ceil(decoded.sum() / _WINDOW_BYTES), _MAX_PASSES))
        windowed = decoded.sum() * steps * step / rows + pages.mean() * _COLUMNS_IN_A_PASS
        windowed += len(used) * steps * _READER_BYTES / 8
        return (windowed, steps * step) if windowed < 2 / 3 * best[0] else best


def _sets_of(columns: list[str], size: int) -> list[list[str]]:
    return [columns[start : start + size] for start in range(0, len(columns), size)]


def _side_by_side(parts: list[pa.Table]) -> pa.Table:
    names = [name for part in parts for name in part.column_names]
    return pa.table([column for part in parts for column in part.columns], names)


def _cut(scan: Scan, rows: range) -> Iterator[pa.Table]:
    """Regroup a scan into the steps of `rows`, since pyarrow's batches may be shorter than asked."""
    parts: list[pa.Table] = []
    reached = rows.start
    for first, table in scan:
        while reached < first + len(table):
            parts.append(table.slice(reached - first, rows.step - (reached - rows.start) % rows.step))
            reached += len(parts[-1])
            if not (reached - rows.start) % rows.step:
                yield pa.concat_tables(parts)
                parts = []
                if reached >= rows.stop:
                    return
    if parts:
        yield pa.concat_tables(parts)


def _leaf_count(kind: pa.DataType) -> int:
    return sum(map(_leaf_count, children(kind))) or 1


def _has_extension(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) or any(map(_has_extension, children(kind)))


def _spans(path: FieldPath, fields: Iterable[pa.Field], first: int) -> Iterator[tuple[FieldPath, range]]:
    """The path of each field and of all below it, with the positions of its leaves."""
    for field in fields:
        span = range(first, first + _leaf_count(field.type))
        yield (*path, field.name), span
        yield from _spans((*path, field.name), record_in(field.type) or (), first)
        first = span.stop
