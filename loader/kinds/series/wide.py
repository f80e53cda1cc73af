"""Sources whose first axis is time, and whose graph comes from `graph=`: wide tables and arrays."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from loader.columns.values import fixed_shape, is_list, numeric_field
from loader.errors import DataError
from loader.files.csv.dialect import is_number
from loader.files.csv.options import CsvOptions
from loader.files.cursor import tables
from loader.files.file import File, format_suffix
from loader.files.finding import Entry, find, labelled
from loader.files.formats import FLAT, NESTED, PICKLE_SUFFIXES, open_file, with_csv
from loader.files.memory import from_object
from loader.files.reader import IN_MEMORY, Reader
from loader.kinds.series.graph import Graph, checked
from loader.kinds.series.network import Network
from loader.kinds.series.readings import BLOCK_VALUES, GAP_ADVICE, Readings, by_time, check_time_first
from loader.kinds.series.tabular import CSV_SUFFIXES, is_table, open_guessing_header, stack
from loader.kinds.series.times import time_columns, time_features

_FORMATS = {suffix: opener for suffix, opener in {**NESTED, **FLAT}.items() if suffix not in PICKLE_SUFFIXES}
_ARRAY = "data"
_GAPS = ("", "na", "n/a", "#n/a", "null")
_OWN_GRAPH = (
    "graph= and csv= are for wide tables and arrays; dicts, JSON and CSV folders hold their own edges"
)


def is_wide(source: Any) -> bool:
    """Whether a source is certainly a wide table or array. A CSV file or a folder may be a graph's folder."""
    return is_table(source) or all(
        isinstance(path, str)
        and not os.path.isdir(path)
        and format_suffix(re.sub(r"(?i)(\.h5|\.hdf5?|\.root):.+", r"\1", path))
        in _FORMATS.keys() - CSV_SUFFIXES
        for path, _ in labelled(source)
    )


def read_wide(source: Any, graph: Any, csv: Mapping[str, Any] | None, gaps: bool) -> list[Graph]:
    """A graph for each file or table. The values are read later, straight into the store."""
    entries = find(source, {*_FORMATS, ".ini"})  # Only a graph's CSV folder has an .ini file.
    if any(isinstance(entry.data, File) and entry.data.suffix in (".json", ".ini") for entry in entries):
        raise ValueError(_OWN_GRAPH)
    network = Network(graph)
    graphs: list[Graph] = []
    for entry in entries:
        file = entry.data.name if isinstance(entry.data, File) else None
        if file and network.file and os.path.realpath(file) == os.path.realpath(network.file):
            continue
        origin, times = file or IN_MEMORY, None
        if file or is_table(entry.data):
            reader = _open(entry, csv)
            readings = _readings(reader, gaps, graphs[0].readings.names if graphs else None)
            times = time_features(reader)
        elif isinstance(entry.data, Mapping) or (
            isinstance(entry.data, list | tuple) and any(isinstance(item, Mapping) for item in entry.data)
        ):
            raise ValueError(_OWN_GRAPH)
        else:
            readings = by_time(entry.data, f"{origin}: source", gaps)
        fields = {"observations": readings, "time_attrs": times, "label": entry.label}
        graphs.append(checked(fields | network.fields(readings, origin), origin, file))
    if not graphs:
        raise DataError(f"{source}: found no series beside the graph's own file")
    return graphs


def _open(entry: Entry, csv: Mapping[str, Any] | None) -> Reader:
    file = entry.data
    if not isinstance(file, File):
        return from_object(file)
    options = CsvOptions.of({} if csv is None else csv)
    if file.suffix not in CSV_SUFFIXES or options.header is not None:
        return open_file(file, entry.member, with_csv(_FORMATS, csv), [_ARRAY])
    return open_guessing_header(file, partial(_is_header, file), options)[0]


def _is_header(file: File, cells: list[str]) -> bool:
    """Sensors often have numbers for names, so a first row of numbers needs a closer look."""
    if re.match(r"\d{1,4}[-/.]\d\d?[-/.]\d", cells[0]):  # A date.
        return False
    if not all(is_number(cell) or cell.casefold() in _GAPS for cell in cells):
        return True
    filled = cells if cells[0] else cells[1:]  # A data frame's index has no name.
    if not all(map(str.isdigit, filled)) or len(set(filled)) < len(filled):
        return False
    if not cells[0] or cells == list(map(str, range(max(len(cells), 3)))):
        return True
    raise DataError(
        f"{file.name}: the first row, {', '.join(cells[:3])} and so on, may be the nodes' names or their "
        'readings; say which, with csv={"header": True} or csv={"header": False}'
    )


def _readings(reader: Reader, gaps: bool, order: list[str] | None) -> Readings:
    """A table's series, still unread. If its nodes are those in `order`, they are put in that order."""
    others = reader.incidental | reader.unlisted | set(time_columns(reader))
    names = [name for name in reader.schema.names if name not in others]
    arrays = [name for name in names if is_list(reader.field(name).type)]
    steps = sum(reader.segments)
    if arrays:
        names = [reader.field(_ARRAY).name] if len(arrays) > 1 and reader.has(_ARRAY) else arrays
        each = fixed_shape(reader.field(names[0]).type)
        if len(names) > 1 or each is None:
            raise DataError(
                f"{reader.name}: expected a column for each node, or one array (times, nodes, dimensions), "
                f"which is called {_ARRAY} if there are more; found {', '.join(names)}"
            )
    else:
        names, each = order if order and sorted(order) == sorted(names) else names, (len(names),)
    check_time_first((steps, *each), f"{reader.name}: the series")
    for name in names:
        numeric_field(reader, name, "a node's readings")
    shape = (steps, each[0], each[1] if len(each) > 1 else 1)

    def place(at: tuple[int, ...]) -> str:
        column = f"{names[0]}{list(at[1 : 1 + len(each)])}" if arrays else f"column {names[at[1]]!r}"
        return f"{reader.place(at[0])}: {column}"

    return Readings(shape, _blocks(reader, names, shape, gaps), place, None if arrays else names)


def _blocks(reader: Reader, names: list[str], shape: tuple[int, ...], gaps: bool) -> Iterator[np.ndarray]:
    """The series in blocks of steps. Each costs a call per column, so there are at most a few dozen."""
    step = max(BLOCK_VALUES // (shape[1] * shape[2]), shape[0] // 32, 1)
    done = 0
    for table in tables(reader, names, step):
        yield stack(reader, table, done, gaps, "" if gaps else GAP_ADVICE).reshape(len(table), *shape[1:])
        done += len(table)
