"""Categorical columns: the user's argument, and finding their values."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns import values
from loader.columns.names import name_list
from loader.columns.shards import Shards
from loader.columns.vocabulary import (
    MAX_VALUES,
    Value,
    Vocabulary,
    encoded,
    of_one_type,
    plain_value,
    plain_values,
)
from loader.errors import DataError, listing, warn
from loader.fields.block import allocate
from loader.fields.gathering import transpose
from loader.files.cursor import first_rows, tables
from loader.files.file import blamed_on
from loader.files.reader import Reader

_CHECKED_ROWS = 4096

# Each column's values, or `None` where they are yet to be found.
Wanted = dict[str, list[Value] | None]
# From a file's number and some columns to their values, in parts.
Read = Callable[[int, list[str]], Iterable[pa.Table]]


def parse(categorical: Any) -> Wanted:
    if isinstance(categorical, set | frozenset):
        raise TypeError("categorical must be a list or a dict, since its order is that of batch.categories")
    if not isinstance(categorical, Mapping):
        return dict.fromkeys(name_list(categorical, "categorical"))
    names = name_list(list(categorical), "categorical")
    return {name: None if categorical[name] is None else _checked(name, categorical[name]) for name in names}


def _checked(name: str, given: Any) -> list[Value]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | set | frozenset | Mapping):
        found = [plain_value(item) for item in given]
        alike = len({isinstance(item, str) for item in found}) < 2
        if alike and None not in found and len(set(found)) == len(found):
            return [item for item in found if item is not None]
    raise ValueError(
        f"categorical[{name!r}] must be a list of distinct values, all text or all numbers, and none of "
        f"them missing, not {given!r:.200}"
    )


def textual(wanted: Wanted) -> dict[str, list[Any] | None]:
    """The columns whose values may be text."""
    return {name: given for name, given in wanted.items() if all(isinstance(v, str) for v in given or ())}


def with_saved(wanted: Wanted, saved: Sequence[Wanted]) -> Wanted:
    """Where the user lists no values, those that all files were `saved` with, if they agree."""
    agreed = {name: found for name, found in saved[0].items() if all(s.get(name) == found for s in saved)}
    return {name: agreed.get(name) if found is None else found for name, found in wanted.items()}


def settled(kind: Shards, wanted: Wanted, saved: Sequence[Wanted]) -> dict[str, Vocabulary]:
    """The vocabularies of a table's categorical columns: as listed, as saved, or as found in the files."""
    for name in wanted:
        for reader in kind.forms:
            if "pandas.interval" in str(reader.field(name).type):
                raise DataError(f"{reader.name}: column {name!r} holds intervals; name them with astype(str)")
            if pa.types.is_nested(values.plain(reader.field(name).type)):
                raise DataError(
                    f"{reader.name}: column {name!r} holds lists or records, but a category is one value"
                )
    for reader in kind.readers if wanted else ():
        reader.stored.coded = frozenset(map(reader.resolve, wanted))
    known = with_saved(wanted, saved)
    found = vocabularies(known, kind.readers, lambda file, names: tables(kind.readers[file], names))
    for reader in kind.forms:
        _warn_of_unknown(reader, [found[n] for n in wanted if wanted[n] and not reader.is_computed(n)])
    return found


def _warn_of_unknown(reader: Reader, given: list[Vocabulary]) -> None:
    """Warn if a vocabulary knows none of a column's first values, which suggests another spelling."""
    if not given:
        return
    with suppress(ValueError):  # A bad row is reported when it is reached.
        table = first_rows(reader, [known.name for known in given], _CHECKED_ROWS)
        for known in given:
            if known.numbers(table[known.name]).any():
                continue
            cells = plain_values(values.unwrapped(table[known.name]))
            seen = [value for value in cells if value not in (None, "")]
            if len(seen) > 1:
                warn(
                    f"{reader.name}: the first {len(seen):,} values of {known.name!r}, such as {seen[0]!r}, "
                    f"are all unknown to its vocabulary ({listing(map(repr, known.listed))}), and get the "
                    "number 0. If they are spelt differently, respell the column in define=."
                )


def vocabularies(wanted: Wanted, readers: Sequence[Reader], read: Read) -> dict[str, Vocabulary]:
    """Values that are not listed are found in one pass, and sorted."""
    names = [name for name, given in wanted.items() if given is None]
    found: dict[str, set[Any]] = {name: set() for name in names}
    for file, reader in enumerate(readers) if names else ():
        for name, distinct in _distinct(reader, names, read(file, names)):
            found[name].update(plain_values(distinct))
            found[name] -= {None, ""}
            if len(found[name]) > MAX_VALUES:
                raise DataError(
                    f"{reader.name}: column {name!r} has more than {MAX_VALUES:,} distinct values, which is "
                    "the limit. Pass an identifier in keep=, merge values in define=, or list those that "
                    f"count: categorical={{{name!r}: [...]}}"
                )
    return {
        name: Vocabulary(name, of_one_type(found[name]) if given is None else given)
        for name, given in wanted.items()
    }


def listed(categories: Mapping[str, Vocabulary]) -> dict[str, list[Any]]:
    """A copy of each column's values."""
    return {name: list(known.listed) for name, known in categories.items()}


def encode(categories: Mapping[str, Vocabulary], table: pa.Table, where: str) -> np.ndarray:
    """The numbers as (rows, K), in the smallest type that holds them. `where` names the table's file."""
    dtype = np.min_scalar_type(max(len(category.listed) for category in categories.values()))
    stacked = allocate((len(categories), len(table)), dtype)
    out = allocate((len(table), len(categories)), dtype)
    with blamed_on(where):
        for category, row in zip(categories.values(), stacked, strict=True):
            category.encode(table[category.name], row)
    transpose(stacked, out, 0)
    return out


def _distinct(reader: Reader, names: list[str], parts: Iterable[pa.Table]) -> Iterator[tuple[str, pa.Array]]:
    """Each column's values, in several arrays. Arrow removes most repeats, far faster than a set would."""
    pending: dict[str, list[pa.Array]] = {name: [] for name in names}
    for table in parts:
        for name, arrays in pending.items():
            with blamed_on(reader.name):
                arrays += [c.dictionary.take(pc.unique(c.indices)) for c in map(encoded, table[name].chunks)]
            if len(arrays) > 64 or sum(map(len, arrays)) > MAX_VALUES:
                yield name, pc.unique(pa.chunked_array(arrays))
                arrays.clear()
    yield from ((name, pc.unique(pa.chunked_array(arrays))) for name, arrays in pending.items() if arrays)
