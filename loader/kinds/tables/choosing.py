"""Which columns are a table's features."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.feature_columns import Column, columns_in
from loader.columns.kind import ColumnKind
from loader.errors import DataError, RowError, listing, missing_name, warn
from loader.files.csv.reader import CsvReader
from loader.files.cursor import first_rows
from loader.files.reader import Reader

# What pandas, dask, polars and R call an index that had no name.
_INDEX = re.compile(r"|Unnamed: 0(\.\d+)*|level_0|__\w*index\w*__|\.\.\.1|(?i:row[._ ]?(names|nr))")
# Names that a real feature can have too: those of R, Spark, DuckDB, spreadsheets and databases.
_MAYBE_INDEX = re.compile(r"X(\.\d+)?|V1|_c0|(?i:column ?0*[01]|index|idx|id|row([._ ]?(id|index|number))?)")
_FEWEST_ROWS = 3
_FIRST_ROWS = 256


def dense_columns(
    kind: ColumnKind,
    names: list[str] | None,
    max_lengths: Mapping[str, int],
    categorical: list[str],
    made: Mapping[str, Any],
) -> list[Column]:
    """The features, given the user's `names` and what a store was `made` with. A category is never one."""
    first = kind.readers[0]
    if names is None:
        names = _default_features(kind, max_lengths, categorical, made.get("columns"))
    if taken := {first.resolve(name) for name in categorical}:
        names = [name for name in names if first.resolve(name) not in taken]
    for name in max_lengths:
        if name not in names:
            raise missing_name("max_lengths", "feature column", name, names)
    lengths = {**made.get("max_lengths", {}), **max_lengths}
    by_file = [columns_in(reader, names, lengths) for reader in kind.forms]
    found = []
    for name, columns in zip(names, zip(*by_file, strict=True), strict=True):
        kind.agreed(f"the shape of {name!r}", [column.shape for column in columns], kind.forms)
        exact = {column.exact for column in columns}
        whole = pa.int64() in exact
        found.append(columns[0]._replace(exact=exact.pop() if len(exact) == 1 else pa.float64(), whole=whole))
    return found


def demoted(kind: ColumnKind, categorical: list[str]) -> int:
    """How many more default features release 0.1.0 had."""
    first = kind.readers[0]
    roles = [*kind.target_columns(0), *kind.keep, *categorical]
    return len(first.stored.demoted - set(map(first.resolve, roles)))


def _default_features(
    kind: ColumnKind, padded: Collection[str], categorical: list[str], saved: list[str] | None
) -> list[str]:
    """Every column that has no other role, or a store's `saved` features. Files must agree, in any order."""
    first = kind.readers[0]
    roles = [*kind.target_columns(0), *kind.keep, *categorical]
    if saved is not None:
        taken = {first.resolve(name) for name in kind.target_columns(0)}
        defined = [name for name in kind.defined if name in _free(first, roles, padded)]
        return [name for name in dict.fromkeys([*saved, *defined]) if name not in taken]
    names, *others = [_free(reader, roles, padded) for reader in kind.forms]
    for reader, found in zip(kind.forms[1:], others, strict=True):
        if odd := {name.casefold() for name in found} ^ {name.casefold() for name in names}:
            raise DataError(
                f"{reader.name}: its columns disagree with those of {first.name}: only one has "
                f"{listing(sorted(odd))}. Name the features with columns=."
            )
    if left_out := sorted(first.unlisted - {first.resolve(name) for name in roles} - set(names)):
        warn(f"These columns are features only if columns= names them: {listing(left_out)}")
    if indices := [name for name in names if _is_index(first, name)]:
        warn(
            f"These features seem to be an index, which gives away the order of the rows: "
            f"{listing(map(repr, indices))}. Pass them in keep=, or name the features with columns=."
        )
    label = kind.labels[0]
    if label and not label.columns and "label" in map(str.casefold, names):
        warn("The column 'label' is among the features. Name the features with columns=.")
    sources = kind.with_inputs(label.columns) if label else []
    if telling := [name for name in names if any(name in first.fitting(source) for source in sources)]:
        warn(f"The label is defined from the features {listing(telling)}. Name the features with columns=.")
    return names


def _free(reader: Reader, roles: list[str], padded: Collection[str]) -> list[str]:
    """A file's columns that have none of these `roles`, less those that are features only if named."""
    taken = {reader.resolve(name) for name in roles}
    records = tuple(f"{name}." for name in taken if values.is_record(reader.field(name).type))
    hidden = taken | reader.incidental | reader.unlisted.difference(padded)
    names = [name for name in reader.names if name not in hidden and not name.startswith(records)]
    return [name for name in names if name in padded or not _is_intermediate(reader, name)]


def _is_intermediate(reader: Reader, name: str) -> bool:
    """Whether this is a defined column that cannot be a feature, and so must serve another formula."""
    if not reader.is_computed(name) or reader.stored.has(name):
        return False
    kind = reader.field(name).type
    return not values.is_numeric(kind) or values.fixed_shape(kind) is None


def _is_index(reader: Reader, name: str) -> bool:
    """Whether a column seems to number the rows.

    It has an index's name, or a name that may be one and ascending values, or it is a CSV file's first column
    and counts from 0 or 1.
    """
    is_first = isinstance(reader.stored, CsvReader) and reader.stored.schema.get_field_index(name) == 0
    certain, possible = bool(_INDEX.fullmatch(name)), _MAYBE_INDEX.fullmatch(name)
    if not (certain or possible or is_first) or reader.is_computed(name) or name in reader.faults:
        return False
    if certain or not pa.types.is_integer(reader.field(name).type):
        return certain
    with suppress(DataError, RowError):  # A bad row is reported when it is reached.
        found = values.numbers(first_rows(reader, [name], _FIRST_ROWS).column(0), name).astype(np.int64)
        if possible:
            distinct = len(np.unique(found)) == len(found) >= _FEWEST_ROWS
            return distinct and (name.casefold() == "index" or bool((np.diff(found) > 0).all()))
        return len(found) == _FIRST_ROWS and found[0] in (0, 1) and bool((np.diff(found) == 1).all())
    return False
