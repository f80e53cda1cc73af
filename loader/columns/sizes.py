"""How much memory the columns of a dataset take: in an example, and in an open cursor."""

import math
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.files.cursor import Cursor
from loader.files.reader import Reader

_SAMPLED_SEGMENTS = 4
_SAMPLED_ROWS = 256
_ALLOCATOR = 1.3  # Resident memory over the bytes that were asked for.


def kept_bytes(readers: Sequence[Reader], kept: dict[str, pa.DataType]) -> int:
    """The bytes of one example's kept columns. Text is measured, as the Python objects that it becomes."""
    measured = [name for name, kind in kept.items() if not values.is_primitive(kind)]
    size = sum(
        math.prod(values.fixed_shape(kind) or ()) * max(values.item_type(kind).bit_width // 8, 1)
        for name, kind in kept.items()
        if name not in measured
    )
    places = [(r, part) for r in readers for part, rows in enumerate(r.segments) if rows] if measured else []
    means = [0.0]
    for reader, part in places[:: len(places) // _SAMPLED_SEGMENTS + 1]:
        with suppress(Exception):  # A bad row is reported when it is reached, unless a cut removes it.
            rows = np.arange(min(reader.segments[part], _SAMPLED_ROWS))
            table = Cursor(reader, part, measured, len(rows)).take(rows)
            objects = (item for column in table.columns for item in values.unwrapped(column).to_pylist())
            means.append(sum(map(_object_bytes, objects)) / len(rows))
    return size + math.ceil(max(means))


def _object_bytes(item: object) -> int:
    inside = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return 8 + sys.getsizeof(item) + sum(map(_object_bytes, inside))


def cursor_bytes(readers: Sequence[Reader], estimate: Callable[[int, int], int]) -> np.ndarray:
    """`estimate(file, segment)` for every segment, asked once for all of about one length and density."""
    found: dict[Hashable, int] = {}
    sizes = []
    for file, reader in enumerate(readers):
        stored = reader.file
        form = (
            (stored.suffix, stored.local, _step(stored.size / max(sum(reader.segments), 1))) if stored else ()
        )
        for part, rows in enumerate(reader.segments):
            key = (form, reader.sequential, _step(rows))
            if key not in found:
                found[key] = estimate(file, part) if rows else 0
            sizes.append(found[key])
    return (np.array(sizes) * _ALLOCATOR).astype(np.int64)


def _step(size: float) -> int:
    return round(3 * math.log2(size + 1))
