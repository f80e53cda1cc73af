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


@dataclass(frozen=True)
class Axis:
    """A run of items within each example, such as its particles. Fields on one axis share their offsets.

    Attributes:
        name: the items, in the plural.
        max_length: the most that an example has, if the user gave a limit.
        mask, offsets, index: what the batch calls the padded layout's mask, and the packed layout's
            offsets and the example number of each item. It has no field for an empty name.
        keyword, dataset, first: for messages, the keyword that sets `max_length`, what takes that
            keyword, and which items it keeps.
    """

    name: str
    max_length: int | None = None
    mask: str = ""
    offsets: str = "offsets"
    index: str = ""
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
        axis: `None` for one value an example. On an axis the entry is a `Ragged`.
        gaps: what takes the place of a feature's NaN: a number, `CENTER`, or nothing.
        group: the dict of the batch that it goes into, if any. `name` is then "GROUP.KEY".
    """

    name: str
    role: Role
    dtype: Any = np.float32
    shape: tuple[int, ...] = ()
    axis: Axis | None = None
    gaps: Gaps = None
    group: str = ""

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def key(self) -> str:
        """Its name within its group."""
        return self.name.removeprefix(f"{self.group}.")


@dataclass(frozen=True)
class Schema:
    """The fields of a dataset, apart from the ids, labels, weights and kept columns that every kind has.

    Attributes:
        example: what messages call one, such as "jet".
        padded, packed: the classes of its batches. The fixed layout has the first.
        contents: what messages call such a batch's contents.
    """

    fields: tuple[Field, ...]
    example: str
    contents: str
    padded: type[Batch]
    packed: type[Batch] = Batch

    def on(self, axis: Axis | None) -> list[Field]:
        return [field for field in self.fields if field.axis == axis]

    @property
    def axes(self) -> list[Axis]:
        return list(dict.fromkeys(field.axis for field in self.fields if field.axis))

    @property
    def features(self) -> list[Field]:
        return [field for field in self.fields if field.role is Role.FEATURE]
