"""Parquet. A row group is a segment, and is streamed, because it may hold a million rows."""

from collections.abc import Hashable
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from loader.files.file import File
from loader.files.memory import pandas_index
from loader.files.reader import Reader, Scan


@lru_cache(maxsize=64)  # A footer can take megabytes, so only those of files in use are kept.
def _footer(file: File) -> pq.FileMetaData:
    with file.native() as source:
        return pq.ParquetFile(source).metadata


class ParquetReader(Reader):
    sequential = True
    file: File

    def __init__(self, file: File, member: str | None = None) -> None:
        super().__init__(file)
        footer = _footer(file)
        schema = footer.schema.to_arrow_schema()
        self.incidental = pandas_index(schema)
        self.schema = schema.remove_metadata()
        self.segments = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        with self.file.native() as source:
            parquet = pq.ParquetFile(
                source,
                metadata=_footer(self.file),
                buffer_size=2**16 if self.file.local else 2**20,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            first = 0
            for batch in parquet.iter_batches(rows.step, [segment], columns, use_threads=False):
                yield first, pa.Table.from_batches([batch])
                first += len(batch)

    def likeness(self, column: str) -> list[Hashable]:
        with self.reading():
            footer = _footer(self.file)
        paths = [footer.schema.column(index).path for index in range(footer.num_columns)]
        if column not in paths:
            return super().likeness(column)
        found = [
            footer.row_group(g).column(paths.index(column)).statistics for g in range(len(self.segments))
        ]
        return [(stats.min, stats.max) if stats and stats.has_min_max else None for stats in found]
