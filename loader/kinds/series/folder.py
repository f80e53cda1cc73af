"""A graph as a folder of CSV files, in the layout of the relational state-space model."""

import configparser
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from loader.errors import DataError, missing_name
from loader.files.csv.dialect import is_number
from loader.files.csv.reader import CsvReader
from loader.files.file import File
from loader.files.reader import Reader
from loader.kinds.series.checks import node_numbers
from loader.kinds.series.readings import Readings, in_blocks
from loader.kinds.series.tabular import cell_place, data_columns, read_attributes, read_floats, read_matrix

FILES = ("properties.ini", "data.csv", "graph.csv", "node-attrs.csv", "edge-attrs.csv", "time-attrs.csv")
_ENDS = ("FROM", "TO")


def read_folder(folder: str, files: Mapping[str, File], missing: float | None) -> dict[str, Any]:
    """The graph as a dict for `checked`. `files` are those of `FILES` that the folder has."""
    for name in FILES[:2]:
        if name not in files:
            raise DataError(
                f"{folder}: found no {name}. A graph is a whole folder, with properties.ini and data.csv. "
                "To read tables of time by node instead, name their files and pass graph=[]"
            )
    nodes, dimensions = _properties(files["properties.ini"])
    observations = _observations(files["data.csv"], nodes, dimensions, missing)
    if "graph.csv" in files:
        edges = _read_nodes(_open(files["graph.csv"], header=None), _ENDS, nodes)
    else:
        edges = np.arange(nodes).repeat(2).reshape(-1, 2)
    fields = {"observations": observations, "edges": edges}
    if "node-attrs.csv" in files:
        fields["node_attrs"] = _node_attrs(files["node-attrs.csv"], nodes)
    if "edge-attrs.csv" in files:
        fields["edge_attrs"] = _edge_attrs(files["edge-attrs.csv"], edges, nodes)
    if "time-attrs.csv" in files:
        fields["time_attrs"] = _time_attrs(files["time-attrs.csv"], observations.shape[0])
    return fields


def _properties(file: File) -> tuple[int, int]:
    """The numbers of nodes and of dimensions."""
    parser = configparser.ConfigParser(
        interpolation=None, inline_comment_prefixes=("#", ";"), allow_no_value=True
    )
    with file.reading(), file.contents() as handle:
        # Indented lines would otherwise continue the value above them.
        lines = map(str.strip, handle.read().decode("utf-8-sig").splitlines())
        try:
            parser.read_file(lines, "the file")
        except configparser.Error as error:
            raise ValueError(" ".join(str(error).split())) from error
    sections = {name.strip().upper(): parser[name] for name in parser.sections()}
    if "DATASET" not in sections:
        raise missing_name(file.name, "section", "DATASET", parser.sections())

    def count(name: str) -> int:
        if name not in sections["DATASET"]:
            raise missing_name(f"{file.name}, [DATASET]", "key", name, sections["DATASET"])
        text = (sections["DATASET"][name] or "").strip("\"'")
        if not text.isdecimal() or not int(text):
            raise DataError(f"{file.name}: {name} must be a whole number above 0, not {text!r}")
        return int(text)

    return count("NumNodes"), count("NumDims")


def _open(file: File, header: bool | None) -> Reader:
    with file.reading():
        return CsvReader(file, header=header)


def _expect_rows(reader: Reader, count: int, reason: str) -> None:
    if sum(reader.segments) != count:
        raise DataError(f"{reader.name}: expected {count} rows ({reason}), found {sum(reader.segments)}")


def _read_nodes(reader: Reader, names: Sequence[str], nodes: int) -> np.ndarray:
    return node_numbers(read_matrix(reader, names), nodes, cell_place(reader, names))


def _observations(file: File, nodes: int, dimensions: int, missing: float | None) -> Readings:
    reader = _open(file, header=False)
    values = read_matrix(reader, reader.names, missing, ", with no header")
    place = cell_place(reader, reader.names)
    _expect_rows(reader, nodes * dimensions, f"NumNodes {nodes} times NumDims {dimensions}, and no header")
    steps = values.reshape(nodes, dimensions, -1).transpose(2, 0, 1)
    return in_blocks(steps, lambda at: place((at[1] * dimensions + at[2], at[0])))


def _node_attrs(file: File, nodes: int) -> np.ndarray:
    reader = _open(file, header=True)
    _expect_rows(reader, nodes, "one a node, below a header")
    listed = _read_nodes(reader, reader.names[:1], nodes)[:, 0]
    _, rows = np.unique(listed, return_index=True)
    if len(rows) < nodes:
        row = int(np.setdiff1d(np.arange(nodes), rows)[0])
        raise DataError(f"{reader.place(row)}: the first column lists node {listed[row]} a second time")
    return read_attributes(reader, reader.names[1:])[rows]


def _edge_attrs(file: File, edges: np.ndarray, nodes: int) -> np.ndarray:
    reader = _open(file, header=True)
    _expect_rows(reader, len(edges), "one an edge, below a header")
    ends = [reader.field(name).name for name in _ENDS] if reader.has(*_ENDS) else reader.names[:2]
    if len(ends) < 2:
        raise DataError(f"{file.name}: the first two columns must repeat graph.csv, but there is only one")
    listed = _read_nodes(reader, ends, nodes)
    for row in np.flatnonzero((listed != edges).any(axis=1))[:1]:
        raise DataError(
            f"{reader.place(row)}: the edge is {listed[row].tolist()}, but must repeat "
            f"{edges[row].tolist()}, the graph's edge in that place"
        )
    return read_attributes(reader, [name for name in data_columns(reader) if name not in ends])


def _time_attrs(file: File, times: int) -> np.ndarray:
    """The file may have a row or a column for each time. Its shape must tell which."""
    reader = _open(file, header=True)
    names = data_columns(reader)
    if all(map(is_number, names)) and not _ascending(float(name.replace(",", ".")) for name in names):
        raise DataError(
            f"{file.name}: the first row holds numbers that are not ascending times; add a header row"
        )
    values = read_floats(reader, names)
    if values.shape == (times, times) and times > 1:
        raise DataError(
            f"{file.name}: with {times} rows and {times} columns, either could be the times; "
            "add or remove an attribute, or pass the graph as arrays"
        )
    if times not in values.shape or not values.size:
        raise DataError(
            f"{file.name}: expected a header, and a row or a column for each of {times} times; "
            f"found {len(values)} rows of {len(names)} columns"
        )
    if len(values) == times:
        return values
    numbered = [re.fullmatch(r"\D+(\d+)", name) for name in names]
    if all(numbered) and not _ascending(int(match[1]) for match in numbered if match):
        raise DataError(f"{file.name}: the columns are times, but their names are out of order; sort them")
    return values.T


def _ascending(steps: Iterable[float]) -> bool:
    return all(earlier < later for earlier, later in pairwise(steps))
