"""The one model of columns that every format fills: names, types, segments, and rows as Arrow tables."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from weakref import WeakValueDictionary

import pyarrow as pa

from loader.errors import DataError, listing, missing_name
from loader.files.file import File, blamed_on
from loader.files.lru import METADATA

Scan = Generator[tuple[int, pa.Table], None, None]
IN_MEMORY = "data in memory"
INDEX_COLUMN = "__index_level_0__"

_OPEN_FILE_BYTES = 2**17
_EXPANSION = 2  # The typical compression ratio of numbers.
_SCHEMAS: WeakValueDictionary[bytes, pa.Schema] = WeakValueDictionary()


class Reader(ABC):
    """One file, or one table in memory. A column that cannot be read is an error only once it is used.

    Attributes:
        schema: every column, those with a fault too.
        segments: the rows in each part that can be read without the others.
        sequential: whether a segment has to be read from its start.
        aliases: other names, each with the columns that it fits: short names of fields, and full paths.
        incidental: columns that are no features unless the user names them, such as an index.
        unlisted: as `incidental`, but the user may expect them among the features, and is told of them.
        demoted: the incidental columns that were default features in release 0.1.0.
        coded: columns of few distinct values, which `scan` may give as dictionaries where that is faster.
        faults: the columns that cannot be read, each with the cause.
        lengths: the rows of each column, in formats where they can differ. `narrow` settles on one.
        sparse_width: for a sparse matrix, its columns; the rows are then "indices" and "values" lists.
    """

    schema: pa.Schema
    segments: list[int]
    sequential = False
    aliases: Mapping[str, Sequence[str]] = {}
    incidental: frozenset[str] = frozenset()
    unlisted: frozenset[str] = frozenset()
    demoted: frozenset[str] = frozenset()
    coded: frozenset[str] = frozenset()
    faults: Mapping[str, str] = {}
    lengths: Mapping[str, int] = {}
    sparse_width: int | None = None

    def __init__(self, file: File | None) -> None:
        self.file = file
        self.name = file.name if file else IN_MEMORY

    @abstractmethod
    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        """Yield (first row, table) in order, covering `rows`, in steps of about `rows.step`."""

    def settle(
        self, types: Mapping[str, pa.DataType], faults: Mapping[str, str], lengths: Mapping[str, int]
    ) -> None:
        """Set the schema and the row count of a file whose columns are separate arrays, as one segment."""
        self.faults = faults
        self.lengths = {name: rows for name, rows in lengths.items() if name not in faults}
        if not self.lengths:
            causes = (f"column {name!r} {cause}" for name, cause in faults.items())
            raise DataError(f"{self.name}: {next(causes, 'it has no array with rows')}")
        self.segments = [next(iter(self.lengths.values()))]
        self.schema = pa.schema({**types, **dict.fromkeys(faults, pa.null())})

    def narrow(self, named: Sequence[str]) -> None:
        """Learn which columns are in use, once the file is open.

        Where columns differ in length, the first of these gives the row count, and the others become faults.
        """
        if len(set(self.lengths.values())) < 2:
            return
        chosen = self.first_of(named)
        if chosen is None:
            usual = {name: rows for name, rows in self.lengths.items() if name not in self.incidental}
            if len(set(usual.values())) != 1:
                counts = listing(f"{name} has {rows:,}" for name, rows in usual.items())
                raise DataError(
                    f"{self.name}: the arrays must have one number of rows, but {counts}. "
                    "Name those to use in columns=."
                )
            chosen = next(iter(usual))
        self.segments = [self.lengths[chosen]]
        others = {
            name: f"has {rows:,} rows, but {chosen!r} has {self.segments[0]:,}"
            for name, rows in self.lengths.items()
            if rows != self.segments[0]
        }
        self.faults = {**self.faults, **others}
        self.unlisted |= others.keys() - self.incidental

    # Names.

    @property
    def names(self) -> list[str]:
        return self.schema.names

    def field(self, name: str) -> pa.Field:
        """The column of this name or alias, in any letter case if that is unambiguous."""
        column = self.resolve(name)
        if column in self.faults:
            raise DataError(f"{self.name}: column {column!r} {self.faults[column]}")
        return self.schema.field(column)

    def resolve(self, name: str) -> str:
        """The name that the schema has for a column."""
        found = self.fitting(name)
        if not found:
            raise missing_name(self.name, "column", name, self.names)
        if len(found) > 1:
            which = f": {listing(found)}. Name one of them" if len(set(found)) > 1 else ""
            raise DataError(f"{self.name}: {len(found)} columns are called {name!r}{which}")
        return found[0]

    def fitting(self, name: str) -> Sequence[str]:
        """The columns that a name matches: exactly, or else as an alias, or else in any letter case."""
        exact = [name] * len(self.schema.get_all_field_indices(name))
        return exact or self.aliases.get(name) or self._fitting_any_case(name.casefold())

    def has(self, *names: str) -> bool:
        return all(map(self.fitting, names))

    def offers(self, name: str) -> bool:
        """Whether a column may take a role, such as the label's, by its name alone."""
        found = self.fitting(name)
        return bool(found) and (len(found) > 1 or found[0] not in self.unlisted | self.incidental)

    def first_of(self, names: Iterable[str]) -> str | None:
        """The first column in `lengths` that one of these names matches unambiguously."""
        found = (self.fitting(name) for name in names)
        return next(
            (columns[0] for columns in found if len(columns) == 1 and columns[0] in self.lengths), None
        )

    def _fitting_any_case(self, folded: str) -> Sequence[str]:
        columns = METADATA.get(self.schema, "folded", partial(_folded_names, self.schema)).get(folded)
        return columns or self._folded_aliases.get(folded, ())

    @cached_property
    def _folded_aliases(self) -> dict[str, Sequence[str]]:
        return {alias.casefold(): columns for alias, columns in self.aliases.items()}

    # Columns that are worked out from others.

    @property
    def stored(self) -> "Reader":
        """The reader of what is in the file."""
        return self

    def is_computed(self, name: str) -> bool:
        """Whether a column's type is known only once a user's formula has run."""
        return False

    def inputs(self, names: Sequence[str]) -> list[str]:
        """The columns of `stored` that these come from."""
        return list(names)

    def complete(self, table: pa.Table, names: Sequence[str], count: int) -> pa.Table:
        """These columns, given `count` rows of their `inputs`."""
        return table

    def index_of(self, names: Sequence[str]) -> str | None:
        """If an index has picked the items of these list columns out of longer lists, its column."""
        return None

    # What reading costs.

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        """The memory that a scan of these columns holds between two of its steps."""
        return self.row_bytes(columns) * min(step, self.segments[segment]) + _OPEN_FILE_BYTES

    def row_bytes(self, columns: list[str]) -> int:
        """About what is read for one row. Lists and text are judged by their share of the file."""
        widths = [_width(self.schema.field(name).type) for name in columns]
        size = sum(width or 0 for width in widths)
        if None in widths and self.file:
            size += (
                _EXPANSION
                * self.file.size
                * widths.count(None)
                // (self._variable_width_columns * sum(self.segments) or 1)
            )
        return size

    @cached_property
    def _variable_width_columns(self) -> int:
        return sum(_width(kind) is None for kind in self.schema.types)

    # Hints about the values, and help for error messages.

    def likeness(self, column: str) -> list[Hashable]:
        """For each segment, a summary of a column's values, such as their range. `None` if unknown."""
        return [None] * len(self.segments)

    def has_gaps(self, column: str) -> bool:
        """Whether a column has nulls, as far as that can be told quickly."""
        return False

    def place(self, row: int) -> str:
        """A row, as error messages name it."""
        return f"{self.name}, row {row}"

    def first_text(self, column: str) -> str:
        """For error messages, the first cell of a column that is no number, if the format can tell."""
        return ""

    def digest(self) -> str:
        """A hash of the data, by which a saved state knows its dataset."""
        return self.file.digest() if self.file else ""

    def reading(self) -> AbstractContextManager[None]:
        return self.file.reading() if self.file else blamed_on(self.name)


def shared(schema: pa.Schema) -> pa.Schema:
    """One object for all equal schemas, since a thousand wide files would otherwise hold a copy each."""
    return _SCHEMAS.setdefault(hashlib.sha256(schema.serialize()).digest(), schema)


def _folded_names(schema: pa.Schema) -> tuple[dict[str, list[str]], int]:
    folded: dict[str, list[str]] = {}
    for name in schema.names:
        folded.setdefault(name.casefold(), []).append(name)
    return folded, 250 * len(folded)


def _width(kind: pa.DataType) -> int | None:
    """The bytes of one value, where they are fixed."""
    if pa.types.is_fixed_size_list(kind):
        item = _width(kind.value_type)
        return item and item * kind.list_size
    return max(kind.bit_width // 8, 1) if pa.types.is_primitive(kind) and kind != pa.null() else None


def windows(rows: range) -> Generator[tuple[int, int], None, None]:
    """The (start, stop) of each step through `rows`."""
    for start in rows:
        yield start, min(start + rows.step, rows.stop)
