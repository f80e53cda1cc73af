"""CSV columns that were taken for numbers or times, but hold names: the postcode 01234, the version 3.10.

Such a column is read as text only where its guessed type would lose something, so that cuts and formulas
can go on using a year as a number.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from loader.columns import values
from loader.columns.formulas import Formula, with_inputs
from loader.columns.vocabulary import MAX_VALUES, Value, is_word, plain_values
from loader.errors import warn
from loader.files.csv.reader import CsvReader
from loader.files.reader import Reader

_LEADING_ZERO = r"^[-+]?0\d"
_TRAILING_ZERO = r"\.\d+0$"
_PAST_FLOAT64 = r"\d{16}"
_WORD = r"[A-Za-z]"

# Each distinct cell of a column, and the value that it is parsed as.
_Cells = dict[str, Value | None]


class Names(NamedTuple):
    """The columns whose cells may be names. `categories` and `labels` have their text, if it is listed.

    `numbers` are those that have a role which needs numbers.
    """

    categories: Mapping[str, Collection[str] | None] = {}
    labels: Mapping[str, Collection[str] | None] = {}
    kept: Sequence[str] = ()
    numbers: Sequence[str] = ()


def read_as_typed(readers: Sequence[Reader], names: Names, defined: Mapping[str, Formula]) -> None:
    """Change the guessed types of these CSV columns to text, where their cells would lose something."""
    for name, listed in [*names.categories.items(), *names.labels.items()]:
        if name not in defined:
            _settle_names(readers, name, listed, is_label=name not in names.categories)
    numbers = {name.casefold() for name in with_inputs(defined, [*names.numbers, *defined])}
    for name in names.kept:
        if name not in defined:
            _settle_kept(readers, name, name.casefold() in numbers)


def _settle_kept(readers: Sequence[Reader], name: str, is_number: bool) -> None:
    """A kept column has one type in all files."""
    guessed = list(guessed_columns(readers, name))
    empty = [(reader, column) for reader, column in guessed if reader.guessed_type(column) == pa.null()]
    filled = [(reader, column) for reader, column in guessed if reader.guessed_type(column) != pa.null()]
    is_text = _is_text_in_any(readers, name)
    if not is_text and not _has_integer(_LEADING_ZERO, filled):
        if empty and _has_integer(_PAST_FLOAT64, filled):  # An empty column is otherwise one of floats.
            for reader, column in empty:
                reader.retype(column, pa.int64())
        return
    if is_number and not is_text:
        warn(
            f"The kept column {name!r} loses its leading zeros, since it has another role too. Say which it "
            f"is, with csv={{'types': {{{name!r}: 'text'}}}} or csv={{'types': {{{name!r}: 'integer'}}}}."
        )
        return
    for reader, column in filled:
        reader.retype(column, pa.string())


def with_leading_zeros(reader: CsvReader, names: Sequence[str]) -> list[str]:
    """Those of the columns that hold integers, and have leading zeros in the file's first piece."""
    integers = {
        name: column
        for name in names
        for _, column in guessed_columns([reader], name)
        if pa.types.is_integer(reader.guessed_type(column))
    }
    if not integers:
        return []
    first = next(reader.cells(*integers.values()))
    return [name for name, column in integers.items() if _any_matches(_LEADING_ZERO, first[column])]


def warn_of_spaces(readers: Sequence[Reader], formula: Any) -> None:
    """Warn of a comparison with text that has spaces around it, which no CSV cell can equal."""
    if isinstance(formula, pc.Expression) and any(isinstance(r.stored, CsvReader) for r in readers):
        for text in re.findall(r'(?:[=!]= |\n +)"( [^"]*|[^"]* )"', str(formula))[:1]:
            warn(f"CSV cells are read without the spaces around them, so write {text!r} as {text.strip()!r}.")


def _settle_names(
    readers: Sequence[Reader], name: str, listed: Collection[str] | None, is_label: bool
) -> None:
    """Decide for a category or label in which files it is text. `listed` has its values, if known."""
    files = {(reader, column): _cells(reader, column) for reader, column in guessed_columns(readers, name)}
    merges = listed is None and _merges({cell: v for cells in files.values() for cell, v in cells.items()})
    for (reader, column), cells in files.items():
        kind = reader.guessed_type(column)
        if is_label:
            is_text = pa.types.is_temporal(kind)
        elif pa.types.is_time(kind):
            is_text = listed is None and bool(_respelt(cells))
        else:
            is_text = pa.types.is_integer(kind) and _any_match(_LEADING_ZERO, cells)
        if is_text or merges:
            reader.retype(column, pa.string())
    if listed is None and not _is_text_in_any(readers, name):
        return
    for (reader, column), cells in files.items():
        numbers = reader.guessed_type(column) in (pa.int64(), pa.float64())
        if is_label and numbers and listed and all(map(is_word, listed)):
            continue  # Such classes name the numbers 0, 1, ...
        # A list with a word in it comes from a file of text, whose cuts should serve for this one too.
        is_subset = numbers and listed and any(map(is_word, listed)) and cells.keys() <= {"", *listed}
        if is_subset or _differs_as_text(cells, set(listed or ())):
            reader.retype(column, pa.string())


def _differs_as_text(cells: _Cells, listed: set[str]) -> bool:
    """Whether a column that is known to be text has a cell that its parsed value does not stand for.

    Integers go on matching in any spelling, since pandas writes them as 1.0 if they have gaps.
    """
    respelt = _respelt(cells)
    missing = [cell for cell in respelt if cells[cell] is None]
    fractions = {cell for cell, value in cells.items() if isinstance(value, float)}
    return _any_match(_WORD, missing) or not fractions <= listed or not listed.isdisjoint(respelt)


def _respelt(cells: _Cells) -> list[str]:
    """The cells that differ from the text of their parsed value."""
    return [cell for cell, value in cells.items() if cell and cell != str(value)]


def _merges(cells: _Cells) -> bool:
    """Whether two cells differ by their zeros, as 3.1 and 3.10 do, and yet have one value."""
    padded = (cell for cell in cells if re.search(f"{_LEADING_ZERO}|{_TRAILING_ZERO}", cell))
    return any(isinstance(cells[cell], float) and str(cells[cell]) in cells for cell in padded)


def _any_match(pattern: str, cells: Collection[str]) -> bool:
    return any(map(re.compile(pattern).search, cells))


def guessed_columns(readers: Sequence[Reader], name: str) -> Iterator[tuple[CsvReader, str]]:
    """The CSV files in which this column has a type that was guessed, with their spelling of its name."""
    for reader in readers:
        if isinstance(reader, CsvReader) and reader.has(name) and reader.guessed_type(reader.resolve(name)):
            yield reader, reader.resolve(name)


def _is_text_in_any(readers: Sequence[Reader], name: str) -> bool:
    each = ((reader, reader.fitting(name)) for reader in readers)
    return any(len(found) == 1 and values.is_text(r.schema.field(found[0]).type) for r, found in each)


def _has_integer(pattern: str, files: Sequence[tuple[CsvReader, str]]) -> bool:
    return any(
        _any_matches(pattern, cells[column])
        for reader, column in files
        if pa.types.is_integer(reader.guessed_type(column))
        for cells in reader.cells(column)
    )


def _any_matches(pattern: str, cells: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _cells(reader: CsvReader, column: str) -> _Cells:
    found: _Cells = {}
    for cells in reader.cells(column):
        if new := [cell for cell in pc.unique(cells[column]).drop_null().to_pylist() if cell not in found]:
            found.update(zip(new, plain_values(reader.values_of(column, new)), strict=True))
        if len(found) > MAX_VALUES:
            break
    return found
