"""Arrow IPC files (Feather 2). A record batch is a segment, mapped into memory while it is read."""

import pyarrow as pa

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
    file: File

    def __init__(self, file: File) -> None:
        super().__init__(file)
        with file.native(mapped=True) as source:
            self.schema = pa.ipc.open_file(source).schema
            self.incidental = pandas_index(self.schema)
            options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[len(self.schema) - 1])
            batches = pa.ipc.open_file(source, options=options)
            self.segments = []
            for index in range(batches.num_record_batches):
                batch = batches.get_batch(index)
                self.segments.append(len(batch))
                # What is not a view of the map had to be decompressed, and will be again for every read.
                self.sequential |= any(b and b.size and b.is_mutable for b in batch.column(0).buffers())
        self.sequential |= not file.local

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        fields = [self.schema.get_field_index(name) for name in columns]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with self.file.native(mapped=True) as source:
            batch = pa.ipc.open_file(source, options=options).get_batch(segment)
        batch.validate(full=True)
        yield 0, pa.Table.from_batches([batch])
