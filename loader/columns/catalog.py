"""The columns of a dataset: those that all its files have, each in one type that is settled once."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from loader.columns import values
from loader.errors import DataError
from loader.files.reader import Reader


class Catalog:
    """`forms` has a reader for each schema among the files."""

    def __init__(self, forms: Sequence[Reader]) -> None:
        self._forms = forms
        self._types: dict[str, pa.DataType] = {}

    def type_of(self, name: str) -> pa.DataType:
        if name not in self._types:
            types = [reader.field(name).type for reader in self._forms]
            kind = values.common_type(types)
            if kind is None:
                other = next(i for i in range(len(types)) if values.common_type(types[: i + 1]) is None)
                raise DataError(
                    f"{self._forms[other].name}: files disagree on the type of {name!r}: "
                    f"{types[other]} here, {types[0]} in {self._forms[0].name}"
                )
            self._types[name] = kind
        return self._types[name]

    def promoted(self, name: str, stored: pa.DataType) -> pa.DataType:
        """The type in which formulas get a column that one file has as `stored`: the dataset's, if any."""
        with suppress(DataError):
            kind = self.type_of(name)
            items, theirs = values.item_type(stored), values.item_type(kind)
            differs = items != theirs and (values.is_numeric(theirs) or pa.types.is_temporal(theirs))
            if differs and values.fixed_shape(kind) == values.fixed_shape(stored):
                return kind
        return stored

    def has_scalar(self, name: str) -> bool:
        """Whether a column has just this name, and one value an example in every file."""
        if list(self._forms[0].fitting(name)) == [name]:
            with suppress(DataError):
                return not pa.types.is_nested(values.plain(self.type_of(name)))
        return False

    def scalars(self) -> dict[str, pa.DataType]:
        """By name, and by full path. Defined columns that nobody has asked for yet get the null type."""
        first = self._forms[0]
        paths = [alias for alias in first.aliases if "/" in alias]
        found = {}
        for name in [*first.names, *paths]:
            if name not in self._types and first.is_computed(name):
                found[name] = pa.null()
                continue
            if not all(reader.has(name) for reader in self._forms):
                continue
            with suppress(DataError):
                if not pa.types.is_nested(values.plain(kind := self.type_of(name))):
                    found[name] = kind
        return found


def distinct(readers: Sequence[Reader]) -> list[Reader]:
    """One reader for each schema."""
    found: list[Reader] = []
    for reader in readers:
        if not any(_same_columns(reader, other) for other in found):
            found.append(reader)
    return found


def _same_columns(one: Reader, other: Reader) -> bool:
    return bool(one.schema.equals(other.schema)) and all(
        getattr(one, name) == getattr(other, name) for name in ("faults", "incidental", "unlisted", "aliases")
    )
