"""What a recipe expects of the columns of new files: their types, and which of them may be absent."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from loader.columns import values
from loader.columns.catalog import Catalog
from loader.columns.derived import Derived
from loader.columns.formulas import Formula, Retyped
from loader.columns.text_columns import guessed_columns
from loader.errors import DataError, warn
from loader.files.reader import Reader
from loader.recipe import features_of

_ZONE = re.compile(r"timestamp\[\w+(?:, tz=(.*))?\]")
_FLOATS = ("float", "double")


class Expected(NamedTuple):
    """`reopen` passes it in the place of a source.

    Attributes:
        types: from `stored_types`.
        optional: the keywords whose columns may be absent.
        member: the tree or key to read in each file that has it, unless the source names one.
        numberings: the recipe's.
    """

    source: Any
    types: Mapping[str, str] = {}
    optional: Collection[str] = ()
    member: str | None = None
    numberings: Mapping[str, Sequence[Any]] = {}

    @classmethod
    def of(cls, source: Any) -> "Expected":
        return source if isinstance(source, cls) else cls(source)

    def lacks(self, keyword: str, names: Iterable[str], readers: Sequence[Reader]) -> bool:
        """Whether these columns of a keyword may be absent, and one of them is so from every file."""
        return keyword in self.optional and any(is_absent(readers, name) for name in names)

    def item_shape(self, collection: str, column: str) -> tuple[int, ...]:
        """The shape that a feature's items had, going by the name of its last element, such as "x[3]"."""
        for name in reversed(self.numberings.get(features_of(collection), ())):
            if found := re.fullmatch(rf"{re.escape(column)}((?:\[\d{{1,6}}\])+)", str(name)):
                return tuple(int(index) + 1 for index in re.findall(r"\d+", found[1]))
        return ()


def is_absent(readers: Sequence[Reader], name: str, find: Callable[[Reader, str], str] | None = None) -> bool:
    """Whether no file has this column or, if it is defined, what it is made of. `find` gives its spelling."""
    for reader in readers:
        with suppress(DataError):
            column = find(reader, name) if find else name
            if reader.fitting(column) and all(map(reader.stored.fitting, reader.inputs([column]))):
                return False
    return True


def stored_types(forms: Sequence[Reader], names: Sequence[str]) -> dict[str, str]:
    """The type, as text, of each stored column that these are or are made of."""
    catalog, found = Catalog([reader.stored for reader in forms]), {}
    for name in forms[0].inputs(names):
        with suppress(DataError):
            found[name] = str(values.bare(catalog.type_of(name)))
    return found


def read_text(readers: Sequence[Reader], types: Mapping[str, str]) -> None:
    """Columns that were text are so in CSV files, whatever their cells now look like."""
    for name in (name for name, kind in types.items() if kind in ("string", "large_string")):
        for reader, column in guessed_columns(readers, name):
            reader.retype(column, pa.string())


def as_they_were(reader: Reader, types: Mapping[str, str]) -> Reader:
    """Floats stay floats, and times keep their zone, so that formulas give what they gave."""
    retyped: dict[str, Formula] = {}
    for name, was in types.items():
        zone = _ZONE.fullmatch(was)
        if not (zone or was in _FLOATS) or len(reader.fitting(name)) != 1:
            continue
        column = reader.resolve(name)
        now = values.plain(reader.field(column).type)
        if was in _FLOATS and pa.types.is_integer(now):
            retyped[column] = Retyped(column, pa.float64())
        elif zone and pa.types.is_timestamp(now) and now.tz and zone[1]:
            retyped[column] = Retyped(column, pa.timestamp(now.unit, zone[1]))
        elif zone and pa.types.is_timestamp(now) and now.tz != zone[1]:
            warn(
                f"{reader.name}: the time zone of {name!r} is {now.tz or 'not given'}, and in the recipe it "
                f"is {zone[1] or 'not given'}. Its hours are read as they stand."
            )
    return Derived(reader, retyped) if retyped else reader
