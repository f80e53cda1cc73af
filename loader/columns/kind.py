"""What all kinds that read columns share: labels, weights, kept columns, collections, and sizes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import categories, labelling, sizes, targets, values
from loader.columns import classes as class_names
from loader.columns import kept as kept_columns
from loader.columns.groups import segment_groups
from loader.columns.items.collections import Collections
from loader.columns.items.description import Collection, check_collections, check_links
from loader.columns.items.members import PREFIX
from loader.columns.jet_features import JET_FEATURES, JetFeatures
from loader.columns.names import MARKS, name_list
from loader.columns.shards import Shards
from loader.columns.text_columns import Names, warn_of_spaces
from loader.errors import RowError
from loader.fields.batch import Batch, Request
from loader.fields.block import KEPT, LABELS, WEIGHTS, Block, concatenate
from loader.fields.collating import Collator
from loader.fields.scaling import Scaling, check_scaler
from loader.files.cursor import Cursor as RowCursor
from loader.files.file import blamed_on
from loader.files.formats import Formats, with_csv
from loader.files.memory import to_arrow
from loader.files.reader import Reader
from loader.kind import Build, Cursor, Settings

# From a file's number and some rows of its columns to a kind's own entries of a block.
Decode = Callable[[int, pa.Table], Block]

BLOCK_BYTES = 2**23
CHUNK_BYTES = 2**28
_WITHOUT_LABELS = "cut such rows with where(), or to predict on them, reopen with label=None"
_SIZE_OPTIONS = ("max_particles", "algorithm", "radius", "soft_drop", "kt_min")


class ColumnKind(Shards):
    """Reads labels, weights, kept columns and collections. A subclass decodes and saves the rest.

    `named` are the columns that the subclass will ask for, or is likely to. In a file whose arrays differ in
    length, the first that exists decides which rows are the examples.

    A subclass sets `block_size` and `chunk_size` for its own entries. Kept columns and wide labels then
    lower `chunk_size`, and `read_size`, the most examples that a read should take. `block_size` stays as
    it is, because saved states depend on it.

    Attributes:
        holds: what a store of this kind says that it holds.
        collections, jet_features: the fields that any such kind may have beside its own.
        given: `label`, `weight`, `keep` and `csv` as a recipe has them.
        keep: the type of each kept column.
        labels, weights: for each file, where they come from, or `None`.
    """

    holds: str
    block_size = 1024
    chunk_size = 50_000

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
        collections: Any = None,
        links: Any = None,
        named: Sequence[str] = (),
        categorical: categories.Wanted | None = None,
    ) -> None:
        classes, kept = class_names.check(classes), name_list(keep, "keep")
        named = [*(targets.names_in(label) or ()), *named, *(targets.names_in(weight) or ())]
        numbers = [name for name in named if name not in (categorical or ())]
        names = Names(
            categories.textual(categorical or {}), class_names.textual(label, classes), kept, numbers
        )
        collections = None if collections is None else check_collections(collections)
        links = None if links is None else check_links(links)
        named += [*kept, *_likely_members(collections or {}), *(links or ())]
        super().__init__(source, with_csv(formats, csv), from_memory, define, named, names)
        for formula in (define or {}).values():
            warn_of_spaces(self.forms, formula)
        self.given = labelling.as_given(label, weight, kept, csv)
        keeps_as_saved = not kept
        label, weight, kept = labelling.without_absent(self, label, weight, kept)
        label, kept = self.per_example(label, kept, classes)
        if keeps_as_saved and self.saved[0] and all(self.saved):
            kept = [name for name in self.saved[0].keep if all(reader.has(name) for reader in self.forms)]
        self.keep = kept_columns.types_of(self, kept)
        self.labels, self.classes = labelling.labels(self, label, classes, kept)
        self.weights = labelling.weights(self, weight, kept)
        labelling.warn_of_misspelt_roles(self.entries, self.with_inputs([*named, *self.defined]))
        self.groups = segment_groups(self.readers, self.labels, [entry.label for entry in self.entries])
        self.collections = Collections(self, collections, links)
        self.collections.warn_of_stored_order(self, [*self.target_columns(0), *self.keep])
        self.jet_features = JetFeatures(self, [])
        self._item_bytes = sizes.item_bytes(self.readers, self.collections)
        self.fit_sizes(self.chunk_size)

    # For subclasses.

    @abstractmethod
    def needs(self, file: int) -> Sequence[str]:
        """The columns that `decode` needs from a file."""

    @abstractmethod
    def decode(self, file: int, table: pa.Table) -> Block:
        """The kind's own entries of a block. Raises `RowError` for a bad row."""

    @abstractmethod
    def own_builder(self, settings: Settings) -> Build:
        """As `Kind.builder`, for the entries that `decode` gives."""

    @abstractmethod
    def recipe(self) -> dict[str, Any]:
        """What a store needs to give the same batches, as JSON data."""

    @abstractmethod
    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        """The entries that `decode_for_saving` gave, as the columns of a store."""

    def own_sizes(self, block: Block) -> np.ndarray | int:
        """Each example's particles or nodes."""
        return 0

    def own_example(self, block: Block) -> dict[str, Any]:
        """As `Kind.example`, for the entries that `decode` gives."""
        return super().example(block)

    def per_example(self, label: Any, kept: list[str], classes: Any) -> tuple[Any, list[str]]:
        """The label and the kept columns, less those that the kind delivers for each of its items."""
        return label, kept

    def decode_for_saving(self, file: int, table: pa.Table) -> Block:
        """As `decode`, in the form that `saved_columns` takes."""
        return self.decode(file, table)

    def description(self, examples: int) -> tuple[dict[str, Any], dict[bytes, str]]:
        """What a store of so many examples says of how it was made, and any metadata beside that."""
        return self.recipe(), {}

    def target_columns(self, file: int) -> list[str]:
        both = self.labels[file], self.weights[file]
        return [name for target in both if target for name in target.columns]

    @cached_property
    def kept_with_gaps(self) -> frozenset[str]:
        return kept_columns.with_gaps(self.readers, self.keep)

    def fit_sizes(self, chunk_size: int) -> None:
        """Set the default `chunk_size`: this one, lowered to make room for labels, kept columns and items."""
        shape = self.labels[0].shape if self.labels[0] else ()
        self._bytes_beside = sizes.kept_bytes(self.readers, self.keep) + 8 * (math.prod(shape) - 1)
        self.chunk_size = _fewer(chunk_size, CHUNK_BYTES, self._bytes_beside + self._item_bytes.decoded)

    # The interface of a kind.

    def cursor(
        self,
        segment: int,
        decode: Decode | None = None,
        beside: Decode | None = None,
        with_gaps: frozenset[str] | None = None,
    ) -> Cursor:
        """A cursor whose blocks may be decoded in another way, such as scaled, or exact for saving.

        `decode`, `beside` and `with_gaps` then replace `self.decode`, `decode_beside` and `kept_with_gaps`.
        """
        file, part = self._segments[segment]
        cursor = RowCursor(self.readers[file], part, self.in_use(file), self.read_size)
        stages = [decode or self.decode, beside or self.decode_beside]
        read = partial(self._block, stages, self.kept_with_gaps if with_gaps is None else with_gaps, file)
        return lambda rows: partial(read, rows + self._first_ids[segment], cursor.fetch(rows))

    def decode_beside(
        self, file: int, table: pa.Table, finish: bool = False, scaler: Scaling | None = None
    ) -> Block:
        """The entries beside the kind's own: `jet_features` and the collections.

        With `finish` they are as batches have them. Otherwise they are exact, and gaps are NaN.
        """
        return self.jet_features.decode(table, scaler) | self.collections.decode(file, table, finish, scaler)

    def builder(self, settings: Settings) -> Build:
        build = self.own_builder(settings)
        check_scaler(self.jet_features.schema, settings.scaler)
        jet_features = Collator(self.jet_features.schema, settings.layout, settings.like, self.place)
        collections = self.collections.collator(settings)
        if not self.jet_features.names and not self.collections.each:
            return build

        def build_all(chunk: Block, request: Request) -> Batch:
            batch = build(chunk, request)
            vars(batch).update(jet_features.arrays(chunk, request), **collections(chunk, request))
            return batch

        return build_all

    def example_sizes(self, block: Block) -> np.ndarray:
        return np.asarray(sum(self.collections.sizes(block), self.own_sizes(block)))

    def size_rules(self) -> str:
        """The options that decide the sizes, as text."""
        return repr((self.collections.size_rules(), [self.recipe().get(name) for name in _SIZE_OPTIONS]))

    def example(self, block: Block) -> dict[str, Any]:
        shown = self.own_example({name: entry for name, entry in block.items() if not is_beside(name)})
        shown |= {JET_FEATURES: block[JET_FEATURES][0]} if JET_FEATURES in block else {}
        return shown | self.collections.example(block)

    @property
    def read_size(self) -> int:
        fitting = _fewer(self.block_size, BLOCK_BYTES, self._bytes_beside + self._item_bytes.stored)
        return self.block_size if 2 * fitting > self.block_size else fitting

    @cached_property
    def cursor_bytes(self) -> np.ndarray:  # type: ignore[override]
        def estimate(file: int, part: int) -> int:
            reader = self.readers[file].stored
            columns = {reader.resolve(name) for name in self.readers[file].inputs(self.in_use(file))}
            with reader.reading():
                return reader.cursor_bytes(part, sorted(columns), self.read_size)

        return sizes.cursor_bytes(self.readers, estimate)

    def targets(self, segment: int, rows: np.ndarray) -> Block:
        file, blocks = self.file_of(segment), []
        for ids, table in self.pieces(segment, rows, self.target_columns(file)):
            with self.placing_errors(file, ids):
                blocks.append(self._targets(file, ids, table))
        return concatenate(blocks)

    def columns(self, segment: int, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        schema = pa.schema([(name, self.column_type(name)) for name in names])
        stored = [name for name in names if not self._is_label(name)]
        chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
        for _, table in self.pieces(segment, rows, stored):
            with blamed_on(self.readers[self.file_of(segment)].name):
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
        label = {"label": self.column_type("label")} if self._is_label("label") else {}
        return pa.schema(self.catalog.scalars() | label)

    def column_type(self, name: str) -> pa.DataType:
        """The type in which `columns` gives any column, lists and defined ones too."""
        if self._is_label(name):
            return pa.int64() if self.labels[0].whole else pa.float64()
        return self.catalog.type_of(name)

    # Reading.

    def in_use(self, file: int) -> list[str]:
        """All columns that a block needs from a file."""
        beside = [*self.jet_features.needs, *self.collections.needs(file)]
        return [*self.needs(file), *beside, *self.target_columns(file), *self.keep]

    def _is_label(self, name: str) -> bool:
        label = self.labels[0]
        return name == "label" and bool(label) and not label.shape and not self.catalog.has_scalar(name)

    def _block(
        self,
        stages: list[Decode],
        with_gaps: frozenset[str],
        file: int,
        ids: np.ndarray,
        fetched: Callable[[], pa.Table],
    ) -> Block:
        table = fetched()
        with self.placing_errors(file, ids):
            kept = {
                KEPT + name: kept_columns.decode(table[name], name, kind, name in with_gaps)
                for name, kind in self.keep.items()
            }
            block = self._targets(file, ids, table) | kept
            for decode in stages:
                block |= decode(file, table)
            return block

    def _targets(self, file: int, ids: np.ndarray, table: pa.Table) -> Block:
        block = {}
        if label := self.labels[file]:
            try:
                found = label.read(table, ids)
            except values.NullError as error:
                raise RowError(error.row, f"{error}; {_WITHOUT_LABELS}") from None
            values.require_finite(found, "the label")
            block[LABELS] = values.as_int64(found, "the label") if label.whole else found
        if weight := self.weights[file]:
            block[WEIGHTS] = values.as_float32(weight.read(table, ids))
            values.require_finite(block[WEIGHTS], "the weight")
        return block


def is_beside(name: str) -> bool:
    """Whether this entry of a block comes from `decode_beside`."""
    return name == JET_FEATURES or name.startswith(PREFIX)


def _fewer(rows: int, budget: int, more_bytes: int) -> int:
    """How many examples fit a budget that `rows` of them fill, if each takes so many bytes more."""
    return max(rows * budget // (budget + rows * more_bytes), 1)


def _likely_members(collections: Mapping[str, Collection]) -> list[str]:
    """The names that a file may have for the columns of these collections."""
    found = []
    for name, collection in collections.items():
        stems = filter(None, [collection._prefix or name, collection._index])
        prefixes = [stem + mark for stem in stems for mark in MARKS]
        found += [prefix + column for column in collection._named() for prefix in (*prefixes, "")]
    return found
