"""Branches of numbers and of lists of them, taken straight from their baskets.

Jets have dozens of branches in small baskets. uproot's way from each to an array, through awkward, then
takes several times as long as decompressing it, and holds the GIL. Here one kernel fills all the columns.
"""

import struct
from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from loader.files.file import File
from loader.files.memory import to_arrow
from loader.files.root import baskets
from loader.files.root.baskets import DAMAGED_OFFSETS, Basket
from loader.files.root.index import Form, Layout
from loader.jit import array_at, byte_swapped, copy_run, inline, kernel

_INT32 = struct.Struct(">i")

# Some consecutive entries of one basket, for `_fill`. The fields from `starts` on are 0 without lists.
_PIECE = np.dtype(
    [
        ("source", "i8"),  # The address of the entries,
        ("size", "i8"),  # and their bytes.
        ("target", "i8"),  # The address of their numbers in the column.
        ("width", "i8"),  # The bytes of a number.
        ("starts", "i8"),  # The address of the first entry's offset in the basket,
        ("offsets", "i8"),  # and in the column.
        ("entries", "i8"),
        ("header", "i8"),  # The bytes before each list,
        ("item", "i8"),  # and of each of its items.
        ("first", "i8"),  # The column's items before these.
    ]
)


class Numbers:
    """Reads the entries of some branches in ascending order. `branch` gives uproot's branch of a name."""

    def __init__(self, file: File, layouts: Mapping[str, Layout], branch: Callable[[str], Any]) -> None:
        self._file = file
        self._branches = [_Branch(name, layout, branch) for name, layout in layouts.items()]

    def entries(self, start: int, stop: int) -> dict[str, pa.Array]:
        """The columns from `start` up to `stop`. Each call must start where the last one stopped."""
        if not self._branches:
            return {}
        places = [place for branch in self._branches for place in branch.seek(start, stop)]
        read = baskets.read(self._file, places) if places else {}
        pieces: list[tuple[int, ...]] = []
        columns = {branch.name: branch.plan(start, stop, read, pieces) for branch in self._branches}
        if not _fill(np.array(pieces, _PIECE)):
            raise ValueError(DAMAGED_OFFSETS)
        for branch in self._branches:
            branch.release(stop)
        return {b.name: _column(b.form, stop - start, *columns[b.name]) for b in self._branches}


