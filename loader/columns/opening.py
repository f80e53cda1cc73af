"""From a `source` argument to readers that agree on their columns as far as they can."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from loader.columns import formulas, values
from loader.columns.catalog import Catalog, distinct
from loader.columns.derived import Derived
from loader.columns.expected import Expected, as_they_were, read_text
from loader.columns.formulas import Constant, Formula, Retyped
from loader.columns.text_columns import Names, read_as_typed
from loader.errors import DataError, listing, warn
from loader.files.cursor import tables
from loader.files.file import File, NoSuchMember
from loader.files.finding import Found, find_with_constants, partitions
from loader.files.formats import Formats, open_file
from loader.files.reader import Reader


def open_all(
    source: Any,
    formats: Formats,
    from_memory: Callable[[Any], Reader],
    defined: Mapping[str, Formula],
    named: Sequence[str],
    names: Names | None = None,
) -> tuple[list[Reader], list[Found]]:
    """The readers that have rows, and their entries. `named` are columns in use, or likely to be.

    `names` has the columns whose cells may be names, even if they look like numbers.
    """
    named = formulas.with_inputs(defined, named)
    source, types, _, member, _ = Expected.of(source)
    opened, skipped = [], []
    for entry in find_with_constants(source, formats.keys()):
        if not isinstance(entry.data, File):
            opened.append((from_memory(entry.data), entry))
            opened[-1][0].narrow(named)
            continue
        try:
            opened.append(_open_entry(entry, member, formats, named))
        except NoSuchMember as error:
            if not entry.optional:
                raise
            skipped.append(error)
    if not opened:
        raise skipped[0]
    if skipped:
        files = listing(error.file for error in skipped)
        warn(f"{len(skipped):,} of {len(skipped) + len(opened):,} files lack the tree or key: {files}")
    # A file with no rows has nothing to disagree about.
    used = [pair for pair in opened if sum(pair[0].segments)] or opened[:1]
    entries = [entry for _, entry in used]
    readers, names = [reader for reader, _ in used], names or Names()
    read_text(readers, {k: v for k, v in types.items() if k not in {*names.categories, *names.labels}})
    read_as_typed(readers, names, defined)
    readers = [as_they_were(reader, types) for reader in _with_empty_columns_typed(readers)]
    readers = _with_constants(readers, entries)
    if defined:
        readers = _with_empty_inputs_typed(readers, defined)
        catalog = Catalog(distinct(readers))
        readers = [Derived(reader, defined, catalog) for reader in readers]
    return readers, entries


def _open_entry(entry: Found, member: str | None, formats: Formats, named: list[str]) -> tuple[Reader, Found]:
    if member and not entry.member:
        with suppress(NoSuchMember):
            return open_file(entry.data, member, formats, named), entry._replace(member=member)
    return open_file(entry.data, entry.member, formats, named), entry


def _with_constants(readers: list[Reader], entries: list[Found]) -> list[Reader]:
    """Add the columns of `name=value` folders that a file lacks, and the user's constants."""
    folders = partitions([reader.name if reader.file else "" for reader in readers])
    varying = {name for found in folders for name in found if found[name] != folders[0].get(name)}
    extended: list[Reader] = []
    for reader, entry, found in zip(readers, entries, folders, strict=True):
        added = {name: Constant(value) for name, value in found.items() if not reader.has(name)}
        given = {name: Constant(value) for name, value in entry.constants.items()}
        if added or given:
            reader = Derived(reader, {**added, **given})
            reader.unlisted |= (added.keys() & varying) - given.keys()
            reader.incidental |= (added.keys() - varying) | given.keys()
        extended.append(reader)
    return extended


def _with_empty_columns_typed(readers: list[Reader]) -> list[Reader]:
    """A column that has no values in some files takes there the type that it has in the others."""
    types: dict[str, set[pa.DataType]] = {}
    forms = distinct(readers)
    for reader in forms if len(forms) > 1 else ():
        for name, kind in zip(reader.schema.names, reader.schema.types, strict=True):
            if name not in reader.faults:
                types.setdefault(name, set()).add(values.bare(kind))
    wanted = {}
    for name, found in types.items():
        full = [kind for kind in found if values.item_type(kind) != pa.null()]
        if len(found) > 1 and full and (len(full) < len(found) or values.common_type(full) is None):
            wanted[name] = values.common_type(full) or values.common_type(
                [k for k in full if k != pa.float64()]
            )
    changed = []
    for reader in readers:
        retyped = {
            name: Retyped(name, kind)
            for name, kind in wanted.items()
            if kind is not None and _is_valueless(reader, name)
        }
        changed.append(Derived(reader, retyped) if retyped else reader)
    return changed


def _with_empty_inputs_typed(readers: list[Reader], defined: Mapping[str, Formula]) -> list[Reader]:
    """A column that has no values in any file takes the type that an expression needs: times, or text."""
    retyped: dict[str, Formula] = {}

    def type_of(kind: pa.DataType | None, tried: dict[str, Formula], name: str) -> pa.DataType:
        column = readers[0].resolve(name)
        if kind is None or not all(_is_valueless(reader, column) for reader in readers):
            return readers[0].field(column).type
        tried[column] = Retyped(column, kind)
        return kind

    for formula in defined.values():
        for kind in (None, pa.timestamp("s"), pa.string()):
            tried: dict[str, Formula] = {}
            if formula.takes(partial(type_of, kind, tried)):
                retyped |= tried
                break
    return [Derived(reader, retyped) for reader in readers] if retyped else readers


def _is_valueless(reader: Reader, name: str) -> bool:
    """Writers give such a column the null type, or make it floats."""
    if reader.fitting(name) != [name] or name in reader.faults:
        return False
    kind = reader.field(name).type
    if kind == pa.float64():
        with suppress(DataError):
            return all(table.column(0).null_count == len(table) for table in tables(reader, [name]))
    return bool(values.item_type(kind) == pa.null())
