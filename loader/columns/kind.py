"""A kind whose examples are the rows of files with named columns."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import classes as class_names
from loader.columns import formulas, labelling, opening, sizes, store, targets, values
from loader.columns.catalog import Catalog
from loader.columns.groups import groups_of
from loader.columns.origins import Origins
from loader.columns.targets import Target
from loader.errors import DataError, RowError, warn
from loader.fields.block import KEPT, LABELS, WEIGHTS, Block, offsets_of, owner
from loader.files.cursor import Cursor as RowCursor
from loader.files.file import blamed_on
from loader.files.formats import Formats, with_csv
from loader.files.memory import to_arrow
from loader.files.reader import Reader
from loader.kind import Cursor, Kind

BLOCK_BYTES = 2**23
CHUNK_BYTES = 2**28


def name_list(argument: str | Sequence[str], role: str) -> list[str]:
    names = [argument] if isinstance(argument, str) else list(argument)
    if isinstance(argument, Mapping) and any(map(formulas.is_formula, argument.values())):
        raise TypeError(f"{role} takes column names; give the formulas in define=")
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"{role} takes distinct column names, not {argument!r}")
    if isinstance(argument, set | frozenset) and len(names) > 1 and role != "keep":
        warn(f"{role} is a set, whose order differs from one process to the next. Pass a list.")
    return names


class ColumnKind(Kind):
    """Opens the files, and reads labels, weights and kept columns. A subclass decodes the rest.

    `named` are the columns that the subclass will ask for, or is likely to. In a file whose arrays differ in
    length, the first that exists decides which rows are the examples.

    A subclass sets `block_size` and `chunk_size` for its own entries. Kept columns and wide labels then
    make `chunk_size` smaller, and `read_size`, the most examples that a read should take. `block_size`
    stays as it is, because saved states depend on it.

    Attributes:
        readers: one for each file that has rows, with its constant and defined columns.
        forms: one of them for each schema.
        saved: for each of them, the store that it is, or `None`.
    """

    def __init__(
        self,
        source: Any,
        formats: Formats,
        from_memory: Callable[[Any], Reader],
        label: Any,
        weight: Any,
        keep: str | Sequence[str],
        *,
        define: Mapping[str, Any] | None = None,
        classes: Any = None,
        csv: Mapping[str, Any] | None = None,
        named: Sequence[str] = (),
        categorical: Mapping[str, bool] | None = None,
    ) -> None:
        self.defined = formulas.parse(define)
        classes, kept = class_names.check(classes), name_list(keep, "keep")
        named = [*(targets.names_in(label) or ()), *named, *(targets.names_in(weight) or ()), *kept]
        self.readers, self._entries = opening.open_all(
            source, with_csv(formats, csv), from_memory, self.defined, named, categorical
        )
        self.forms = opening.distinct(self.readers)
        self.saved = [store.saved(reader) for reader in self.readers]
        self._places = [
            (i, part) for i, reader in enumerate(self.readers) for part in range(len(reader.segments))
        ]
        self.segment_sizes = [size for reader in self.readers for size in reader.segments]
        self.sequential = np.array([self.readers[i].sequential for i, _ in self._places], bool)
        self._first_ids = offsets_of(self.segment_sizes)
        self._catalog = Catalog(self.forms)
        self._origins = Origins(self.readers, self.saved)
        if not kept and self.saved[0] and all(self.saved):
            kept = [name for name in self.saved[0].keep if all(reader.has(name) for reader in self.forms)]
        self.keep = self.kept_types(kept)
        self.labels, self.classes = labelling.labels(self, self._entries, label, classes)
        self.weights = labelling.weights(self, self._entries, weight)
        labelling.doubt_constants(self._entries, self.with_inputs([*named, *self.defined]))
        self.groups = groups_of(self.readers, self.labels, [entry.label for entry in self._entries])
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

    def target_columns(self, file: int) -> list[str]:
        return [
            name for target in (self.labels[file], self.weights[file]) if target for name in target.columns
        ]

    def kept_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        found = {name: self._catalog.type_of(name) for name in names}
        for name, kind in found.items():
            if values.fixed_shape(kind) is None:
                raise DataError(
                    f"{self.readers[0].name}: keep takes per-example columns, but {name!r} holds lists"
                )
        return found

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
        reader, row = self._row_in_file(number)
        return reader.place(row)

    @property
    def first_files(self) -> list[str | None]:
        return self._origins.files

    def first_places(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these examples were before any `save`: positions in `first_files`, and rows."""
        return self._origins.of(ids)

    # The interface of a kind.

    def cursor(self, segment: int) -> Cursor:
        file, part = self._places[segment]
        cursor = RowCursor(self.readers[file], part, self._in_use(file), self.read_size)
        return lambda rows: partial(self._decode, segment, rows, cursor.fetch(rows))

    @property
    def read_size(self) -> int:
        fitting = self._fewer(self.block_size, BLOCK_BYTES)
        return self.block_size if 2 * fitting > self.block_size else fitting

    @cached_property
    def cursor_bytes(self) -> np.ndarray:  # type: ignore[override]
        def estimate(file: int, part: int) -> int:
            reader = self.readers[file].stored
            columns = {reader.resolve(name) for name in self.readers[file].inputs(self._in_use(file))}
            with reader.reading():
                return reader.cursor_bytes(part, sorted(columns), self.read_size)

        return sizes.cursor_bytes(self.readers, estimate)

    def targets(self, segment: int, rows: np.ndarray) -> Block:
        file, part = self._places[segment]
        blocks = []
        for some, fetch in opening.pieces(self.readers[file], part, rows, self.target_columns(file)):
            with self._placed(segment, some):
                blocks.append(self._targets(segment, some, fetch()))
        return (
            {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]} if blocks else {}
        )

    def columns(self, segment: int, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        file, part = self._places[segment]
        reader = self.readers[file]
        schema = pa.schema([(name, self.column_type(name)) for name in names])
        stored = [name for name in names if not self._is_label(name)]
        chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
        for _, fetch in opening.pieces(reader, part, rows, stored):
            table = fetch()
            with blamed_on(reader.name):
                for name in stored:
                    chunks[name].append(values.unwrapped(table[name]).cast(schema.field(name).type))
        if len(stored) < len(names):
            chunks["label"] = [to_arrow(self.targets(segment, rows)[LABELS]).cast(self.column_type("label"))]
        return pa.table([pa.chunked_array(chunks[field.name], field.type) for field in schema], schema=schema)

    @cached_property
    def schema(self) -> pa.Schema:
        """The scalar columns that all files have, and "label" for labels that no column has by that name.

        A defined column that has no role yet is listed with the null type, since none is computed unasked.
        """
        fields = self._catalog.scalars()
        return pa.schema(
            {**fields, "label": self.column_type("label")} if self._is_label("label") else fields
        )

    def column_type(self, name: str) -> pa.DataType:
        """The type in which `columns` gives any column, lists and defined ones too."""
        if self._is_label(name):
            return pa.int64() if self.labels[0].whole else pa.float64()
        return self._catalog.type_of(name)

    def locate(self, segment: int, row: int) -> tuple[str | None, int]:
        if not self.saved[self._places[segment][0]]:
            reader, row = self._row_in_file(self._first_ids[segment] + row)
            return reader.name if reader.file else None, row
        files, rows = self.first_places(self._first_ids[segment : segment + 1] + row)
        return self.first_files[files[0]], int(rows[0])

    def fingerprint(self) -> str:
        return " ".join(
            f"{reader.digest()}:{entry.label if entry.label is None else float(entry.label)}"
            + "".join(f":{name}={value}" for name, value in sorted(entry.constants.items()))
            for reader, entry in zip(self.readers, self._entries, strict=True)
        )

    def members(self) -> list[str | None]:
        """For each file, the tree or key that the source names after a colon, less any cycle number."""
        return [entry.member and entry.member.partition(";")[0].strip("/") for entry in self._entries]

    # Reading.

    def _row_in_file(self, number: int) -> tuple[Reader, int]:
        segment = owner(self._first_ids, number)
        file, part = self._places[segment]
        return self.readers[file], int(number - self._first_ids[segment - part])

    def _in_use(self, file: int) -> list[str]:
        return [*self.needs(file), *self.target_columns(file), *self.keep]

    def _is_label(self, name: str) -> bool:
        return (
            name == "label"
            and bool(self.labels[0])
            and not self.labels[0].shape
            and not self._catalog.has_scalar(name)
        )

    def _decode(self, segment: int, rows: np.ndarray, fetched: Callable[[], pa.Table]) -> Block:
        table = fetched()
        with self._placed(segment, rows):
            kept = {KEPT + name: values.as_kept(table[name], name, kind) for name, kind in self.keep.items()}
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

    @contextmanager
    def _placed(self, segment: int, rows: np.ndarray) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise DataError(f"{self.place(self._first_ids[segment] + rows[error.row])}: {error}") from None
        except pa.ArrowException as error:  # Such as text that is not UTF-8.
            raise DataError(
                f"{self.readers[self._places[segment][0]].name}: cannot be read: {error}"
            ) from error
