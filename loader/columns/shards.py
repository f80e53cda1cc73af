"""The files of a dataset, opened: their readers, their segments, and where each example is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import formulas, opening, store, targets
from loader.columns.catalog import Catalog, distinct
from loader.columns.expected import Expected
from loader.columns.origins import Origins
from loader.columns.targets import Target
from loader.columns.text_columns import Names
from loader.errors import DataError, RowError
from loader.fields.block import offsets_of, owner
from loader.files.cursor import STEP, Cursor
from loader.files.formats import Formats
from loader.files.reader import Reader
from loader.kind import Kind


class Shards(Kind):
    """A kind whose examples are the rows of some files with named columns. See `opening.open_all`.

    Attributes:
        readers: one for each file that has rows, with its constant and defined columns.
        entries: for each reader, what the source says of its file.
        saved: for each reader, the store that it is, or `None`.
        forms: one reader for each schema.
        catalog: the dataset's type for each column.
        defined: the formulas of `define=`.
        expected: what a recipe expects of the source.
        noun: what messages call an example.
    """

    noun: str

    def __init__(
        self,
        source: Any,
        formats: Formats,
        from_memory: Callable[[Any], Reader],
        define: Mapping[str, Any] | None,
        named: Sequence[str],
        names: Names,
    ) -> None:
        self.defined, self.expected = formulas.parse(define), Expected.of(source)
        self.readers, self.entries = opening.open_all(
            self.expected, formats, from_memory, self.defined, named, names
        )
        self.forms = distinct(self.readers)
        self.catalog = Catalog(self.forms)
        self.saved = [store.saved(reader) for reader in self.readers]
        self.origins = Origins(self.readers, self.saved)
        self._segments = [
            (file, part) for file, reader in enumerate(self.readers) for part in range(len(reader.segments))
        ]
        self.segment_sizes = [size for reader in self.readers for size in reader.segments]
        self.sequential = np.array([self.readers[file].sequential for file, _ in self._segments], bool)
        self._first_ids = offsets_of(self.segment_sizes)

    # What a subclass may know of labels and weights.

    def own_label(self, reader: Reader) -> Target | None:
        """The label that a file has by its format."""
        return None

    def own_weight(self, reader: Reader) -> Target | None:
        """The weight that a file has by its format."""
        return None

    def several_labels(self, reader: Reader, names: Sequence[str]) -> Target:
        """The label that a list of columns makes."""
        return targets.one_hot(reader, names)

    # The files together.

    def with_inputs(self, names: Sequence[str]) -> list[str]:
        """These columns, and those that they are defined from."""
        return formulas.with_inputs(self.defined, names)

    def agreed(self, what: str, found: Sequence[Any], among: Sequence[Reader] = ()) -> Any:
        """The value that all files have in common, given one a file, or one for each of `among`."""
        for reader, value in zip(among or self.readers, found, strict=True):
            if value != found[0]:
                raise DataError(
                    f"{reader.name}: files disagree on {what}: {value} here, "
                    f"{found[0]} in {self.readers[0].name}"
                )
        return found[0]

    def origin(self) -> str:
        """The source, in a few words."""
        return self.readers[0].name if len(self.readers) == 1 else f"{len(self.readers):,} files"

    def fingerprint(self) -> str:
        return " ".join(
            f"{reader.digest()}:{entry.label if entry.label is None else float(entry.label)}"
            + "".join(f":{name}={value}" for name, value in sorted(entry.constants.items()))
            for reader, entry in zip(self.readers, self.entries, strict=True)
        )

    def members(self) -> list[str | None]:
        """For each file, the tree or key that the source names after a colon, less any cycle number."""
        return [entry.member and entry.member.partition(";")[0].strip("/") for entry in self.entries]

    # Reading a few columns of many examples.

    def pieces(
        self, segment: int, rows: np.ndarray, names: Sequence[str]
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Ascending rows of a segment, a bounded number at a time, as their ids and a table."""
        file, part = self._segments[segment]
        cursor = Cursor(self.readers[file], part, names, STEP)
        for start in range(0, len(rows), STEP):
            some = rows[start : start + STEP]
            yield some + self._first_ids[segment], cursor.take(some)

    def tables(self, ids: np.ndarray, names: Sequence[str]) -> Iterator[pa.Table]:
        """The same for ascending ids from any segments."""
        edges = np.searchsorted(ids, self._first_ids)
        for segment in np.flatnonzero(np.diff(edges)).tolist():
            rows = ids[edges[segment] : edges[segment + 1]] - self._first_ids[segment]
            yield from (table for _, table in self.pieces(segment, rows, names))

    # Where an example is.

    def file_of(self, segment: int) -> int:
        return self._segments[segment][0]

    def place(self, number: int) -> str:
        """The example with this id, as error messages name it."""
        segment = owner(self._first_ids, number)
        file, part = self._segments[segment]
        return self.readers[file].place(int(number - self._first_ids[segment - part]))

    @contextmanager
    def placing_errors(self, file: int, ids: np.ndarray) -> Iterator[None]:
        """Name the file and row in an error about one of these examples."""
        try:
            yield
        except RowError as error:
            raise DataError(f"{self.place(ids[error.row])}: {error}") from None
        except pa.ArrowException as error:  # Such as text that is not UTF-8.
            raise DataError(f"{self.readers[file].name}: cannot be read: {error}") from error

    def first_places(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these examples were before any `save`: positions in `origins.files`, and rows."""
        return self.origins.of(ids, self.tables)

    def locate(self, segment: int, row: int) -> tuple[str | None, int]:
        files, rows = self.first_places(self._first_ids[segment : segment + 1] + row)
        return self.origins.files[files[0]], int(rows[0])
