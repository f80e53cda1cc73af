"""Which columns of a wide table are its nodes, and which hold its time."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from loader.columns.values import is_text, plain
from loader.errors import DataError, listing, warn
from loader.files.cursor import first_rows
from loader.files.hdf5.reader import Hdf5Reader
from loader.files.reader import Reader

# By default, columns of these names are not nodes.
_TIME_NAMES = ("time", "times", "timestamp", "timestamps", "date", "datetime", "step")
_ROW_LABELS = ("index", "unnamed: 0")
# A name with one of these words only suggests a time. Its column stays a node, with a warning.
_TIME_WORDS = re.compile(
    r"(time(stamp|step)?|date(time)?|year|quarter|month|week(day)?|day|hour|minute|second|epoch|period)s?"
)
_SAMPLE_ROWS = 64
_LEAST_STEPS = 4
_STEADY_SHARE = 0.75  # Low enough for working days, where one step in five is a weekend.


class Roles(NamedTuple):
    """Columns by what they hold.

    Attributes:
        nodes: the columns of readings. In a file of arrays, the arrays that could be the series.
        time: no column, one, or two: a date and a time of day.
        stated: whether the user gave `time=`.
        time_of_day: another column that looks like a time of day, to suggest if dates repeat.
    """

    nodes: list[str]
    time: list[str]
    stated: bool
    time_of_day: str | None


def find_roles(reader: Reader, columns: list[str] | None, time: list[str] | None) -> Roles:
    """Follow `columns=` and `time=`, and where they are `None`, guess from the columns' types and names."""
    types = dict(zip(reader.schema.names, reader.schema.types, strict=True))
    types |= {name: reader.field(name).type for name in reader.names if reader.is_computed(name)}
    dated = _dated(reader, types)
    times = {
        name
        for name, kind in types.items()
        if name in dated or pa.types.is_temporal(kind) or name.casefold() in (*_TIME_NAMES, *_ROW_LABELS)
    }
    stated = [reader.field(name).name for name in time or ()]
    for name in stated:
        if pa.types.is_nested(plain(types[name])):
            raise DataError(f"{reader.name}: the time, {name!r}, must hold one value a row")
    if columns is None:
        others = reader.incidental | reader.unlisted | times | set(stated)
        nodes = [name for name in reader.names if name not in others]
        taken = set(nodes)
    else:
        nodes, taken = columns, set(map(reader.resolve, columns))
        if len(taken) < len(nodes):
            raise DataError(f"{reader.name}: columns= names one column twice, in different spellings")
    rest = {
        name: kind
        for name, kind in types.items()
        if name not in taken and name not in reader.faults and not pa.types.is_nested(plain(kind))
    }
    found = _likeliest_time(reader, rest, dated, times) if time is None else stated
    clocks = (n for n, kind in types.items() if pa.types.is_time(kind) or n.casefold() in ("time", "hour"))
    return Roles(nodes, found, time is not None, next((name for name in clocks if name not in found), None))


def warn_of_times(reader: Reader, nodes: list[str], timed: bool) -> None:
    """Warn of nodes that look like times: by name or, unless the table has times already, by even steps."""
    sample = first_rows(reader, [name for name in nodes if not timed or _has_time_word(name)], _SAMPLE_ROWS)
    steps = {name: _steps(sample[name]) for name in sample.column_names}
    steady = [name for name in steps if _is_steady(steps[name])]
    suspects = [
        name
        for name in nodes
        if _is_period(reader.field(name))
        or _starts_as_time(name)
        or (_has_time_word(name) and (steps[name] >= 0).all())
        or (name in steady and len(steady) < len(nodes))
    ]
    if suspects:
        warn(
            f"{reader.name}: these columns look like times or row numbers, but are taken for nodes: "
            f"{listing(map(repr, suspects))}. Name the nodes with columns=, or the time as in "
            f"time={suspects[0]!r}."
        )


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def is_int_or_float(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_row_label(name: str) -> bool:
    """Whether a data frame gives this name to an index that has none."""
    return name.casefold() in _ROW_LABELS or name.startswith("__index_level_")


def _dated(reader: Reader, types: dict[str, pa.DataType]) -> list[str]:
    """The columns of timestamps, then of dates, then of text that starts as an ISO date does."""
    texts = [name for name, kind in types.items() if is_text(kind) or pa.types.is_string_view(kind)]
    first = first_rows(reader, texts, 1).to_pylist() if texts else []
    return [
        *(name for name, kind in types.items() if pa.types.is_timestamp(kind)),
        *(name for name, kind in types.items() if pa.types.is_date(kind)),
        *(name for row in first for name in texts if re.match(r"\s*\d{4}-\d\d\b", row[name] or "")),
    ]


def _likeliest_time(
    reader: Reader, rest: dict[str, pa.DataType], dated: list[str], times: set[str]
) -> list[str]:
    """The likeliest column of times among `rest`, or none if an HDF5 data frame's index is likelier."""
    dates = [name for name in dated if name in rest]
    if isinstance(reader.stored, Hdf5Reader) and not any(is_date(rest[name]) for name in dates):
        index, _ = reader.stored.time_index()
        if index is not None and is_date(index.type):
            return []
    # In HDF5 the incidental columns are those of other groups, and not an index.
    index_columns = () if isinstance(reader.stored, Hdf5Reader) else reader.incidental
    named = [name for name in rest if name in times or name in index_columns]
    hinted = [name for name in rest if _starts_as_time(name) and name not in reader.incidental]
    likely = named + hinted if len(hinted) == 1 else named
    likely.sort(key=lambda name: (is_int_or_float(rest[name]), is_row_label(name)))
    return [*dates, *likely][:1]


def _words(name: str) -> list[str]:
    """The words of "unix_time" or "unixTime", in lower case: at least one."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def _starts_as_time(name: str) -> bool:
    """True for "time_idx", but not for "travel_time"."""
    return bool(_TIME_WORDS.fullmatch(_words(name)[0]))


def _has_time_word(name: str) -> bool:
    return any(map(_TIME_WORDS.fullmatch, _words(name)))


def _is_period(field: pa.Field) -> bool:
    """pandas stores periods as integers. Their type has a name only once pandas has registered it."""
    stored = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return getattr(field.type, "extension_name", stored) == "pandas.period"


def _steps(column: pa.ChunkedArray) -> np.ndarray:
    if not is_int_or_float(column.type):
        return np.full(1, np.nan)
    with np.errstate(all="ignore"):
        return np.diff(column.to_numpy().astype(np.float64))


def _is_steady(steps: np.ndarray) -> bool:
    """Whether most of these differences are equal and positive."""
    if len(steps) < _LEAST_STEPS or np.count_nonzero(steps > 0) < _STEADY_SHARE * len(steps):
        return False
    usual = np.sort(steps)[len(steps) // 2]
    return bool(np.isclose(steps, usual, rtol=1e-3, atol=0).mean() >= _STEADY_SHARE)
