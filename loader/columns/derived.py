"""A reader with more columns, which are computed only where they are used and only for the rows in use."""

from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns.catalog import Catalog
from loader.columns.formulas import Constant, Formula, as_type
from loader.errors import DataError, RowError, listing
from loader.files.cursor import Cursor, first_rows
from loader.files.reader import Reader, Scan, windows

_TRIAL_ROWS = 16


class Derived(Reader):
    """Adds formulas to a reader. One that has a stored column's name hides it from all but itself.

    `schema` has only the formulas whose type is known in advance. `field` finds the types of the others by
    running them on a few rows. With a `catalog`, formulas get their inputs in the dataset's types, so every
    file gives the same results.
    """

    def __init__(
        self, inner: Reader, formulas: Mapping[str, Formula], catalog: Catalog | None = None
    ) -> None:
        super().__init__(inner.file)
        self._inner = inner
        self._formulas = formulas
        self._catalog = catalog
        self._inputs: dict[str, list[str]] = {}
        self._types = {name: formula.type for name, formula in formulas.items() if formula.type is not None}
        self.segments, self.sequential = inner.segments, inner.sequential
        self.sparse_width = inner.sparse_width
        self.aliases, self.incidental, self.unlisted = inner.aliases, inner.incidental, inner.unlisted
        self.faults = {name: cause for name, cause in inner.faults.items() if name not in formulas}
        aliases = (alias for alias, columns in inner.aliases.items() if columns[0] in formulas)
        self._spellings = {name.casefold() for name in (*formulas, *aliases)}
        self.schema = inner.schema
        for name, kind in self._types.items():
            index, field = self.schema.get_field_index(name), pa.field(name, kind)
            self.schema = self.schema.append(field) if index < 0 else self.schema.set(index, field)

    @property
    def names(self) -> list[str]:
        names = self._inner.names
        return [*names, *(name for name in self._formulas if name not in names)]

    @property
    def stored(self) -> Reader:
        return self._inner.stored

    def fitting(self, name: str) -> Sequence[str]:
        if name in self._formulas:
            return [name]
        folded = name.casefold()
        return self._inner.fitting(name) or [key for key in self._formulas if key.casefold() == folded]

    def field(self, name: str) -> pa.Field:
        column = self.resolve(name)
        if column in self._formulas:
            return pa.field(column, self._type(column, ()))
        return self._inner.field(name)

    def is_computed(self, name: str) -> bool:
        return name in self._formulas and self._formulas[name].type is None

    def inputs(self, names: Sequence[str]) -> list[str]:
        return self._inner.inputs(self._below(names))

    def complete(self, table: pa.Table, names: Sequence[str], count: int) -> pa.Table:
        table = self._inner.complete(table, self._below(names), count)
        done: dict[str, Any] = {}
        return pa.table([self._column(name, None, table, count, done) for name in names], list(names))

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        cursor = Cursor(self, segment, columns, rows.step)
        for start, stop in windows(rows):
            yield start, cursor.take(np.arange(start, stop))

    def likeness(self, column: str) -> list[Hashable]:
        formula = self._formulas.get(column)
        if formula is None:
            return self._inner.likeness(column)
        if isinstance(formula, Constant):
            return [formula.value.as_py()] * len(self.segments)
        hints = [self._inner.likeness(self._inner.resolve(name)) for name in self._below([column])]
        return hints[0] if len(hints) == 1 else super().likeness(column)

    def place(self, row: int) -> str:
        return self._inner.place(row)

    def first_text(self, column: str) -> str:
        return "" if column in self._formulas else self._inner.first_text(column)

    def digest(self) -> str:
        return self._inner.digest()

    def _formula_for(self, name: str, caller: str | None) -> str | None:
        """The formula of this name, if any. Within formula `caller`, its own name is the stored column."""
        if name.casefold() not in self._spellings:
            return None
        column = self.resolve(name)
        return column if column in self._formulas and column != caller else None

    def _inputs_of(self, name: str, callers: tuple[str, ...] = ()) -> list[str]:
        """The columns that a formula names. `callers` are the formulas that have led to it."""
        if name in callers:
            raise ValueError(f"these definitions depend on each other: {' -> '.join([*callers, name])}")
        if name not in self._inputs:
            try:
                found = self._formulas[name].inputs(partial(self._input_type, (*callers, name)))
                for column in found:
                    self._input_type((*callers, name), column)  # Raises for a missing column or a cycle.
            except DataError as error:
                raise DataError(f"define[{name!r}]: {error}") from error.__cause__
            self._inputs[name] = found
        return self._inputs[name]

    def _input_type(self, callers: tuple[str, ...], name: str) -> pa.DataType:
        formula = self._formula_for(name, callers[-1])
        if formula:
            return self._type(formula, callers)
        stored = self._inner.field(name).type
        if self._catalog is None:
            return stored
        return self._catalog.promoted(name, stored, replaced=name.casefold() == callers[-1].casefold())

    def _below(self, names: Sequence[str], caller: str | None = None) -> list[str]:
        """The inner reader's columns that these need."""
        found = []
        for name in names:
            formula = self._formula_for(name, caller)
            found += self._below(self._inputs_of(formula), formula) if formula else [name]
        return list(dict.fromkeys(found))

    def _type(self, name: str, callers: tuple[str, ...]) -> pa.DataType:
        if name not in self._types:
            formula = self._formulas[name]
            given = tuple(str(self._input_type((name,), column)) for column in self._inputs_of(name, callers))
            if given not in formula.results:
                formula.results[given] = self._tried(name)
            self._types[name] = formula.results[given]
        return self._types[name]

    def _tried(self, name: str) -> pa.DataType:
        """A formula's type, from a run on the first rows or, since a cut may remove bad ones, on none."""
        count = min(next(filter(None, self.segments), 0), _TRIAL_ROWS)
        table = first_rows(self._inner, self._below([name]), _TRIAL_ROWS)
        with np.errstate(all="ignore"):
            try:
                kind = self._computed(name, table, count, {}).type
            except Exception as error:
                kind = None
                if not isinstance(error, DataError) or error.__cause__:
                    with suppress(Exception):
                        kind = self._computed(name, table.slice(0, 0), 0, {}).type
                if kind is None:
                    raise
        return pa.float64() if kind == pa.null() else kind

    def _column(
        self, name: str, caller: str | None, table: pa.Table, count: int, done: dict[str, Any]
    ) -> Any:
        """A column as the formula `caller` gets it, or as it is delivered. `done` has the results so far."""
        formula = self._formula_for(name, caller)
        if formula is None:
            return table[name] if caller is None else self._as_input(table[name], name, caller)
        if formula not in done:
            result, kind = self._computed(formula, table, count, done), self._type(formula, ())
            try:
                done[formula] = result if result.type == kind else as_type(result, kind)
            except pa.ArrowException:
                raise DataError(
                    f"{self.name}: define[{formula!r}] gives {result.type} here and {kind} elsewhere"
                ) from None
        return done[formula]

    def _as_input(self, column: Any, name: str, caller: str) -> Any:
        """A column in the type that formulas get. It may have been read as a dictionary array."""
        kind = self._input_type((caller,), name)
        if kind == self._inner.field(name).type and not pa.types.is_dictionary(column.type):
            return column
        try:
            return column.cast(kind)
        except pa.ArrowException as error:
            raise DataError(
                f"{self.name}: column {name!r} does not fit {kind}, its type in the other files, so "
                f"define[{caller!r}] cannot use it. Store it in one type in all files."
            ) from error

    def _computed(self, name: str, table: pa.Table, count: int, done: dict[str, Any]) -> Any:
        names = self._inputs_of(name)
        columns = [self._column(column, name, table, count, done) for column in names]
        try:
            result = self._formulas[name].compute(names, columns, count)
        except (pa.ArrowException, RowError) as error:
            cause = str(error).partition("\n")[0]
            if self._formulas[name].text and count:
                cause += _first_failure(self._formulas[name], names, columns, count)
            raise DataError(f"{self.name}: define[{name!r}] cannot be computed: {cause}") from error
        except Exception as error:
            error.add_note(f"It arose in define[{name!r}], on rows of {self.name}.")
            raise
        if len(result) != count:
            raise DataError(f"{self.name}: define[{name!r}] must give one entry for each row that it gets")
        return result


def _first_failure(formula: Formula, names: list[str], columns: list[Any], count: int) -> str:
    """The inputs of the first row that an expression fails on, found by bisection. pyarrow names no row."""

    def fails(rows: int) -> bool:
        with suppress(pa.ArrowException):
            formula.compute(names, [column[:rows] for column in columns], rows)
            return False
        return True

    row = bisect_left(range(count + 1), True, key=fails) - 1
    if not 0 <= row < count or not names:
        return ""
    cells = (f"{name} is {str(column[row])[:40]}" for name, column in zip(names, columns, strict=True))
    return f", where {listing(cells)}. Cut such rows with where()"
