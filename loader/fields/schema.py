"""What a block holds: for each field its axis, role, type, shape and fill."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from loader.fields.batch import Batch

# What a user may ask for in place of a number to fill gaps with: NaN, or the scaler's centre.
ALLOW, CENTER = "allow", "center"
Gaps = float | str | None


class Role(Enum):
    """What is done to a field's values on their way into a batch."""

    FEATURE = "float32, scaled"
    CATEGORY = "a value's number in a vocabulary"
    KEPT = "untouched"
    LINK = "a position on another axis"


@dataclass(frozen=True)
class Axis:
    """A run of items within each example, such as its particles. Fields on one axis share their offsets.

    Attributes:
        name: the items, in the plural.
        max_length: the most that an example has, if the user gave a limit.
        mask, offsets, index: what the batch calls the padded layout's mask, and the packed layout's
            offsets and the example number of each item. It has no field for an empty name.
        packed_mask: whether the packed layout has the mask too.
        keyword, dataset, first: for messages, the keyword that sets `max_length`, what takes that
            keyword, and which items it keeps.
    """

    name: str
    max_length: int | None = None
    mask: str = ""
    offsets: str = "offsets"
    index: str = ""
    packed_mask: bool = False
    keyword: str = "max_length"
    dataset: str = "the dataset"
    first: str = "the first"


@dataclass(frozen=True)
class Field:
    """One entry of a block, and the field of a batch that is made of it.

    Attributes:
        name: that of the entry.
        dtype, shape: of one example's value in a batch or, on an axis, of one item's. A block may hold
            integers in a narrower type, and values of several dimensions as flat rows.
            A `dtype` of `None` is the block's.
        axis: `None` for one value an example. On an axis the entry is a `Ragged`.
        gaps: what takes the place of a feature's NaN: a number, `CENTER`, or nothing.
        fill: the value of padding and filler rows, 0 or -1.
        path: its place in a batch if that is not its name, such as ("columns", "origin") within a dict.
        scaler: for features, the name of their scaler in `Scaler.collections`; empty for the main one.
        target: for a link, an entry on the axis that it points into.
        transposed: whether a batch has its items along the last dimension.
    """

    name: str
    role: Role
    dtype: Any = np.float32
    shape: tuple[int, ...] = ()
    axis: Axis | None = None
    gaps: Gaps = None
    fill: int = 0
    path: tuple[str, ...] = ()
    scaler: str = ""
    target: str = ""
    transposed: bool = False

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def put(self, fields: dict[str, Any], value: Any) -> None:
        """Give `value` this field's place among a batch's fields."""
        for group in self.path[:-1]:
            fields = fields.setdefault(group, {})
        fields[self.path[-1] if self.path else self.name] = value


@dataclass(frozen=True)
class Schema:
    """The fields of a dataset, apart from the ids, labels, weights and kept columns that every kind has.

    Attributes:
        example: what messages call one, such as "jet".
        padded, packed: the classes of its batches. The fixed layout has the first.
        contents: what messages call such a batch's contents.
        optional: the fields, or dicts of fields, that such a batch may have or lack.
        prefix: what messages put before the name of a field.
    """

    fields: tuple[Field, ...]
    example: str
    contents: str
    padded: type[Batch]
    packed: type[Batch] = Batch
    optional: tuple[str, ...] = ()
    prefix: str = ""

    def on(self, axis: Axis | None) -> list[Field]:
        return [field for field in self.fields if field.axis == axis]

    @property
    def axes(self) -> list[Axis]:
        return list(dict.fromkeys(field.axis for field in self.fields if field.axis))

    @property
    def features(self) -> list[Field]:
        return [field for field in self.fields if field.role is Role.FEATURE]
