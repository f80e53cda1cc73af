"""Arrow IPC, in its file (Feather 2) and streaming formats. Files are mapped only to find their buffers."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.fields.block import offsets_of, owner
from loader.files import buffers
from loader.files.cursor import tables
from loader.files.file import File
from loader.files.memory import from_table, pandas_index
from loader.files.reader import Reader, Scan, shared, windows
from loader.files.records import NestedColumns

_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def open_arrow(file: File, member: str | None = None) -> Reader:
    with file.native(mapped=True) as source:
        is_stream = source.read(6) != b"ARROW1"
        source.seek(0)
        if not is_stream:
            opened = pa.ipc.open_file(source, options=_OPTIONS)
            batches = map(opened.get_batch, range(opened.num_record_batches))
            return ArrowReader(
                file, opened.schema, _Layout.of(file, source, opened.schema, batches), is_stream
            )
        opened = pa.ipc.open_stream(source, options=_OPTIONS)
        if layout := _Layout.of(file, source, opened.schema, opened):
            return ArrowReader(file, opened.schema, layout, is_stream)
    with file.native() as source:
        table = pa.ipc.open_stream(source, options=_OPTIONS).read_all()  # It has no index to seek by.
    table.validate(full=True)
    return from_table(table, file)


class _Layout:
    """Where the buffers of each batch and column lie in a local file that is not compressed."""

    def __init__(self, schema: pa.Schema) -> None:
        self.sizes: list[int] = []
        self.sliceable = [buffers.is_sliceable(kind) for kind in schema.types]
        self._places: list[tuple[np.ndarray, np.ndarray]] = []
        self._dictionaries: dict[tuple[int, int], pa.Array] = {}

    @classmethod
    def of(
        cls, file: File, mapped: pa.NativeFile, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
    ) -> "_Layout | None":
        """`None` if the file is remote or empty, or compressed, which puts its buffers outside the map."""
        if not file.local:
            return None
        position = mapped.tell()
        mapped.seek(0)
        base = mapped.read_buffer(1).address
        mapped.seek(position)
        layout = cls(schema)
        copies: dict[Hashable, pa.Array] = {}
        for number, batch in enumerate(batches):
            found = [buffers.places(column, base) for column in batch.columns]
            spans = np.array([n for column in found for n in column], np.int64).reshape(-1, 2)
            if ((spans[:, 0] < 0) | (spans.sum(axis=1) > file.size)).any() or not (number or spans.any()):
                return None
            layout.sizes.append(len(batch))
            layout._places.append((spans, offsets_of(list(map(len, found))) // 2))
            for index, column in enumerate(batch.columns):
                if isinstance(column, pa.DictionaryArray) and layout.sliceable[index]:
                    dictionary = column.dictionary
                    key = (index, len(dictionary), *buffers.places(dictionary, base))
                    if key not in copies or not all(0 <= n <= file.size for n in key[2:]):
                        dictionary.validate(full=True)
                        copies[key] = pa.array(dictionary.to_pylist(), dictionary.type)
                    layout._dictionaries[number, index] = copies[key]
        return layout if layout.sizes else None

    def read(self, source: pa.NativeFile, batch: int, index: int, kind: pa.DataType, rows: range) -> pa.Array:
        spans, firsts = self._places[batch]
        own = iter(spans[firsts[index] : firsts[index + 1]].tolist())
        if not isinstance(kind, pa.DictionaryType):
            return buffers.read(source, kind, own, rows.start, rows.stop)
        indices = buffers.read(source, kind.index_type, own, rows.start, rows.stop)
        return pa.DictionaryArray.from_arrays(indices, self._dictionaries[batch, index], ordered=kind.ordered)


class ArrowReader(Reader):
    """Reads any rows if there is a layout, or else whole batches. The streaming format is one segment."""

    file: File

    def __init__(self, file: File, stored: pa.Schema, layout: _Layout | None, is_stream: bool) -> None:
        super().__init__(file)
        self._stored, self._layout, self._is_stream = shared(stored), layout, is_stream
        self.incidental = pandas_index(stored)
        self._nested = NestedColumns(self, stored)
        self.sequential = layout is None
        if layout is None:
            with file.native() as source:
                batches = _open_columns(source, list(range(len(stored)))[-1:])
                self._sizes = [len(batches.get_batch(index)) for index in range(batches.num_record_batches)]
        else:
            self._sizes = layout.sizes
        self._firsts = offsets_of(self._sizes)
        self.segments = [sum(self._sizes)] if is_stream else self._sizes

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        names = self._nested.tops(columns)
        with self.file.native() as source:
            for batch, first, part in self._batch_ranges(segment, rows):
                for start, table in self._scan_batch(source, batch, names, part):
                    table.validate(full=True)
                    yield first + start, self._nested.pick(table, columns)

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        return super().cursor_bytes(segment, columns, self.segments[segment] if self.sequential else step)

    def likeness(self, column: str) -> list[Hashable]:
        if self._is_stream or not pa.types.is_primitive(self.schema.field(column).type):
            return super().likeness(column)
        with self.reading():
            return [self._value_range(segment, column) for segment in range(len(self.segments))]

    def has_gaps(self, column: str) -> bool:
        return bool(self.file.local) and any(table.column(0).null_count for table in tables(self, [column]))

    def _value_range(self, segment: int, column: str) -> Hashable:
        size = self.segments[segment]
        if not size:
            return None, None
        [(_, table)] = self.scan(segment, [column], range(0, size, size))
        return tuple(pc.min_max(table.column(0)).as_py().values())

    def _batch_ranges(self, segment: int, rows: range) -> Iterator[tuple[int, int, range]]:
        """For each batch with some of these rows: its number, its first row, and those rows within it."""
        if not self._is_stream:
            yield segment, 0, rows
            return
        for batch in range(owner(self._firsts, rows.start), len(self._sizes)):
            first = int(self._firsts[batch])
            if first >= rows.stop:
                return
            stop = min(rows.stop - first, self._sizes[batch])
            yield batch, first, range(max(rows.start - first, 0), stop, rows.step)

    def _scan_batch(self, source: pa.NativeFile, batch: int, names: list[str], rows: range) -> Scan:
        """Rows of stored columns, not yet validated: in steps if the layout allows, or else all at once."""
        layout, indices = self._layout, [self._stored.get_field_index(name) for name in names]
        if layout and all(layout.sliceable[index] for index in indices):
            columns = [(index, self._stored.field(index).type) for index in indices]
            for start, stop in windows(rows):
                arrays = [layout.read(source, batch, i, kind, range(start, stop)) for i, kind in columns]
                yield start, pa.table(arrays, names)
        else:
            table = self._whole(source, batch, indices).select(names)
            yield rows.start, table.slice(rows.start, rows.stop - rows.start)

    def _whole(self, source: pa.NativeFile, batch: int, indices: list[int]) -> pa.Table:
        source.seek(0)
        if self._is_stream:
            found = next(islice(pa.ipc.open_stream(source, options=_OPTIONS), batch, None))
        else:
            found = _open_columns(source, indices).get_batch(batch)
        found.validate()
        return pa.Table.from_batches([found])


def _open_columns(source: pa.NativeFile, indices: list[int]) -> pa.ipc.RecordBatchFileReader:
    return pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=indices))
