"""Which columns of a dataset's files a collection takes, and in which roles."""

import copy
import re
from collections.abc import Sequence
from functools import partial, reduce

import pyarrow as pa

from loader.columns import values
from loader.columns.expected import Expected, is_absent
from loader.columns.formulas import evaluated, named_by
from loader.columns.items import warnings
from loader.columns.items.columns import ItemColumn, find_member, list_type, valid_member
from loader.columns.items.description import Collection
from loader.columns.names import MARKS, members
from loader.errors import DataError
from loader.fields.block import FEATURES
from loader.files.reader import Reader

# The fields of a collection. In a block, and in a store, their names start with PREFIX and the collection's.
PREFIX = "collections."
CATEGORIES, COLUMNS, LINKS = "categories", "columns", "links"
POSITIONS, EDGE_INDEX = "positions", "edge_index"


class Members:
    """A collection's columns, found in every file and checked for their types.

    In files that are opened by a recipe, which `expected` tells, kept columns and links may be absent.

    Attributes:
        given: the collection as the user has described it.
        collection: the same, without the columns that are absent.
        saved: whether every file is a store that holds it.
        features, categories, kept: the columns in each role.
        links: each link column, with the collection that it points into.
        ends: for edges, the columns of their two ends.
        pairs: for edges whose ends are the two rows of one column, what each file calls that column.
        cut, sort: the columns that `where` names, and the one to sort by.
        valid: what each file calls the mask of the slots in use, if it has one.
        keys: for items that an index ties to jets, the column with each item's position in its event.
        positions: in a store, the column with each item's position before it was saved.
    """

    def __init__(
        self, name: str, collection: Collection, readers: Sequence[Reader], expected: Expected
    ) -> None:
        self._expected = expected
        self.name, self.given, self.readers = name, collection, readers
        for reader in readers:
            if reader.sparse_width is not None:
                raise ValueError(f"{reader.name}: a sparse matrix has no columns for collections=")
        self._prefix = name if collection._prefix is None else collection._prefix
        self._saved_prefix = PREFIX + self._prefix
        positions = f"{self._saved_prefix}.{POSITIONS}"
        self.saved = all(reader.has(positions) for reader in readers)
        may_lack = "collections" in expected.optional
        self.collection = collection = self._without_absent() if may_lack else collection
        self._columns: dict[tuple[str, str], ItemColumn] = {}
        self.features = [self._feature(column) for column in collection._columns]
        self.categories = [self._scalar(CATEGORIES, key, "one category") for key in collection._categorical]
        self.kept = [self._column(COLUMNS, column) for column in collection._keep]
        self.links = [(self._link(column), target) for column, target in collection._links.items()]
        self.pairs = self._sources(LINKS, collection._ends[0]) if len(collection._ends) == 1 else None
        self.ends = self._rows_of_pairs(self.pairs) if self.pairs else list(map(self._end, collection._ends))
        self.sort = None if collection._sort is None else self._sort_column(collection._sort)
        first = next(iter(self._columns.values())).sources if self._columns else self.pairs or ()
        firsts = list(zip(readers, first, strict=True))
        self.valid = [None if self.saved else valid_member(r, self._prefix, source) for r, source in firsts]
        self.cut = self._cut_columns()
        if not self.saved:
            warnings.of_hidden_formulas(name, readers[0], self._columns.values())
            if self.valid[0] is None and collection._where is None:
                warnings.of_unused_mask(name, self._prefix, readers[0], self.needs(0))
        self.keys = self.positions = None
        if self.saved:
            self.positions = self._column(POSITIONS, POSITIONS, [positions] * len(readers))
        keys = [reader.stored.index_of(reader.inputs([source])) for reader, source in firsts]
        if all(keys):
            self.keys = self._column(LINKS, "", list(filter(None, keys)))
        elif collection._index and not self.saved:
            raise ValueError(
                f"index={collection._index!r} ties items to jets: it needs a file of events, and jets="
            )

    def _without_absent(self) -> Collection:
        """The collection, less the kept columns and links that no file has, unless nothing would be left."""
        kept, link, rest = partial(self._find, COLUMNS), partial(self._find, LINKS), copy.copy(self.given)
        rest._keep = [column for column in rest._keep if not is_absent(self.readers, column, kept)]
        rest._links = {k: v for k, v in rest._links.items() if not is_absent(self.readers, k, link)}
        return rest if rest._named() else self.given

    def needs(self, file: int) -> list[str]:
        """The columns to read from a file."""
        named = [column.sources[file] for column in self._columns.values()]
        others = [self.pairs[file] if self.pairs else None, self.valid[file]]
        return list(dict.fromkeys([*named, *filter(None, others)]))

    def conventions(self) -> dict[str, str]:
        """What the first file has decided, where other files could silently decide otherwise."""
        found: dict[str, str] = {}
        for column in () if self.saved else (*self.features, *self.categories):
            source = self.readers[0].resolve(column.sources[0])
            spelling = re.sub(f"[{MARKS}]", "_", source.casefold())
            found[f"the column that {self.name!r} takes {column.name!r} from"] = spelling
            if values.fixed_shape(self.readers[0].field(source).type):
                used = "the valid ones" if self.valid[0] else "all"
                found[f"which slots of {self.name!r} are items"] = used
        return found

    def owns(self, column: str) -> bool:
        """Whether the first file has this column under the collection's prefix, or the collection uses it."""
        reader = self.readers[0]
        return reader.resolve(column) in {*members(reader, self._prefix), *map(reader.resolve, self.needs(0))}

    def _sources(self, role: str, name: str) -> list[str]:
        return [self._find(role, reader, name) for reader in self.readers]

    def _find(self, role: str, reader: Reader, name: str) -> str:
        """A store may have saved a column in another role than it is to have now."""
        saved = [f"{self._saved_prefix}.{other}" for other in (role, COLUMNS, FEATURES, CATEGORIES)]
        prefixes, index = (saved, None) if self.saved else ([self._prefix], self.given._index)
        found = find_member(reader, name, self.name, prefixes, index)
        if self.saved and role == LINKS and not found.startswith(saved[0]):
            refuse_unsaved_link(reader, found, name)
        return found

    def _column(self, role: str, name: str, sources: list[str] | None = None) -> ItemColumn:
        if (role, name) not in self._columns:
            column = ItemColumn.of(name, self.readers, sources or self._sources(role, name))
            if column.type == pa.null() or 0 in (values.fixed_shape(column.type) or ()):
                column = column._replace(type=self._type_without_items(role, column))
            self._columns[role, name] = column
        return self._columns[role, name]

    def _type_without_items(self, role: str, column: ItemColumn) -> pa.DataType:
        """The type for a column of which no file has an item to show it."""
        if role == FEATURES and (shape := self._expected.item_shape(self.name, column.name)):
            return reduce(pa.list_, reversed(shape), pa.float64())
        if column.type != pa.null():
            return column.type
        return pa.int64() if role == LINKS else pa.float64()

    def _error(self, cause: str) -> DataError:
        return DataError(f"{self.readers[0].name}, collection {self.name!r}: {cause}")

    def _scalar(self, role: str, name: str, what: str) -> ItemColumn:
        column = self._column(role, name)
        if values.is_list(column.type):
            raise self._error(f"column {name!r} must hold {what} for each item, not a list")
        return column

    def _feature(self, name: str) -> ItemColumn:
        column = self._column(FEATURES, name)
        if not values.is_numeric(column.type):
            held = "text" if values.is_text(column.type) else values.item_type(column.type)
            raise self._error(
                f"column {name!r} holds {held}, but features must be numbers; see keep= and categorical="
            )
        return column

    def _link(self, name: str) -> ItemColumn:
        column = self._column(LINKS, name)
        self._require_integers(name, column.type)
        return column

    def _end(self, name: str) -> ItemColumn:
        self._link(name)
        return self._scalar(LINKS, name, "one position")

    def _rows_of_pairs(self, sources: list[str]) -> list[ItemColumn]:
        name = self.collection._ends[0]
        for reader, source in zip(self.readers, sources, strict=True):
            kind = list_type(reader, source)
            if not values.is_list(kind) or not values.is_list(kind.value_type):
                raise self._error(
                    f"column {name!r} must hold two lists for each example. If the edges' ends are in two "
                    "columns, name both."
                )
            self._require_integers(name, kind)
        return [ItemColumn(name, [f"{source}[{row}]" for source in sources], pa.int64()) for row in (0, 1)]

    def _require_integers(self, name: str, kind: pa.DataType) -> None:
        item = values.item_type(kind)
        if not pa.types.is_integer(item) and item != pa.null():
            raise self._error(
                f"column {name!r} holds {item}, but links must be integers; convert it in define="
            )

    def _sort_column(self, name: str) -> ItemColumn:
        column = self._scalar(COLUMNS, name, "one value to sort by")
        if not values.is_primitive(column.type):
            raise self._error(f"column {name!r} holds {column.type}, but sort takes numbers or times")
        return column

    def _cut_columns(self) -> list[ItemColumn]:
        where = self.collection._where
        if where is None:
            return []

        def column(name: str) -> ItemColumn:  # Arrow computes nothing on float16.
            found = self._column(COLUMNS, name)
            return found._replace(type=pa.float32()) if found.type == pa.float16() else found

        try:
            columns = list(map(column, named_by(where, lambda name: column(name).type)))
            empty = pa.table({found.name: pa.nulls(0, found.type) for found in columns})
            if evaluated(empty, where).type != pa.bool_():
                raise DataError("it must be true or false for each item; compare numbers, as with > 0")
        except DataError as error:
            raise DataError(f"cannot cut {self.name!r} on {where}: {error}") from None
        return columns


def refuse_unsaved_link(reader: Reader, source: str, name: str) -> None:
    """In a store, only saved links and the results of formulas refer to the items as they are there."""
    if not reader.is_computed(source):
        raise DataError(
            f"{reader.name}: {name!r} was not saved as a link, so its positions are from before the items "
            "were cut and sorted. Give it in links= of the dataset that is saved."
        )
