"""Sources whose first axis is time, and whose graph, if any, comes from `graph=`: wide tables and arrays."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from loader.columns.catalog import Catalog, distinct
from loader.columns.derived import Derived
from loader.columns.formulas import Formula, with_inputs
from loader.columns.values import fixed_shape, is_list, numeric_field
from loader.errors import DataError, listing, warn
from loader.files.csv.dialect import is_number
from loader.files.csv.options import CsvOptions
from loader.files.cursor import tables
from loader.files.file import File
from loader.files.finding import Entry
from loader.files.formats import FLAT, NESTED, PICKLE_SUFFIXES, open_file, with_csv
from loader.files.memory import from_object
from loader.files.reader import IN_MEMORY, Reader
from loader.kinds.series.graph import Graph, checked
from loader.kinds.series.network import Network
from loader.kinds.series.readings import BLOCK_VALUES, GAP_ADVICE, Readings, by_time, check_time_first
from loader.kinds.series.roles import find_roles, warn_of_times
from loader.kinds.series.tabular import CSV_SUFFIXES, is_table, open_guessing_header, stack
from loader.kinds.series.times import read_times

FORMATS = {suffix: opener for suffix, opener in {**NESTED, **FLAT}.items() if suffix not in PICKLE_SUFFIXES}
_ARRAY = "data"
_GAPS = ("", "na", "n/a", "#n/a", "null")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d")
_MONTH_OR_TIME_OF_DAY = re.compile(r"\d{4}-(0[1-9]|1[0-2])$|\d\d?:\d\d")
_OWN_GRAPH = (
    "graph=, csv=, columns=, time= and define= are for wide tables; leave them out for dicts, JSON and "
    "CSV folders, which hold their own edges"
)
_CUT_WINDOWS = 'Windows that are already cut open as loader.Table(source, columns=["x"], label="y").'

_LIST_OF_TABLES = (
    "A list of tables is taken for one array (times, nodes, dimensions), so each table is one time. If that "
    "is meant, pass np.stack(tables). If each is a series, save them as files, and open those."
)


class Options(NamedTuple):
    """The keywords of `GraphSeries` that say how to read a source, checked."""

    graph: Any
    csv: Mapping[str, Any] | None
    columns: list[str] | None
    time: list[str] | None
    define: dict[str, Formula]
    missing: float | None

    @property
    def names_columns(self) -> bool:
        return bool(self.columns or self.time or self.define)


def holds_dicts(source: Any) -> bool:
    items = source if isinstance(source, list | tuple) else [source]
    return any(isinstance(item, Mapping) for item in items)


def read_wide(source: Any, entries: list[Entry], options: Options) -> list[Graph]:
    """A graph for each file or table. The values are read later, straight into the store."""
    for data, _, _ in entries:
        if data.suffix in (".json", ".ini") if isinstance(data, File) else holds_dicts(data):
            raise ValueError(_OWN_GRAPH)
    network = Network([] if options.graph is None else options.graph)
    if not isinstance(entries[0].data, File) and not is_table(source):
        if options.names_columns:
            raise ValueError(
                "an array has no named columns: pass a data frame, or columns=None, time=None and define=None"
            )
        readings = by_time(source, f"{IN_MEMORY}: source", options.missing is not None)
        if isinstance(source, list | tuple) and is_table(source[0]):
            warn(_LIST_OF_TABLES)
        return [checked({"observations": readings} | network.fields(readings, IN_MEMORY), IN_MEMORY)]
    entries = [entry for entry in entries if not network.is_in(entry)]
    if not entries:
        raise DataError(f"{source}: found no series beside the graph's own file")
    readers = [_open(entry, options) for entry in entries]
    if options.define:
        catalog = Catalog(distinct(readers))
        readers = [Derived(reader, options.define, catalog) for reader in readers]
    graphs: list[Graph] = []
    for entry, reader in zip(entries, readers, strict=True):
        roles = find_roles(reader, options.columns, options.time)
        readings = _readings(reader, roles.nodes, options, graphs[0].readings.names if graphs else None)
        attributes, time = read_times(reader, roles)
        if readings.names and options.columns is None:
            warn_of_times(reader, readings.names, timed=time != [])
        fields = {"observations": readings._replace(time=time), "time_attrs": attributes}
        fields |= {"label": entry.label, **network.fields(readings, reader.name)}
        graphs.append(checked(fields, reader.name, reader.name if reader.file else None))
    return graphs


def _open(entry: Entry, options: Options) -> Reader:
    file = entry.data
    if not isinstance(file, File):
        return from_object(file)
    csv = CsvOptions.of({} if options.csv is None else options.csv)
    if file.suffix in CSV_SUFFIXES and csv.header is None:
        return open_guessing_header(file, partial(_is_header, file, csv), csv)[0]
    named = with_inputs(options.define, options.columns or [_ARRAY])
    try:
        return open_file(file, entry.member, with_csv(FORMATS, options.csv), named)
    except DataError as error:
        if "columns=" not in str(error):  # The arrays differ in length, as windows and their offsets do.
            raise
        raise DataError(f"{error} {_CUT_WINDOWS}") from None


def _is_header(file: File, csv: CsvOptions, cells: list[str]) -> bool:
    """Whether a first row holds names. Sensors often have numbers for names, so it may be ambiguous."""
    gaps = {*_GAPS, *(cell.strip().casefold() for cell in csv.nulls or ())}
    readings = [is_number(cell.replace(csv.thousands or "", "")) or cell.casefold() in gaps for cell in cells]
    if _DATE.match(cells[0]) or (_MONTH_OR_TIME_OF_DAY.match(cells[0]) and all(readings[1:])):
        return False
    if not all(readings):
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


def _readings(reader: Reader, names: list[str], options: Options, order: list[str] | None) -> Readings:
    """The series in these columns, to be read later. If `order` has the same names, it sets their order."""
    arrays = [name for name in names if is_list(reader.field(name).type)]
    steps = sum(reader.segments)
    if arrays:
        if options.columns is None:
            names = [reader.field(_ARRAY).name] if len(arrays) > 1 and reader.has(_ARRAY) else arrays
        each = fixed_shape(reader.field(names[0]).type)
        if len(names) > 1 or each is None or len(each) > 2:
            advice = (
                _CUT_WINDOWS if each and len(each) > 2 else "Name the nodes, or the array, with columns=."
            )
            raise DataError(
                f"{reader.name}: expected a column for each node, or one array (times, nodes, dimensions); "
                f"found {listing(names)}. {advice}"
            )
    else:
        names, each = order if order and sorted(order) == sorted(names) else names, (len(names),)
    check_time_first((steps, *each), f"{reader.name}: the series")
    for name in names:
        advice = f"; correct it, name the nodes with columns=, or if it is the time, pass time={name!r}"
        numeric_field(reader, name, "a node's readings", "" if options.columns or arrays else advice)
    shape = (steps, each[0], each[1] if len(each) > 1 else 1)

    def place(at: tuple[int, ...]) -> str:
        column = f"{names[0]}{list(at[1 : 1 + len(each)])}" if arrays else f"column {names[at[1]]!r}"
        return f"{reader.place(at[0])}: {column}"

    return Readings(shape, _blocks(reader, names, shape, options.missing), place, None if arrays else names)


def _blocks(
    reader: Reader, names: list[str], shape: tuple[int, ...], missing: float | None
) -> Iterator[np.ndarray]:
    """The series in blocks of steps. A block costs a call for each column, so there are about 32 at most."""
    step = max(BLOCK_VALUES // (shape[1] * shape[2]), shape[0] // 32, 1)
    done = 0
    for table in tables(reader, names, step):
        yield stack(reader, table, done, missing, GAP_ADVICE).reshape(len(table), *shape[1:])
        done += len(table)