class _Branch:
    """The baskets that a step needs of one branch. Between steps it holds the one that is partly read."""

    def __init__(self, name: str, layout: Layout, branch: Callable[[str], Any]) -> None:
        self.name, self.form, self._branch = name, layout.form, branch
        self._table, self._edges = layout.baskets, layout.edges.data
        self._wanted: list[tuple[int, range, tuple[int, int]]] = []
        self._held: list[tuple[range, Basket]] = []

    def seek(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Find the further baskets with these entries. Returns the places of those that must be read."""
        if stop > self._edges[-1]:
            raise EOFError(f"branch {self.name!r} has fewer entries than its tree")
        reached, self._wanted = self._held[0][0].stop if self._held else start, []
        while reached < stop:
            number = bisect_right(self._edges, reached) - 1
            (first, position, size), (reached, _, _) = self._table[number : number + 2].tolist()
            self._wanted.append((number, range(first, reached), (position, size)))
        return [place for _, _, place in self._wanted if place[0]]

    def plan(
        self, start: int, stop: int, read: Mapping[tuple[int, int], Basket], pieces: list[tuple[int, ...]]
    ) -> tuple[pa.Buffer, pa.Buffer | None]:
        """Allocate a column's values and offsets, and add the pieces that fill them."""
        for number, entries, place in self._wanted:
            basket = read[place] if place[0] else baskets.embedded(self._branch(self.name), number, self.form)
            self._held.append((entries, self._checked(basket, entries)))
        (dtype, header), spans, filled = self.form, [], 0
        for entries, basket in self._held:
            first, end = max(start - entries.start, 0), min(stop - entries.start, len(entries))
            low, high = self._byte_range(basket, len(entries), first, end)
            spans.append((basket, first, end - first, low, high - low, filled))
            filled += high - low - (end - first) * (header or 0)
        values = pa.allocate_buffer(filled)
        offsets = None if header is None else pa.allocate_buffer(8 * (stop - start + 1))
        row = 0
        for basket, first, count, low, size, filled in spans:
            address, item = basket.data.address, dtype.itemsize
            lists: tuple[Any, ...] = (0,) * 6
            if offsets is not None:
                starts = address + basket.border + 4 * (first + 1)
                lists = (starts, offsets.address + 8 * row, count, header, item, filled // item)
            pieces.append((address + low, size, values.address + filled, dtype.base.itemsize, *lists))
            row += count
        return values, offsets

    def release(self, stop: int) -> None:
        """Drop the baskets that have been read to their end."""
        entries, basket = self._held[-1]
        self._held = []
        if entries.stop > stop:
            if basket.borrowed:
                basket = Basket(pa.py_buffer(basket.data.to_pybytes()), basket.border, basket.key)
            self._held.append((entries, basket))

    def _checked(self, basket: Basket, entries: range) -> Basket:
        if self.form.header is None:
            whole = basket.border == len(entries) * self.form.dtype.itemsize
        else:
            if basket.border == basket.data.size:
                basket = baskets.counted(basket, self._branch(self.name), entries, self.form)
            whole = basket.data.size == basket.border + 4 * (len(entries) + 2)
            if whole and _start(basket, 0):
                raise ValueError(DAMAGED_OFFSETS)
        if not whole:
            raise ValueError("a basket does not have the entries that its branch says")
        return basket

    def _byte_range(self, basket: Basket, entries: int, first: int, end: int) -> tuple[int, int]:
        """Where a basket of so many `entries` has those from `first` up to `end`."""
        dtype, header = self.form
        if header is None:
            return first * dtype.itemsize, end * dtype.itemsize
        low, high = first and _start(basket, first), basket.border if end == entries else _start(basket, end)
        if not 0 <= low <= high - (end - first) * header <= high <= basket.border:
            raise ValueError(DAMAGED_OFFSETS)
        return low, high


def _start(basket: Basket, entry: int) -> int:
    """The byte at which a list starts, among the basket's entries."""
    return int(_INT32.unpack_from(basket.data, basket.border + 4 * (entry + 1))[0]) - basket.key


def _column(form: Form, rows: int, values: pa.Buffer, offsets: pa.Buffer | None) -> pa.Array:
    dtype = form.dtype
    item, lists = _types(dtype)
    if dtype.kind in "iuf":
        items = pa.Array.from_buffers(item, values.size // dtype.itemsize, [None, values], 0)
    else:
        items = to_arrow(np.frombuffer(values, dtype))
    if offsets is None:
        return items
    return pa.Array.from_buffers(lists, rows, [None, offsets], 0, children=[items])


@cache
def _types(dtype: np.dtype) -> tuple[pa.DataType, pa.DataType]:
    item = to_arrow(np.empty(0, dtype)).type
    return item, pa.large_list(item)


@kernel
def _fill(pieces: np.ndarray) -> bool:
    """Copy each piece without its lists' headers, in the machine's byte order. False if one is damaged."""
    for piece in pieces:
        source = array_at(piece.source, piece.size, np.uint8)
        size = piece.size - piece.entries * piece.header
        target = array_at(piece.target, size, np.uint8)
        offsets = array_at(piece.offsets, piece.entries + 1, np.int64)
        if piece.entries and not _item_offsets(piece, offsets):
            return False
        if piece.header:
            for i in range(piece.entries):
                to = (offsets[i] - piece.first) * piece.item
                length = (offsets[i + 1] - offsets[i]) * piece.item
                copy_run(target, to, source, to + (i + 1) * piece.header, length)
        else:
            copy_run(target, 0, source, 0, size)
        _swap_bytes(piece.target, size, piece.width)
    return True


@inline
def _item_offsets(piece: Any, offsets: np.ndarray) -> bool:
    """Turn the lists' byte offsets into item `offsets`. Returns whether they are consistent."""
    stored = array_at(piece.starts, piece.entries, np.uint32)
    origin = start = np.int64(byte_swapped(stored[0]))
    offsets[0] = piece.first
    for i in range(1, piece.entries + 1):
        end = np.int64(byte_swapped(stored[i])) if i < piece.entries else origin + piece.size
        length = end - start - piece.header
        if length < 0 or length % piece.item:
            return False
        offsets[i], start = offsets[i - 1] + length // piece.item, end
    return True


@inline
def _swap_bytes(address: int, size: int, width: int) -> None:
    if width == 2:
        _swap_each(array_at(address, size // 2, np.uint16))
    elif width == 4:
        _swap_each(array_at(address, size // 4, np.uint32))
    elif width == 8:
        _swap_each(array_at(address, size // 8, np.uint64))


@inline
def _swap_each(numbers: np.ndarray) -> None:
    for i in range(len(numbers)):
        numbers[i] = byte_swapped(numbers[i])
