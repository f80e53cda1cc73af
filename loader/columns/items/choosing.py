"""Which items of a collection a block keeps, in which order, and where links to them then point."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.formulas import evaluated
from loader.columns.items.columns import VALID, ItemColumn, as_positions, list_column, two_rows
from loader.columns.items.members import Members
from loader.errors import RowError
from loader.fields.block import Ragged, owner
from loader.fields.choosing import Chosen
from loader.files.memory import to_arrow


class Choice:
    """The chosen items of one collection in a block. At first, those that are valid and pass the cut."""

    def __init__(self, members: Members, file: int, table: pa.Table) -> None:
        self._members, self._file = members, file
        self._in_stored_order = True
        self._indices: tuple[np.ndarray | None, pa.Array] = None, None  # `chosen.items`, and as Arrow.
        lists: dict[str, Ragged] = {}
        for source in members.needs(file):
            if members.pairs and source == members.pairs[file]:
                rows = (column.sources[file] for column in members.ends)
                lists.update(zip(rows, two_rows(list_column(table, source), source), strict=True))
            else:
                lists[source] = values.flattened(list_column(table, source))
        first, (_, stored) = next(iter(lists.items()))
        for source, (_, offsets) in lists.items():
            if offsets is not stored and offsets.tobytes() != stored.tobytes():
                cause = f"the lists {first!r} and {source!r} differ in length"
                values.refuse(offsets[1:] != stored[1:], cause)
        self._items = {source: found.values for source, found in lists.items()}
        mask = members.valid[file]
        valid = None if mask is None else values.numbers(self._items[mask], VALID, nulls_as_nan=True) > 0
        self.chosen = Chosen.of(stored, valid)
        if members.collection._where is not None:
            with self.naming_items():
                passed = values.unwrapped(evaluated(self.table(members.cut), members.collection._where))
            self.chosen = self.chosen.where(passed.fill_null(False).to_numpy(False))

    def finish(self, others: Mapping[str, "Choice"]) -> None:
        """Drop the edges that have lost an end, sort and truncate. `others` has what the edges join."""
        members, collection = self._members, self._members.collection
        if collection._between:
            source, target = (self.links(column, others[collection._between]) for column in members.ends)
            self.chosen = self.chosen.where((source >= 0) & (target >= 0))
        if members.sort is not None:
            with self.naming_items():
                keys = self.take(members.sort)
                cause = f"{members.sort.name!r} is missing, so the items cannot be sorted by it"
                values.refuse(keys.is_null(nan_is_null=True).to_numpy(False), cause)
            self.chosen = self.chosen.largest_first(keys.to_numpy(False))
            self._in_stored_order = False
        if collection._max_length is not None:
            self.chosen = self.chosen.head(collection._max_length)

    def take(self, column: ItemColumn) -> pa.Array:
        """A column's chosen items."""
        items, rows = self._items[column.sources[self._file]], self.chosen.items
        if self._in_stored_order and len(rows) == len(items):
            return column.take(items, None)
        if self._indices[0] is not rows:
            self._indices = rows, to_arrow(rows)
        return column.take(items, self._indices[1])

    def table(self, columns: Sequence[ItemColumn]) -> pa.Table:
        """The same for several. A table without columns would have no rows, so it gets one of nulls."""
        taken = {column.name: self.take(column) for column in columns}
        return pa.table(taken or {"": pa.nulls(len(self.chosen.items))})

    def links(self, column: ItemColumn, target: "Choice") -> np.ndarray:
        """A link column's chosen items, as places among the chosen items of `target`."""
        with self.naming_items():
            stored = as_positions(self.take(column), column.name)
            return target.follow(stored, self.chosen.examples, column.name)

    def follow(self, links: np.ndarray, examples: np.ndarray, column: str) -> np.ndarray:
        """Stored positions in this collection, a row for each of `examples`, as places among the chosen."""
        members, examples = self._members, examples.reshape(-1, *[1] * (links.ndim - 1))
        if members.keys is not None:
            return self.chosen.find(links, examples, as_positions(self.take(members.keys), members.keys.name))
        places, past = self.chosen.follow(links, examples.reshape(-1))
        if past >= 0:
            row = past // (links.size // len(links))
            size = np.diff(self.chosen.stored)[examples.flat[row]]
            raise RowError(
                row, f"{column!r} has the position {links.flat[past]}, but {members.name!r} has {size} items"
            )
        return places

    @contextmanager
    def naming_items(self) -> Iterator[None]:
        """Turn an error about one of the chosen items into one about its example."""
        try:
            yield
        except RowError as error:
            item = f"item {self.chosen.positions[error.row]} of {self._members.name!r}"
            raise RowError(owner(self.chosen.offsets, error.row), f"{item}: {error}") from None
