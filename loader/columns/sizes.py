"""How much memory the columns of a dataset take: in an example, and in an open cursor."""

import math
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.items.collections import Collections
from loader.errors import DataError, RowError
from loader.fields.block import values_of
from loader.files.cursor import Cursor
from loader.files.reader import Reader

_SAMPLED_SEGMENTS = 4
_SAMPLED_ROWS = 256
_ALLOCATOR = 1.3  # Resident memory over the bytes that were asked for.


class ItemBytes(NamedTuple):
    """The bytes of one example's collections: in the columns that are read, and in a chunk."""

    stored: int
    decoded: int


def item_bytes(readers: Sequence[Reader], collections: Collections) -> ItemBytes:
    """Measured on the first rows of a few segments. The largest of their means counts."""
    stored = decoded = 0
    for file, table in _samples(readers, collections.needs) if collections.each else ():
        stored = max(stored, table.nbytes // len(table))
        try:
            # Features are read exactly here, which may be in float64. Each entry has offsets too.
            entries = collections.decode(file, table).values()
            decoded = max(decoded, sum(values_of(entry).nbytes // len(table) + 8 for entry in entries))
        except (DataError, RowError, pa.ArrowException):
            decoded = max(decoded, stored)
    return ItemBytes(stored, decoded)


def _samples(
    readers: Sequence[Reader], names: Callable[[int], Sequence[str]]
) -> Iterator[tuple[int, pa.Table]]:
    """The first rows of a few segments, each with its file's number."""
    places = [(file, part) for file, r in enumerate(readers) for part, rows in enumerate(r.segments) if rows]
    for file, part in places[:: len(places) // _SAMPLED_SEGMENTS + 1]:
        rows = np.arange(min(readers[file].segments[part], _SAMPLED_ROWS))
        try:
            table = Cursor(readers[file], part, names(file), len(rows)).take(rows)
        except Exception:  # A bad row is reported when it is reached, unless a cut removes it.
            continue
        yield file, table


def kept_bytes(readers: Sequence[Reader], kept: dict[str, pa.DataType]) -> int:
    """The bytes of one example's kept columns. Text is measured, as the Python objects that it becomes."""
    measured = [name for name, kind in kept.items() if not values.is_primitive(kind)]
    size = sum(
        math.prod(values.fixed_shape(kind) or ()) * max(values.item_type(kind).bit_width // 8, 1)
        for name, kind in kept.items()
        if name not in measured
    )
    means = [0.0]
    for _, table in _samples(readers, lambda _: measured) if measured else ():
        with suppress(Exception):  # Such as text that is not UTF-8.
            objects = (item for column in table.columns for item in values.unwrapped(column).to_pylist())
            means.append(sum(map(_object_bytes, objects)) / len(table))
    return size + math.ceil(max(means))


def _object_bytes(item: object) -> int:
    inside = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return 8 + sys.getsizeof(item) + sum(map(_object_bytes, inside))


def cursor_bytes(readers: Sequence[Reader], estimate: Callable[[int, int], int]) -> np.ndarray:
    """`estimate(file, segment)` for every segment, called once for all that have about the same size."""
    found: dict[Hashable, int] = {}
    sizes = []
    for file, reader in enumerate(readers):
        stored, count = reader.file, max(sum(reader.segments), 1)
        form = (stored.suffix, stored.local, _bucket(stored.size / count)) if stored else ()
        for part, rows in enumerate(reader.segments):
            key = (form, reader.sequential, _bucket(rows))
            if key not in found:
                found[key] = estimate(file, part) if rows else 0
            sizes.append(found[key])
    return (np.array(sizes) * _ALLOCATOR).astype(np.int64)


def _bucket(size: float) -> int:
    """Sizes within about a quarter of each other get one number."""
    return round(3 * math.log2(size + 1))
