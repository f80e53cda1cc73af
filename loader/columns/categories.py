"""Categorical columns: the user's argument, and finding their values."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns import values
from loader.columns.names import name_list
from loader.columns.shards import Shards
from loader.columns.vocabulary import Value, Vocabulary, encoded, of_one_type, plain_value, plain_values
from loader.errors import DataError
from loader.fields.block import allocate
from loader.fields.gathering import transpose
from loader.files.cursor import tables
from loader.files.file import blamed_on
from loader.files.reader import Reader

MAX_VALUES = 100_000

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


def _checked(name: str, listed: Any) -> list[Value]:
    if isinstance(listed, Iterable) and not isinstance(listed, str | bytes | set | frozenset | Mapping):
        found = [plain_value(item) for item in listed]
        alike = len({isinstance(item, str) for item in found}) < 2
        if alike and None not in found and len(set(found)) == len(found):
            return [item for item in found if item is not None]
    raise ValueError(
        f"categorical[{name!r}] must be a list of distinct values, all text or all numbers, and none of "
        f"them missing, not {listed!r:.200}"
    )


def textual(wanted: Wanted, defined: Container[str]) -> dict[str, bool]:
    """The stored columns whose values may be text, and whether each is known to be."""
    return {
        name: listed is not None
        for name, listed in wanted.items()
        if name not in defined and all(isinstance(value, str) for value in listed or ())
    }


def settled(kind: Shards, wanted: Wanted, saved: Sequence[Wanted]) -> dict[str, Vocabulary]:
    """Values that the user has not listed are those that all files were `saved` with, or those present."""
    listed = dict(wanted)
    for name in wanted:
        for reader in kind.forms:
            if "pandas.interval" in str(reader.field(name).type):
                raise DataError(f"{reader.name}: column {name!r} holds intervals; name them with astype(str)")
            if pa.types.is_nested(values.plain(reader.field(name).type)):
                raise DataError(
                    f"{reader.name}: column {name!r} holds lists or records, but a category is one value"
                )
        if listed[name] is None and all(other.get(name) == saved[0].get(name) for other in saved):
            listed[name] = saved[0].get(name)
    for reader in kind.readers if wanted else ():
        reader.stored.coded = frozenset(map(reader.resolve, wanted))
    return vocabularies(listed, kind.readers, lambda file, names: tables(kind.readers[file], names))


def vocabularies(wanted: Wanted, readers: Sequence[Reader], read: Read) -> dict[str, Vocabulary]:
    """Values that are not listed are found in one pass, and sorted."""
    names = [name for name, listed in wanted.items() if listed is None]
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
        name: Vocabulary(name, of_one_type(found[name]) if listed is None else listed)
        for name, listed in wanted.items()
    }


def encode(categories: Mapping[str, Vocabulary], table: pa.Table) -> np.ndarray:
    """The numbers as (rows, K), in the smallest type that holds them."""
    dtype = np.min_scalar_type(max(len(category.listed) for category in categories.values()))
    stacked = allocate((len(categories), len(table)), dtype)
    out = allocate((len(table), len(categories)), dtype)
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
