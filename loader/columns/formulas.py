"""How a column is worked out from others: `define=`, constants, and changes of type."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns import values
from loader.errors import DataError, require, warn
from loader.files.memory import as_column, to_arrow

TypeOf = Callable[[str], pa.DataType]

_UNBOUND = re.compile(
    r"No match for (?:FieldRef\.Nested\()?FieldRef\.Name\((.*?)\)(?: in | FieldRef)", re.DOTALL
)
_OF_TIMES = re.compile(
    r"date(32|64)|time(32|64|stamp)|Function '(\w*(year|month|week|day|hour)\w*|minute|quarter)'"
)
_ENTRY = re.compile(r"^(\w+): '(.*?)'$", re.MULTILINE | re.DOTALL)


class Formula(ABC):
    """Works out one column. `type` is that of the result, where it is known without computing any."""

    type: pa.DataType | None = None
    text = ""  # How pyarrow prints it, if it is an expression.

    def __init__(self) -> None:
        self.results: dict[tuple[str, ...], pa.DataType] = {}  # The result's type, by those of the inputs.

    def mentions(self) -> list[str]:
        """The inputs, or the first few of them, as far as they can be told without their types."""
        return []

    def inputs(self, type_of: TypeOf) -> list[str]:
        return self.mentions()

    def takes(self, type_of: TypeOf) -> bool:
        """Whether inputs of these types will do, as far as can be told without running it."""
        return True

    @abstractmethod
    def compute(self, names: list[str], columns: list[Any], count: int) -> Any:
        """An Arrow array of `count` entries, given those of the inputs."""


class Constant(Formula):
    def __init__(self, value: Any) -> None:
        super().__init__()
        self.value = pa.scalar(value)
        self.type = self.value.type

    def compute(self, names: list[str], columns: list[Any], count: int) -> Any:
        return pa.repeat(self.value, count)


class Retyped(Formula):
    """A column in the type that it has in other files. It has no values, or ones that fit that type."""

    def __init__(self, name: str, kind: pa.DataType) -> None:
        super().__init__()
        self._name = name
        self.type = kind

    def mentions(self) -> list[str]:
        return [self._name]

    def compute(self, names: list[str], columns: list[Any], count: int) -> Any:
        return pa.nulls(count, self.type) if columns[0].null_count == count else columns[0].cast(self.type)


class _Expression(Formula):
    def __init__(self, expression: pc.Expression) -> None:
        super().__init__()
        self._expression, self.text = expression, str(expression)
        self._bound: dict[str, pa.DataType] | None = None

    def mentions(self) -> list[str]:
        asked = []

        def any_type(name: str) -> pa.DataType:
            asked.append(name)
            return pa.float64()

        with suppress(DataError):
            _columns_of(self._expression, any_type)
        return asked

    def inputs(self, type_of: TypeOf) -> list[str]:
        """Files of the same types have the same inputs, and binding is slow."""
        if self._bound is None or any(type_of(name) != kind for name, kind in self._bound.items()):
            self._bound = {name: type_of(name) for name in named_by(self._expression, type_of)}
        return list(self._bound)

    def takes(self, type_of: TypeOf) -> bool:
        with suppress(DataError):
            _columns_of(self._expression, type_of)
            return True
        return False

    def compute(self, names: list[str], columns: list[Any], count: int) -> Any:
        table = pa.table(columns, names) if names else pa.table([pa.nulls(count)], ["\0"])
        return evaluated(table, self._expression)


class _Function(Formula):
    def __init__(self, function: Callable[..., Any], columns: list[str], by_name: int = 0) -> None:
        super().__init__()
        self._function = function
        self._columns = columns
        self._positional = len(columns) - by_name

    def mentions(self) -> list[str]:
        return self._columns

    def compute(self, names: list[str], columns: list[Any], count: int) -> Any:
        arrays = [_argument(column, name) for name, column in zip(names, columns, strict=True)]
        keywords = dict(list(zip(names, arrays, strict=True))[self._positional :])
        result = self._function(*arrays[: self._positional], **keywords)
        if np.ma.isMaskedArray(result) and result.ndim == 1:
            return pa.array(result)
        if not hasattr(result, "__len__") or getattr(result, "ndim", 1) == 0:
            return pa.nulls(count + 1)  # A single value is refused like a result of the wrong length.
        column = as_column(result)
        return to_arrow(column) if isinstance(column, np.ndarray) else column


def is_formula(value: Any) -> bool:
    pair = isinstance(value, tuple | list) and len(value) == 2 and callable(value[0])
    return pair or isinstance(value, pc.Expression) or (callable(value) and not isinstance(value, type))


def parse(define: Mapping[str, Any] | None) -> dict[str, Formula]:
    if define is not None and not (isinstance(define, Mapping) and all(isinstance(k, str) for k in define)):
        raise TypeError(f"define must be a dict from new columns' names to formulas, not {define!r}")
    return {name: _parsed(name, formula) for name, formula in (define or {}).items()}


def _parsed(name: str, formula: Any) -> Formula:
    if isinstance(formula, Real):
        return Constant(formula)
    if isinstance(formula, pc.Expression):
        return _Expression(formula)
    if not is_formula(formula):
        raise TypeError(
            f"define[{name!r}] must be a pyarrow.compute expression, a function whose parameters name "
            f"columns, or (function, [columns]), not {formula!r}. Text is never evaluated."
        )
    if not callable(formula):
        function, columns = formula
        return _Function(function, [columns] if isinstance(columns, str) else list(columns))
    try:
        parameters = [] if isinstance(formula, np.ufunc) else inspect.signature(formula).parameters.values()
    except ValueError:  # It has no signature.
        parameters = []
    asked = [
        p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if not asked:
        raise TypeError(f"the parameters of define[{name!r}] name no columns; give (function, [columns])")
    return _Function(formula, [p.name for p in asked], sum(p.kind == p.KEYWORD_ONLY for p in asked))


def named_by(expression: pc.Expression, type_of: TypeOf) -> list[str]:
    """The columns of an expression. Warns if it divides integers, which pyarrow does as C does."""
    types = _columns_of(expression, type_of)
    whole = []
    with suppress(pa.ArrowException, IndexError):  # A very long or odd name hides the expression's parts.
        whole = [part for part in _divisions(expression) if pa.types.is_integer(_result_type(part, types))]
    for division in whole:
        warn(
            f"{division} divides integers, which drops the fraction: 3 / 4 is 0. Cast one side, as in "
            "pc.field('a').cast('float64') / pc.field('b'). For whole numbers, put pc.trunc around that."
        )
    return list(types)


def _divisions(expression: pc.Expression) -> Iterator[pc.Expression]:
    """pyarrow shows an expression's parts only in its pickle: an Arrow file with them as its metadata.

    That has a "call" entry, the arguments' entries and an "end" entry for each function.
    """
    if "divide" not in str(expression):
        return
    unpickle, (stored,) = expression.__reduce__()
    literals = pa.ipc.open_file(stored).read_all()
    entries = _ENTRY.findall(literals.schema.to_string(truncate_metadata=False))
    starts = []
    for index, (key, value) in enumerate(entries):
        if key == "call":
            starts.append(index)
        elif key == "end":
            part = pa.KeyValueMetadata(entries[starts.pop() : index + 1])
            if value in ("divide", "divide_checked"):
                sink = pa.BufferOutputStream()
                with pa.ipc.new_file(sink, literals.schema.with_metadata(part)) as file:
                    file.write(literals)
                yield unpickle(sink.getvalue())


def _result_type(expression: pc.Expression, types: Mapping[str, pa.DataType]) -> pa.DataType:
    return evaluated(pa.table([pa.nulls(0, kind) for kind in types.values()], list(types)), expression).type


def _columns_of(expression: pc.Expression, type_of: TypeOf) -> dict[str, pa.DataType]:
    """Its columns and their types. pyarrow has no way to ask for them, but names the first that it lacks."""
    types: dict[str, pa.DataType] = {}
    while True:
        try:
            _result_type(expression, types)
            return types
        except pa.ArrowException as error:
            lacking = _UNBOUND.search(str(error))
            if not lacking or lacking[1] in types:
                raise DataError(_explained(str(error).partition("\n")[0], types)) from None
        types[lacking[1]] = type_of(lacking[1])


def _explained(cause: str, types: Mapping[str, pa.DataType]) -> str:
    """pyarrow names the types that do not go together. This adds the columns that have them, and a cure."""
    sentences = [cause.rstrip(".")]
    for name, kind in types.items():
        if re.search(rf"(?<![\w<]){re.escape(str(values.plain(kind)))}(?![\w>])", cause):
            cure = _cure(f"pc.field({name!r})", values.plain(kind), cause)
            sentences.append(f"Column {name!r} holds {cure}")
    return ". ".join(sentences)


def _cure(field: str, kind: pa.DataType, cause: str) -> str:
    if pa.types.is_nested(kind):
        return "lists or records: use a function in define=, which may give a value for each row or item"
    if values.is_text(kind) and _OF_TIMES.search(cause):
        return (
            f"text: make times of it with pc.strptime({field}, format='%d.%m.%Y', unit='s'), in the format "
            "that it has. For a CSV file, csv={'types': ...} can give that format"
        )
    if values.is_text(kind):
        return f"text: compare it with text, or make numbers of it with {field}.cast('float64')"
    if pa.types.is_boolean(kind):
        return f"booleans: use it as it is, or make numbers of it with {field}.cast('int8')"
    if pa.types.is_temporal(kind):
        zone = " that has a tzinfo" if getattr(kind, "tz", None) else ""
        return f"{kind}: compare it with a value from the datetime module{zone}"
    if pa.types.is_float16(kind):
        return f"float16: widen it with {field}.cast('float32')"
    if values.is_numeric(kind):
        return f"numbers ({kind}): compare it with a number, as in {field} != 0"
    return f"{kind}: convert it with {field}.cast(...)"


def evaluated(table: pa.Table, expression: pc.Expression) -> pa.ChunkedArray:
    from pyarrow import acero  # It is slow to import, and most datasets have no expression.

    table = with_blank_times_null(table, expression)
    steps = [
        acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
        acero.Declaration("project", acero.ProjectNodeOptions([expression], ["result"])),
    ]
    return acero.Declaration.from_sequence(steps).to_table(use_threads=False).column(0)


def with_blank_times_null(table: pa.Table, expression: pc.Expression) -> pa.Table:
    """Empty text is a missing time, but `strptime` would refuse it."""
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if column.type in (pa.string(), pa.large_string()) and f"strptime({name}, " in str(expression):
            table = table.set_column(index, name, pc.if_else(pc.equal(column, ""), None, column))
    return table


def _argument(column: Any, name: str) -> Any:
    """A column as a function gets it: a numpy array, or an awkward array for ragged lists and records."""
    kind = column.type
    if values.fixed_shape(kind) is None or pa.types.is_nested(values.item_type(kind)):
        awkward = require("awkward", "root")
        return awkward.Array(_layout(awkward, values.unwrapped(column), name))
    array = values.unwrapped(column)
    if array.null_count and pa.types.is_integer(array.type):  # NaN needs floats.
        values.refuse(
            values.inexact(array.fill_null(0).to_numpy(), np.float64),
            f"column {name!r} has nulls, and integers that float64 would round; cut the nulls with where()",
        )
        return array.to_numpy(zero_copy_only=False)
    if not values.is_numeric(kind):
        return array.to_numpy(zero_copy_only=False)
    return values.numbers(column if values.is_list(kind) else array, name, nulls_as_nan=True)


def _layout(awkward: Any, array: pa.Array, name: str) -> Any:
    """An awkward layout, with option types only where values are missing, since they slow everything."""
    if not array.null_count:
        if isinstance(array, pa.ListArray | pa.LargeListArray):
            items, offsets = values.flattened(array)
            content = _layout(awkward, values.unwrapped(items), name)
            return awkward.contents.ListOffsetArray(awkward.index.Index64(offsets), content)
        if values.is_numeric(array.type) and values.fixed_shape(array.type) is not None:
            return awkward.contents.NumpyArray(values.numbers(array, name, nulls_as_nan=True))
    return awkward.from_arrow(array, highlevel=False)


def as_type(result: Any, kind: pa.DataType) -> Any:
    """A formula's result in the type that its first one had. Raises if that would change a value."""
    if pa.types.is_floating(result.type) and values.is_whole(kind):  # Nulls came in as NaN.
        result = pc.if_else(pc.is_nan(result), None, result)
    found = result.cast(kind)
    if kind == pa.bool_() and values.is_numeric(result.type) and not found.cast(result.type).equals(result):
        raise pa.ArrowInvalid("pyarrow takes any number but 0 for true")
    return found


def with_inputs(formulas: Mapping[str, Formula], names: Sequence[str]) -> list[str]:
    """These names, each followed by the inputs of its formula, as far as `Formula.mentions` can tell."""
    found = []
    for name in names:
        found.append(name)
        if name in formulas:
            others = {key: formula for key, formula in formulas.items() if key != name}
            found += with_inputs(others, formulas[name].mentions())
    return found
