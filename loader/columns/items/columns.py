"""Columns with a list of items for each example: finding them in each file, and reading their items."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns import values
from loader.columns.catalog import one_type
from loader.columns.names import MARKS, groups_of, is_whole_name, member, members
from loader.columns.values import flattened, lengths_of
from loader.errors import DataError, RowError, missing_name
from loader.fields.block import Ragged, offsets_of
from loader.files.cursor import tables
from loader.files.memory import to_arrow, to_lists
from loader.files.reader import Reader

VALID = "valid"

_SEARCH_STEP = 256


class ItemColumn(NamedTuple):
    """One column of a collection.

    Attributes:
        name: as the user gave it.
        sources: what each file calls it.
        type: that of one item, settled for the dataset. An item that is a list has a fixed size.
    """

    name: str
    sources: Sequence[str]
    type: pa.DataType

    @classmethod
    def of(cls, name: str, readers: Sequence[Reader], sources: Sequence[str]) -> "ItemColumn":
        types = []
        for reader, source in zip(readers, sources, strict=True):
            kind = list_type(reader, source)
            if not values.is_list(kind) and kind != pa.null():
                raise DataError(
                    f"{reader.name}: column {source!r} has one value for each example, but a collection's "
                    "columns must hold a list of items. To give every item that value, use define=."
                )
            if values.is_record(kind):
                raise DataError(f"{reader.name}: column {source!r} holds records; name their fields")
            types.append(values.plain(kind.value_type) if values.is_list(kind) else kind)
        item = one_type(name, readers, types)
        if values.fixed_shape(item) is None:
            item = pa.list_(item.value_type, _first_width(readers, sources))
        if values.fixed_shape(item) is None:
            raise DataError(
                f"{readers[0].name}: an item of {name!r} must be one value, or one list of values"
            )
        return cls(name, sources, item)

    def take(self, items: pa.Array, rows: pa.Array | None) -> pa.Array:
        """These rows of the stored `items`, or all, in the dataset's type. Raises `RowError` by position."""
        items = values.unwrapped(items if rows is None else pc.call_function("array_take", [items, rows]))
        if items.type == self.type:
            return items
        if values.is_list(self.type) and values.is_list(items.type):
            cause = f"{self.name!r} must have {self.type.list_size} values for each item, as in the first"
            present = items.is_valid().to_numpy(zero_copy_only=False)
            values.refuse(present & (lengths_of(items) != self.type.list_size), cause)
        try:
            return items.cast(self.type)
        except pa.ArrowException:
            row = next((row for row in range(len(items)) if not _fits(items[row], self.type)), 0)
            raise RowError(
                row, f"column {self.name!r} does not fit {self.type}, its type in the other files"
            ) from None


def _fits(item: pa.Scalar, kind: pa.DataType) -> bool:
    try:
        item.cast(kind)
    except pa.ArrowException:
        return False
    return True


def _first_width(readers: Sequence[Reader], sources: Sequence[str]) -> int:
    """The length of the first item that is a list, for a type that leaves it open."""
    for reader, source in zip(readers, sources, strict=True):
        for table in tables(reader, [source], _SEARCH_STEP):
            if len(widths := np.trim_zeros(lengths_of(flattened(table[source]).values))):
                return int(widths[0])
    return 0


def list_type(reader: Reader, name: str) -> pa.DataType:
    """A column's type without its wrapping. A tensor has a level of lists for each dimension."""
    kind = reader.field(name).type
    if isinstance(kind, pa.FixedShapeTensorType):
        return reduce(pa.list_, reversed(values.fixed_shape(kind) or ()), kind.value_type)
    return values.plain(kind)


def list_column(table: pa.Table, name: str) -> Any:
    """A column in its `list_type`. Arrow stores a tensor as one flat list."""
    column = table[name]
    if not isinstance(column.type, pa.FixedShapeTensorType) or len(column.type.shape) < 2:
        return column
    lists = to_arrow(values.numbers(column, name, nulls_as_nan=True))
    return pc.if_else(column.is_valid(), lists, None) if column.null_count else lists


def two_rows(column: Any, name: str) -> tuple[Ragged, Ragged]:
    """A column of shape (2, e) for each example, as two list columns. An empty list has no edges."""
    rows, offsets = flattened(column)
    counts = np.diff(offsets)
    cause = f"column {name!r} must hold two lists, the edges' sources and their targets"
    values.refuse((counts != 2) & (counts != 0), cause)
    first = pa.array(offsets[:-1], mask=counts == 0)
    return flattened(rows.take(first)), flattened(rows.take(pc.add(first, 1)))


def as_positions(items: pa.Array, name: str) -> np.ndarray:
    """A new int64 array of a link column. A null is -1, and so is the -1 that C++ stores in a uint64."""
    shape, items = values.fixed_shape(items.type) or (), values.unwrapped(items)
    if shape:
        return as_positions(values.fixed_size_items(items), name).reshape(len(items), *shape)
    filled = items.cast(pa.int64(), safe=False).fill_null(-1) if items.null_count else items
    return values.numbers(filled, name).astype(np.int64)


def as_two_rows(edges: Ragged) -> pa.Array:
    """The inverse of `two_rows`, from (edges, 2)."""
    ends, offsets = edges
    sizes = np.diff(offsets)
    flat = np.empty(ends.size, np.int64)
    sources = np.arange(len(ends)) + np.repeat(offsets[:-1], sizes)
    flat[sources], flat[sources + np.repeat(sizes, sizes)] = ends.T
    return pa.FixedSizeListArray.from_arrays(to_lists(flat, offsets_of(np.repeat(sizes, 2))), 2)


def find_member(
    reader: Reader, name: str, collection: str, prefixes: Sequence[str], index: str | None
) -> str:
    """A file's name for a column of this collection."""
    for prefix in filter(None, prefixes):
        if found := member(reader, prefix, name):
            return found
    if is_whole_name(reader, name):
        return name
    if index and (found := member(reader, index, name)):
        return found
    own = [column for prefix in filter(None, prefixes) for column in members(reader, prefix)]
    advice = "" if own else "If its columns have another prefix, give that in prefix=."
    if len(reader.fitting(name)) == 1:
        group = min(groups_of(reader, name), key=len)
        advice = f"{group!r} has one. If this collection is {group!r}, pass prefix={group!r}."
    known = own or [other for other in reader.names if other != name]
    raise missing_name(f"{reader.name}, collection {collection!r}", "column", name, known, advice)


def valid_member(reader: Reader, prefix: str, first: str) -> str | None:
    """The column called "valid" under the prefix, or else beside the collection's `first` column."""
    beside = [first[:at] for at in reversed(range(1, len(first))) if first[at] in MARKS]
    found = [member(reader, stem, VALID) for stem in [*filter(None, [prefix]), *beside[:1]]]
    if is_whole_name(reader, VALID):  # At the top level, it masks the arrays there that have as many slots.
        slots, flags = (values.fixed_shape(reader.field(name).type) for name in (first, VALID))
        on_top = not groups_of(reader, first) and first not in members(reader, prefix)
        found += [VALID] if not prefix or (on_top and slots and slots[:1] == flags) else []
    mask = next((name for name in found if name and values.is_list(reader.field(name).type)), None)
    if mask and values.is_list(values.plain(values.numeric_field(reader, mask, "masks").type).value_type):
        raise DataError(f"{reader.name}: column {mask!r} must hold one flag for each item, not a list")
    return mask
