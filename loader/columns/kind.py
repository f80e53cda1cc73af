"""A kind whose examples are the rows of files with named columns."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import sizes, targets, values
from loader.columns.targets import Target
from loader.engine.block import KEPT, LABELS, WEIGHTS, Block, offsets_of, owner
from loader.engine.kind import Cursor, Kind
from loader.errors import DataError, RowError
from loader.files import reader as readers
from loader.files.file import File
from loader.files.finding import find
from loader.files.formats import Formats, open_file
from loader.files.reader import Reader

# With few files, each is a group of its own, since files are often one class each.
_MAX_FILE_GROUPS = 16
_MAX_GROUPS = 48
_SCALAR_STEP = 2**14
BLOCK_BYTES = 2**23
CHUNK_BYTES = 2**28


def name_list(argument: str | Sequence[str], role: str) -> list[str]:
    names = [argument] if isinstance(argument, str) else list(argument)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"{role} takes distinct column names, not {argument!r}")
    return names


class ColumnKind(Kind):
    """Opens the files, and reads labels, weights and kept columns. A subclass decodes the rest.

    A subclass sets `block_size` and `chunk_size` for its own entries. Kept columns and wide labels then
    make `chunk_size` smaller, and `read_size`, the most examples that a read should take. `block_size`
    stays as it is, because saved states depend on it.
    """

    def __init__(
        self,
        source: Any,
        formats: Formats,
        from_memory: Callable[[Any], Reader],
        label: Any,
        weight: Any,
        keep: str | Sequence[str],
    ) -> None:
        entries = find(source, formats.keys())
        opened = [
            open_file(e.data, e.member, formats) if isinstance(e.data, File) else from_memory(e.data)
            for e in entries
        ]
        # A file with no rows has nothing to disagree about.
        used = [i for i, reader in enumerate(opened) if sum(reader.segments)] or [0]
        self.readers = [opened[i] for i in used]
        self._mapped = [entries[i].label for i in used]
        self._places = [
            (i, part) for i, reader in enumerate(self.readers) for part in range(len(reader.segments))
        ]
        self.segment_sizes = [size for reader in self.readers for size in reader.segments]
        self.sequential = np.array([self.readers[i].sequential for i, _ in self._places], bool)
        self._first_ids = offsets_of(self.segment_sizes)
        self.keep = self.kept_types(name_list(keep, "keep"))
        self.labels = self._labels(label)
        self.weights = self._weights(weight)
        self.groups = self._groups()
        self.fit_sizes()

    # For subclasses.

    @abstractmethod
    def needs(self, file: int) -> Sequence[str]:
        """The columns that `decode` needs from a file."""

    @abstractmethod
    def decode(self, file: int, table: pa.Table) -> Block:
        """The kind's own entries of a block. Raises `RowError` for a bad row."""

    def own_label(self, reader: Reader) -> Target | None:
        """The label that a file has by its format."""
        return None

    def own_weight(self, reader: Reader) -> Target | None:
        return None

    def several_labels(self, reader: Reader, names: Sequence[str]) -> Target:
        return targets.one_hot(reader, names)

    def agreed(self, what: str, found: Sequence[Any]) -> Any:
        """The value that all files have in common, given one a file."""
        for reader, value in zip(self.readers, found, strict=True):
            if value != found[0]:
                raise DataError(
                    f"{reader.name}: files disagree on {what}: {value} here, "
                    f"{found[0]} in {self.readers[0].name}"
                )
        return found[0]

    def target_columns(self, file: int) -> list[str]:
        return [
            name for target in (self.labels[file], self.weights[file]) if target for name in target.columns
        ]

    def kept_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        return {name: self._kept_type(name) for name in names}

    def fit_sizes(self) -> None:
        """Count the kept columns and labels in. Call it again after changing `keep` or the sizes."""
        shape = self.labels[0].shape if self.labels[0] else ()
        self._bytes_beside = sizes.kept_bytes(self.readers, self.keep) + 8 * (math.prod(shape) - 1)
        self.chunk_size = self._fewer(self.own_chunk_size(), CHUNK_BYTES)

    def own_chunk_size(self) -> int:
        """The default `chunk_size` when nothing is kept."""
        return type(self).chunk_size

    def _fewer(self, rows: int, budget: int) -> int:
        """How many examples fit `budget`, which `rows` of them fill when nothing is kept."""
        return max(rows * budget // (budget + rows * self._bytes_beside), 1)

    def origin(self) -> str:
        """The source, in a few words."""
        return self.readers[0].name if len(self.readers) == 1 else f"{len(self.readers):,} files"

    def place(self, number: int) -> str:
        """The example with this id, as error messages name it."""
        segment = owner(self._first_ids, number)
        _, row = self.locate(segment, int(number - self._first_ids[segment]))
        return self.readers[self._places[segment][0]].place(row)

    # The interface of a kind.

    def cursor(self, segment: int) -> Cursor:
        file, part = self._places[segment]
        cursor = readers.Cursor(self.readers[file], part, self._in_use(file), self.read_size)
        return lambda rows: partial(self._decode, segment, rows, cursor.take(rows))

    @property
    def read_size(self) -> int:
        fitting = self._fewer(self.block_size, BLOCK_BYTES)
        return self.block_size if 2 * fitting > self.block_size else fitting

    @cached_property
    def cursor_bytes(self) -> np.ndarray:  # type: ignore[override]
        def estimate(file: int, part: int) -> int:
            reader = self.readers[file]
            columns = list({reader.field(name).name for name in self._in_use(file)})
            with reader.reading():
                return reader.cursor_bytes(part, sorted(columns), self.read_size)

        return sizes.cursor_bytes(self.readers, estimate)

    def targets(self, segment: int, rows: np.ndarray) -> Block:
        table = self._scalars(segment, rows, self.target_columns(self._places[segment][0]))
        with self._placed(segment, rows):
            return self._targets(segment, rows, table)

    def columns(self, segment: int, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        reader = self.readers[self._places[segment][0]]
        table = self._scalars(segment, rows, [name for name in names if name in self._stored_columns])
        with reader.reading():
            found = [
                values.unwrapped(table[name])
                if name in self._stored_columns
                else self.targets(segment, rows)[LABELS]
                for name in names
            ]
            return pa.table(found, names).cast(pa.schema([self.schema.field(name) for name in names]))

    @cached_property
    def schema(self) -> pa.Schema:
        """The scalar columns that all files have, and "label" for labels that no column has by that name."""
        fields = dict(self._stored_columns)
        if self.labels[0] and not self.labels[0].shape:
            fields.setdefault("label", pa.int64() if self.labels[0].whole else pa.float64())
        return pa.schema(fields)

    def locate(self, segment: int, row: int) -> tuple[str | None, int]:
        file, part = self._places[segment]
        reader = self.readers[file]
        return reader.name if reader.file else None, int(
            self._first_ids[segment] - self._first_ids[segment - part]
        ) + row

    def fingerprint(self) -> str:
        pairs = zip(self.readers, self._mapped, strict=True)
        return " ".join(
            f"{reader.digest()}:{label if label is None else float(label)}" for reader, label in pairs
        )

    # Reading.

    def _in_use(self, file: int) -> list[str]:
        return [*self.needs(file), *self.target_columns(file), *self.keep]

    def _decode(self, segment: int, rows: np.ndarray, table: pa.Table) -> Block:
        with self._placed(segment, rows):
            kept = {KEPT + name: _kept(table[name], name, kind) for name, kind in self.keep.items()}
            return {
                **self._targets(segment, rows, table),
                **kept,
                **self.decode(self._places[segment][0], table),
            }

    def _targets(self, segment: int, rows: np.ndarray, table: pa.Table) -> Block:
        file = self._places[segment][0]
        ids = rows + self._first_ids[segment]
        block = {}
        if label := self.labels[file]:
            found = label.read(table, ids)
            values.require_finite(found, "the label")
            block[LABELS] = values.as_int64(found, "the label") if label.whole else found
        if weight := self.weights[file]:
            block[WEIGHTS] = values.as_float32(weight.read(table, ids))
            values.require_finite(block[WEIGHTS], "the weight")
        return block

    def _scalars(self, segment: int, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        file, part = self._places[segment]
        return readers.Cursor(self.readers[file], part, names, _SCALAR_STEP).take(rows)

    @contextmanager
    def _placed(self, segment: int, rows: np.ndarray) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise DataError(f"{self.place(self._first_ids[segment] + rows[error.row])}: {error}") from None

    # Opening.

    def _labels(self, label: Any) -> list[Target | None]:
        found: list[Target | None]
        if self._mapped[0] is not None:
            if label is not None:
                raise ValueError("give the labels either in the mapping or as label=, not both")
            found = [targets.constant(value) for value in np.array(self._mapped)]
        elif label is None:
            found = [self.own_label(reader) for reader in self.readers]
        elif isinstance(label, str):
            found = [targets.column(reader, label, "label") for reader in self.readers]
        elif names := targets.names_in(label):
            found = [self.several_labels(reader, names) for reader in self.readers]
        else:
            found = [targets.given(label, "label", int(self._first_ids[-1]))] * len(self.readers)
        self.agreed("the labels", [_described(target) for target in found])
        return found

    def _weights(self, weight: Any) -> list[Target | None]:
        found: list[Target | None]
        if weight is None:
            found = [self.own_weight(reader) for reader in self.readers]
            self.agreed("having weights", [target is not None for target in found])
        elif isinstance(weight, str):
            found = [targets.column(reader, weight, "weight") for reader in self.readers]
        else:
            found = [targets.given(weight, "weight", int(self._first_ids[-1]))] * len(self.readers)
        if any(target and target.shape for target in found):
            raise DataError("there must be one weight an example")
        return found

    def _kept_type(self, name: str) -> pa.DataType:
        kind = _common_type([reader.field(name).type for reader in self.readers])
        if kind is None:
            self.agreed(f"the type of {name!r}", [reader.field(name).type for reader in self.readers])
        if values.fixed_shape(kind) is None:
            raise DataError(
                f"{self.readers[0].name}: keep takes per-example columns, but {name!r} holds lists"
            )
        return kind

    @cached_property
    def _stored_columns(self) -> dict[str, pa.DataType]:
        distinct = list({reader.schema: reader for reader in self.readers}.values())
        names = [
            field.name for field in distinct[0].schema if not pa.types.is_nested(values.plain(field.type))
        ]
        types = {
            name: _common_type([reader.field(name).type for reader in distinct])
            for name in names
            if all(reader.has(name) for reader in distinct)
        }
        return {name: kind for name, kind in types.items() if kind is not None}

    def _groups(self) -> list[int] | None:
        """Group the segments by what is known of their classes without reading them."""
        hints: list[Hashable] = []
        for reader, label, mapped in zip(self.readers, self.labels, self._mapped, strict=True):
            if label and label.whole and len(label.columns) == 1:
                hints += reader.likeness(reader.field(label.columns[0]).name)
            else:
                hints += [mapped] * len(reader.segments)
        files = [file for file, _ in self._places]
        choices: list[tuple[Sequence[Hashable], int]] = [
            (list(zip(files, hints, strict=True)), _MAX_FILE_GROUPS),
            (hints, _MAX_GROUPS),
            (files, _MAX_FILE_GROUPS),
        ]
        for keys, limit in choices:
            numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
            if 1 < len(numbers) <= limit:
                return [numbers[key] for key in keys]
        return None


def _described(label: Target | None) -> str:
    if label is None:
        return "none"
    return ("classes" if label.whole else "floats") + (f" of shape {label.shape}" if label.shape else "")


def _common_type(types: list[pa.DataType]) -> pa.DataType | None:
    try:
        schemas = [
            pa.schema([("", kind if values.is_list(kind) else values.plain(kind))]) for kind in set(types)
        ]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _kept(column: pa.ChunkedArray, name: str, kind: pa.DataType) -> np.ndarray:
    if not values.is_numeric(kind):
        return values.unwrapped(column).to_numpy(zero_copy_only=False)
    found = values.numbers(column, name, nulls_as_nan=not values.is_whole(kind))
    wanted = np.dtype(values.item_type(kind).to_pandas_dtype())
    if found.dtype != wanted:
        lost = values.inexact(found, wanted) if wanted.kind == "f" else found.astype(wanted) != found
        values.refuse(lost, f"column {name!r} does not fit {wanted}, its type in the other files")
    return found.astype(wanted, copy=False)
