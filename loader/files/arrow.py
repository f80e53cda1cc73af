"""Arrow IPC files (Feather 2). A record batch is a segment, mapped into memory while it is read."""

from collections.abc import Hashable

import pyarrow as pa
import pyarrow.compute as pc

from loader.files.file import File
from loader.files.memory import from_table, pandas_index
from loader.files.reader import Reader, Scan

_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def open_arrow(file: File, member: str | None = None) -> Reader:
    with file.native(mapped=True) as source:
        if source.read(6) == b"ARROW1":
            return ArrowReader(file)
        source.seek(0)
        table = pa.ipc.open_stream(source, options=_OPTIONS).read_all()  # The stream form has no index.
    table.validate(full=True)
    return from_table(table, file)


class ArrowReader(Reader):
    """Rows are views of the mapped file, unless it is compressed or remote: then a batch is read whole."""

    file: File

    def __init__(self, file: File) -> None:
        super().__init__(file)
        with file.native(mapped=True) as source:
            batches = pa.ipc.open_file(source, options=_OPTIONS)
            self.schema = batches.schema
            self.incidental = pandas_index(self.schema)
            count = batches.num_record_batches
            columns = batches.get_batch(0).columns if count and file.local else []
            buffers = [buffer for column in columns for buffer in column.buffers() if buffer and buffer.size]
            self.sequential = not buffers or any(buffer.is_mutable for buffer in buffers)
            batches = self._batches(source, self.schema.names[-1:])
            self.segments = [len(batches.get_batch(index)) for index in range(count)]

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        with self.file.native(mapped=True) as source:
            batch = self._batches(source, columns).get_batch(segment)
        batch.validate()
        batch = batch.select(columns).slice(rows.start, rows.stop - rows.start)
        batch.validate(full=True)
        yield rows.start, pa.Table.from_batches([batch])

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        return super().cursor_bytes(segment, columns, self.segments[segment] if self.sequential else step)

    def likeness(self, column: str) -> list[Hashable]:
        with self.reading(), self.file.native(mapped=True) as source:
            batches = self._batches(source, [column])
            found = (batches.get_batch(index).select([column]) for index in range(len(self.segments)))
            return [_value_range(batch) for batch in found]

    def _batches(self, source: pa.NativeFile, columns: list[str]) -> pa.ipc.RecordBatchFileReader:
        """Naming the columns saves decompressing the others, but makes pyarrow copy what it could map."""
        fields = [self.schema.get_field_index(name) for name in columns] if self.sequential else None
        return pa.ipc.open_file(
            source, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        )


def _value_range(batch: pa.RecordBatch) -> Hashable:
    batch.validate(full=True)
    return (
        tuple(pc.min_max(batch.column(0)).as_py().values())
        if pa.types.is_primitive(batch.schema[0].type)
        else None
    )
