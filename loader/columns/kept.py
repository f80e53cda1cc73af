"""Kept columns: their types, and their values as batches have them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.shards import Shards
from loader.errors import DataError, RowError
from loader.files.reader import Reader
from loader.order.selection import Selection


def types_of(kind: Shards, names: Sequence[str]) -> dict[str, pa.DataType]:
    found = {name: kind.catalog.type_of(name) for name in names}
    for name, stored in found.items():
        if values.fixed_shape(stored) is None:
            raise DataError(
                f"{kind.readers[0].name}: keep takes per-example columns, but {name!r} holds lists; "
                f"{values.KEEP_ITEMS}"
            )
    return found


def with_gaps(readers: Sequence[Reader], types: Mapping[str, pa.DataType]) -> frozenset[str]:
    """The columns of single integers or Booleans that are known to have nulls."""
    whole = (name for name, kind in types.items() if _is_single_whole(kind))
    return frozenset(name for name in whole if any(_has_gaps(reader, name) for reader in readers))


def with_gaps_in(selection: Selection, names: Iterable[str]) -> frozenset[str]:
    """Which of these columns still have nulls in a view. The others can be tensors there."""
    return frozenset(n for n in names if any(table[n].null_count for _, table in selection.tables([n])))


def decode(column: pa.ChunkedArray, name: str, kind: pa.DataType, has_gaps: bool) -> np.ndarray:
    """No numpy type holds both gaps and all integers, so a column that `has_gaps` holds Python objects."""
    if has_gaps:
        return np.array(values.unwrapped(column).cast(kind).to_pylist(), object)
    if column.null_count and _is_single_whole(kind):
        fill = False if kind == pa.bool_() else -1
        raise RowError(
            column.is_null().index(True).as_py(),
            f"column {name!r} {values.HAS_NULL}; cut such rows with where(pc.field({name!r}).is_valid()), or "
            f"fill them in define=, as pc.coalesce(pc.field({name!r}), pc.scalar({fill}))",
        )
    return values.as_kept(column, name, kind)


def _is_single_whole(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind == pa.bool_())


def _has_gaps(reader: Reader, name: str) -> bool:
    column, stored = reader.resolve(name), reader.stored
    if reader.is_computed(column) or column not in stored.names:
        return False
    # Where the file has another sort of type than the dataset, its column has no values at all.
    return not values.is_whole(stored.schema.field(column).type) or stored.has_gaps(column)
