"""Which of a file's columns can be features, and the shape and precision of each."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from loader.columns import values
from loader.errors import DataError
from loader.files.reader import Reader


class Column(NamedTuple):
    """One feature column.

    Attributes:
        shape: that of one example's features from it.
        padded: whether it holds lists that are padded or cut to `shape[0]`, the user's `max_lengths`.
        exact: the type that holds its values where float32 may not: float64, or int64 for single integers.
        whole: whether any file has it as such single integers.
    """

    name: str
    shape: tuple[int, ...]
    padded: bool = False
    exact: pa.DataType | None = None
    whole: bool = False

    @classmethod
    def of(cls, name: str, kind: pa.DataType) -> "Column":
        """For a type of numbers, or of lists of a fixed size."""
        exact = exact_type(kind)
        return cls(name, values.fixed_shape(kind) or (), False, exact, exact == pa.int64())

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def feature_names(self) -> list[str]:
        return values.element_names(self.name, self.shape)


def columns_in(reader: Reader, names: Sequence[str], max_lengths: Mapping[str, int]) -> list[Column]:
    """These feature columns as one file has them. Raises if one cannot be a feature."""
    columns = []
    for name in names:
        kind = values.numeric_field(reader, name, "features", _advice(reader.field(name).type)).type
        shape = values.fixed_shape(kind)
        if name in max_lengths:
            inner = values.fixed_shape(values.plain(kind).value_type) if values.is_list(kind) else None
            if inner is None:
                raise DataError(
                    f"{reader.name}: column {name!r} is in max_lengths, but holds no lists of numbers"
                )
            columns.append(Column(name, (max_lengths[name], *inner), True, exact_type(kind)))
        elif shape is None and values.fixed_shape(values.plain(kind).value_type) is None:
            raise DataError(
                f"{reader.name}: column {name!r} holds lists of lists. Make an array of it with a function "
                "in define=, give it to a Collection in collections=, or leave it out with columns="
            )
        elif shape is None:
            raise DataError(
                f"{reader.name}: column {name!r} holds lists; give the length to pad or cut them to, "
                f"as max_lengths={{{name!r}: 10}}, or leave it out with columns="
            )
        else:
            columns.append(Column.of(name, kind))
    return columns


def _advice(kind: pa.DataType) -> str:
    """What to do with a column that holds no numbers."""
    if values.fixed_shape(kind) is None:
        return "; leave it out with columns=, or give it to a Collection in collections="
    if pa.types.is_temporal(values.item_type(kind)):
        return "; leave it out with columns= or pass it in keep=, and make numbers of it in define="
    single = not pa.types.is_nested(values.plain(kind))
    return f"; leave it out with columns=, or pass it in keep={' or categorical=' * single}"


def exact_type(kind: pa.DataType) -> pa.DataType | None:
    """The `Column.exact` of a column of this type."""
    item = values.item_type(kind)
    if item in (pa.null(), pa.float32()) or item.bit_width < 32:
        return None
    if values.is_whole(item):
        return None if values.is_list(kind) else pa.int64()
    return pa.float64()
