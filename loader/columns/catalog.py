"""The columns of a dataset: those that all its files have, each in one type that is settled once."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from loader.columns import values
from loader.errors import DataError, listing, warn
from loader.files.reader import Reader


class Catalog:
    """Each column's type in the dataset. `forms` has one reader for each schema among the files."""

    def __init__(self, forms: Sequence[Reader]) -> None:
        self._forms = forms
        self._types: dict[str, pa.DataType] = {}
        self._promoted: dict[tuple[str, pa.DataType, bool], pa.DataType] = {}
        self._warned: set[str] = set()

    def type_of(self, name: str) -> pa.DataType:
        if name not in self._types:
            self._types[name] = one_type(name, self._forms, self._stored_types(name))
        return self._types[name]

    def promoted(self, name: str, stored: pa.DataType, replaced: bool) -> pa.DataType:
        """The type in which formulas get a column that one file has as `stored`: the dataset's, if any.

        A column that is `replaced` by the formula keeps its file's time zone, for the formula to settle.
        """
        key = name, stored, replaced
        if key not in self._promoted:
            self._promoted[key] = self._promote(*key)
        return self._promoted[key]

    def _stored_types(self, name: str) -> list[pa.DataType]:
        return [reader.field(name).type for reader in self._forms]

    def _promote(self, name: str, stored: pa.DataType, replaced: bool) -> pa.DataType:
        with suppress(DataError):
            if _is_time(stored) and (kind := self._in_several_zones(name, stored, replaced)):
                return kind
            kind = self.type_of(name)
            items, theirs = values.item_type(stored), values.item_type(kind)
            differs = items != theirs and (values.is_numeric(theirs) or pa.types.is_temporal(theirs))
            if differs and values.fixed_shape(kind) == values.fixed_shape(stored):
                return kind
        return stored

    def _in_several_zones(self, name: str, stored: pa.DataType, replaced: bool) -> pa.DataType | None:
        """`promoted` for times whose zone differs between the files, and `None` for others."""
        types = self._stored_types(name)
        zones = dict.fromkeys(map(_zone, filter(_is_time, types)))
        if len(zones) < 2:
            return None
        unit = _finest_unit(types)
        if not replaced and name not in self._warned:
            self._warned.add(name)
            field, found = f"pc.field({name!r})", listing(zone or "none" for zone in zones)
            chosen = f"pa.timestamp({unit!r}, {next(filter(None, zones))!r})"
            warn(
                f"The files have {name!r} in different time zones ({found}), so formulas get it in UTC. "
                f"Choose a zone with define={{{name!r}: {field}.cast({chosen})}}, "
                f"or each file's own clock with define={{{name!r}: pc.local_timestamp({field})}}."
            )
        return pa.timestamp(unit, _zone(stored) if replaced else "UTC")

    def has_scalar(self, name: str) -> bool:
        """Whether a column has just this name, and one value an example in every file."""
        return list(self._forms[0].fitting(name)) == [name] and self._is_scalar(name)

    def _is_scalar(self, name: str) -> bool:
        with suppress(DataError):
            return not pa.types.is_nested(values.plain(self.type_of(name)))
        return False

    def scalars(self) -> dict[str, pa.DataType]:
        """The types of the columns with one value an example, by name and by full path.

        A defined column that nobody has asked for yet gets the null type.
        """
        first = self._forms[0]
        paths = [alias for alias in first.aliases if "/" in alias]
        found = {}
        for name in [*first.names, *paths]:
            if name not in self._types and first.is_computed(name):
                found[name] = pa.null()
            elif all(reader.has(name) for reader in self._forms) and self._is_scalar(name):
                found[name] = self.type_of(name)
        return found


def one_type(name: str, readers: Sequence[Reader], types: Sequence[pa.DataType]) -> pa.DataType:
    """The narrowest type that holds a column's values in all these files, given its type in each."""
    if (kind := _common_type(types)) is not None:
        return kind
    other = next(i for i in range(len(types)) if _common_type(types[: i + 1]) is None)
    raise DataError(
        f"{readers[other].name}: files disagree on the type of {name!r}: "
        f"{types[other]} here, {types[0]} in {readers[0].name}"
    )


def _common_type(types: Sequence[pa.DataType]) -> pa.DataType | None:
    """Beyond pyarrow's rules, booleans fit numbers, dates fit times, and times in several zones fit UTC."""
    if (kind := values.common_type(types)) is not None:
        return kind
    if all(map(_is_time, types)):
        zones = {"UTC" if _zone(kind) else None for kind in types}
        return pa.timestamp(_finest_unit(types), *zones) if len(zones) == 1 else None
    return values.common_type(pa.uint8() if kind == pa.bool_() else kind for kind in types)


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(values.plain(kind)) or pa.types.is_date(values.plain(kind)))


def _zone(kind: pa.DataType) -> str | None:
    return getattr(values.plain(kind), "tz", None)


def _finest_unit(types: Sequence[pa.DataType]) -> str:
    units = [getattr(values.plain(kind), "unit", "s") for kind in types]
    return max(units, key=["s", "ms", "us", "ns"].index)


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
