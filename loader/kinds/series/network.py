"""The `graph=` argument: an edge list or an adjacency matrix, matched to the nodes of a series."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns.values import is_list, numbers, ragged
from loader.errors import DataError, listing, warn
from loader.files import pickles
from loader.files.csv.dialect import is_number
from loader.files.csv.options import CsvOptions
from loader.files.cursor import whole
from loader.files.file import File
from loader.files.finding import Entry, find, is_path
from loader.files.formats import FLAT, NESTED, PICKLE_SUFFIXES, open_file
from loader.files.memory import from_object
from loader.files.reader import Reader
from loader.kinds.series import tabular
from loader.kinds.series.checks import Place, as_numbers, indexed, node_numbers
from loader.kinds.series.graph import from_adjacency, unused_keys
from loader.kinds.series.readings import Readings

Fields = dict[str, Any]

_FORMATS = {**NESTED, **FLAT}
_ENDS = (("from", "to"), ("source", "target"), ("src", "dst"))
_WORDS_FOR_ENDS = (*_ENDS, ("source", "destination"), ("origin", "destination"))
_WORDS_FOR_NODES = re.compile(r"[\W_]|node|vertex|sensor|station|(idx?|index)$")
_EITHER = 'could be an edge list or a matrix; pass graph={"edges": ...} or graph={"adjacency": ...}'


class Network:
    """A graph as the user gave it. It is read once for each set of nodes that it is matched to."""

    def __init__(self, graph: Any) -> None:
        self._member: str | None = None
        self._graph = graph
        self._matched: dict[tuple[Any, ...], Fields] = {}
        if is_path(graph):
            entries = find(graph, _FORMATS)
            if len(entries) != 1:
                raise DataError(f"{os.fspath(graph)}: graph= takes one file, not {len(entries)}")
            self._graph, self._member = entries[0].data, entries[0].member
        elif isinstance(graph, Mapping) and (
            unused := unused_keys(graph) + ["observations"] * ("observations" in graph)
        ):
            raise ValueError(f"graph= has no use for the key {unused[0]!r}")

    def is_in(self, entry: Entry) -> bool:
        """Whether this part of a source is the graph's own file. Another tree or key of that file is not."""
        if not isinstance(self._graph, File) or not isinstance(entry.data, File):
            return False
        same_file = os.path.realpath(entry.data.name) == os.path.realpath(self._graph.name)
        return same_file and entry.member in (None, self._member)

    def fields(self, readings: Readings, origin: str) -> Fields:
        """The edges, and what else the graph has, for the nodes of this series."""
        key = readings.shape[1], *(readings.names or ())
        if key not in self._matched:
            self._matched[key] = self._match(_Nodes(readings, origin))
        return self._matched[key]

    def _match(self, nodes: "_Nodes") -> Fields:
        graph = self._graph
        if isinstance(graph, Mapping):
            return dict(graph) if "adjacency" in graph else {"edges": [], **graph}
        if tabular.is_table(graph):
            return _from_table(from_object(graph), nodes, headed=True)
        if not isinstance(graph, File):
            return _from_array(graph, nodes, "graph")
        if graph.suffix in tabular.CSV_SUFFIXES:
            reader, headed = tabular.open_guessing_header(graph, partial(_is_header, nodes), CsvOptions())
            return _from_table(reader, nodes, headed)
        if graph.suffix in PICKLE_SUFFIXES:
            with graph.reading(), graph.contents() as handle:
                found = next(pickles.load_all(handle, graph.name), None)
                if isinstance(found, list | tuple):
                    return _from_dcrnn(found, nodes, graph.name)
        return _from_table(open_file(graph, self._member, _FORMATS), nodes, headed=True)


class _Nodes:
    """The nodes of a series.

    Attributes:
        numbers, keys: each node's position as text, and its id as `_key` spells it.
        rows: the position of each id. It is empty if the ids are just the positions.
    """

    def __init__(self, readings: Readings, origin: str) -> None:
        self.count, self.origin = readings.shape[1], origin
        self.numbers = list(map(str, range(self.count)))
        self.keys = list(map(_key, readings.names or self.numbers))
        self.rows = {} if self.keys == self.numbers else {key: row for row, key in enumerate(self.keys)}
        if 0 < len(self.rows) < self.count:
            raise DataError(f"{origin}: two nodes have the same id, but for spaces or leading zeros")

    def among(self, ids: Sequence[Any], what: str) -> np.ndarray:
        """Each node's position among the ids of a matrix's rows or columns."""
        rows = {_key(name): row for row, name in enumerate(ids)}
        if len(rows) < len(ids):
            raise DataError(f"{what}: an id is listed twice")
        if not self.rows and len(ids) != self.count:
            raise DataError(f"{what}: it has {len(ids):,} nodes, but {self.origin} has {self.count:,}")
        lost = [key for key in self.keys if key not in rows]
        if not lost:
            return np.array([rows[key] for key in self.keys])
        if len(ids) == self.count and (not self.rows or list(rows) == self.numbers):
            return np.arange(self.count)  # One side has no ids.
        raise DataError(f"{what}: it lacks {len(lost):,} of the nodes in {self.origin}, such as {lost[0]!r}")

    def find(self, ends: np.ndarray, what: str, place: Place) -> np.ndarray:
        """An (E, 2) edge list of ids, or else of positions, as positions. An unknown id becomes -1."""
        if self.rows and ends.size:
            distinct, which = np.unique(ends, return_inverse=True)
            keys = list(map(_key, distinct.tolist()))
            rows = np.array([self.rows.get(key, -1) for key in keys])
            numbered = set(keys) <= set(self.numbers)
            if rows.max() < 0 and not numbered:
                raise DataError(f"{what}: no id in it, such as {keys[0]!r}, is a node of {self.origin}")
            if rows.max() >= 0 > rows.min() and numbered:
                raise DataError(
                    f"{what}: some of its numbers are names of columns of {self.origin}, and all could be "
                    'their positions; for positions, pass graph={"edges": ...}'
                )
            if rows.max() >= 0:
                found = rows[which].reshape(ends.shape)
                self.warn_of_lost(int((found < 0).any(axis=1).sum()), len(found), keys, what)
                return found
        if ends.dtype.kind not in "iuf" and ends.size:
            raise DataError(f"{what}: it has text, but the nodes of {self.origin} have only numbers")
        return node_numbers(ends if ends.size else np.zeros((0, 2)), self.count, place)

    def warn_of_lost(self, lost: int, total: int, ids: Sequence[Any], what: str) -> None:
        """Warn that `lost` of `total` edges are left out. `ids` are all the ids in the graph."""
        if not lost:
            return
        keys = dict.fromkeys(map(_key, ids))
        unknown = listing(repr(key) for key in keys if key not in self.rows)
        alone = [key for key in self.keys if key not in keys]  # Beside unknown ids, they suggest a typo.
        hint = f", and no edge names {len(alone):,} of the nodes, such as {alone[0]!r}" if alone else ""
        warn(
            f"{what}: {lost:,} of {total:,} edges are left out, since these ids are no nodes of "
            f"{self.origin}: {unknown}{hint}. Correct the ids, or remove those edges."
        )

    def include(self, ends: np.ndarray) -> bool:
        """Whether each of these is the id or the position of a node."""
        return set(map(_key, ends.ravel().tolist())) <= {*self.keys, *self.numbers}


def _key(name: Any) -> str:
    """An id as text, the same whether it was stored as bytes, text, an integer or a whole float."""
    text = (name.decode("latin1") if isinstance(name, bytes) else str(name)).strip()
    integer = re.fullmatch(r"0*([0-9]+)(\.0*)?", text)
    return integer[1] if integer else text


def _is_header(nodes: _Nodes, cells: list[str]) -> bool:
    """Whether the first row of a graph's CSV file holds names, and not an edge or a row of a matrix."""
    keys = list(map(_key, cells))
    numeric = list(map(is_number, cells))
    if sorted(keys) == sorted(nodes.keys) and len(cells) > (3 if all(numeric) else 2):
        return True  # The ids of a matrix's columns.
    if len(cells) > 2 and all(numeric[2:]) and cells[0] and not any(numeric[:2]):
        return False  # An edge between ids that are text.
    return not all(is_number(cell) or _key(cell) in nodes.rows for cell in cells[:2])


def _from_dcrnn(found: Sequence[Any], nodes: _Nodes, what: str) -> Fields:
    """The pickle that DCRNN distributes with METR-LA and PEMS-BAY."""
    rows = found[1] if len(found) == 3 else None
    if not isinstance(rows, dict) or sorted(rows.values()) != list(range(len(rows))):
        raise DataError(f"{what}: expected [ids, {{id: row}}, matrix], with each row once")
    ids = sorted(rows, key=rows.__getitem__)
    return _from_labelled(as_numbers(found[2], what), ids, ids, nodes, what)


def _from_labelled(
    matrix: np.ndarray, rows: Sequence[Any], columns: Sequence[Any], nodes: _Nodes, what: str
) -> Fields:
    """An adjacency matrix whose rows and columns have these ids."""
    if matrix.shape != (len(rows), len(columns)):
        raise DataError(f"{what}: it has {len(rows):,} ids, but a matrix of the shape {matrix.shape}")
    fields = _from_matrix(matrix[np.ix_(nodes.among(rows, what), nodes.among(columns, what))], nodes, what)
    total = int(np.count_nonzero(matrix))
    nodes.warn_of_lost(total - len(fields["edges"]), total, rows, what)
    return fields


def _from_matrix(matrix: Any, nodes: _Nodes, what: str) -> Fields:
    edges, weights = from_adjacency(matrix, nodes.count, f"{what}: the matrix")
    return {"edges": edges, "edge_attrs": weights}


def _from_array(graph: Any, nodes: _Nodes, what: str) -> Fields:
    """An edge list (E, 2), or a dense or sparse matrix (N, N)."""
    if hasattr(graph, "tocsr"):
        return _from_matrix(graph, nodes, what)
    named = _with_names(graph, what)
    by_name = named is not None
    array = as_numbers(graph, what) if named is None else named
    if not array.size:
        return {"edges": []}
    if array.shape == (nodes.count, nodes.count) and not by_name:
        if nodes.count != 2 or array.dtype.kind in "bf" or not nodes.include(array):
            return _from_matrix(array, nodes, what)
        if array.tolist() != [[0, 1], [1, 0]]:  # That one is the same graph either way.
            raise DataError(f"{what} {_EITHER}")
    if array.ndim != 2 or array.shape[1] != 2:
        hint = "; transpose it" if array.ndim == 2 and len(array) == 2 else ""
        raise DataError(
            f"{what} must be an edge list (E, 2) or, for the nodes of {nodes.origin}, a matrix "
            f"({nodes.count}, {nodes.count}), not {array.shape}{hint}"
        )
    edges = nodes.find(array, what, indexed(what))
    return {"edges": edges[(edges >= 0).all(axis=1)]}


def _with_names(graph: Any, what: str) -> np.ndarray | None:
    """An edge list in which some end is text, as an array of text. `None` for anything else."""
    if isinstance(graph, np.ndarray) and graph.dtype != object:
        return graph if graph.dtype.kind in "US" else None
    if not isinstance(graph, list | tuple | np.ndarray) or not np.iterable(graph):
        return None
    rows = [row if isinstance(row, list | tuple | np.ndarray) and np.iterable(row) else () for row in graph]
    if not any(isinstance(end, str | bytes) for row in rows for end in row[:2]):
        return None
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]) or not all(isinstance(end, str | bytes | Real) for end in row):
            raise DataError(f"{what}[{number}] is {graph[number]!r:.60}, but an edge is a pair of ids")
    return np.array([list(map(_key, row)) for row in rows])


def _from_table(reader: Reader, nodes: _Nodes, headed: bool) -> Fields:
    """A sparse matrix, an array, an edge list, or a matrix with or without ids. `headed`: it has a header."""
    what, names, rows = reader.name, tabular.data_columns(reader), sum(reader.segments)
    if reader.sparse_width is not None:
        import scipy.sparse

        table = whole(reader)
        (values, offsets), (columns, _) = (ragged(table[name], name) for name in ("values", "indices"))
        matrix = scipy.sparse.csr_array((values, columns, offsets), (rows, reader.sparse_width))
        return _from_matrix(matrix, nodes, what)
    if len(names) == 1 and is_list(reader.field(names[0]).type):
        return _from_array(numbers(whole(reader, names).column(0), names[0]), nodes, what)
    if ends := _named_ends(reader, nodes):
        return _from_edges(reader, ends, nodes)
    if headed:  # A matrix whose header is repeated in a column of ids.
        for label in reader.names[:1] + sorted(reader.incidental & set(reader.names)):
            ids, rest = tabular.read_cells(reader, label), [name for name in names if name != label]
            if len(ids) == len(rest) and sorted(map(_key, ids)) == sorted(map(_key, rest)):
                return _from_labelled(tabular.read_floats(reader, rest), ids, rest, nodes, what)
    if rows == len(names):  # A square table is a matrix, unless it is narrow enough to be an edge list.
        if headed and (len(names) > 3 or (len(names) == nodes.count and nodes.include(np.array(names)))):
            return _from_labelled(tabular.read_floats(reader, names), names, names, nodes, what)
        if not headed and len(names) == nodes.count <= 3 and nodes.include(_ends(reader, names[:2])):
            if all(pa.types.is_string(reader.field(name).type) for name in names[:2]):
                return _from_edges(reader, names[:2], nodes)
            raise DataError(f"{what}: it {_EITHER}, or add the header from,to")
        if not headed and (len(names) > 3 or len(names) == nodes.count):
            return _from_matrix(tabular.read_floats(reader, names), nodes, what)
    if len(names) < 2:
        raise DataError(f"{what}: an edge list needs the columns from and to, but there is only one")
    if headed and names[:2] not in (["0", "1"], ["u", "v"]):
        warn(
            f"{what}: the header does not name the edges' ends, which are taken to be from {names[0]!r} to "
            f"{names[1]!r}. Call those columns from and to, or add that header if the first row is an edge."
        )
    return _from_edges(reader, names[:2], nodes)


def _named_ends(reader: Reader, nodes: _Nodes) -> list[str] | None:
    """The columns whose names say that they are the ends: "from" and "to", or "from_node" and "ToNodeId"."""
    for pair in _ENDS:
        if reader.has(*pair):
            return [reader.field(name).name for name in pair]
    names = [name for name in reader.names if _key(name) not in nodes.rows]  # A matrix has ids for names.
    by_word = {_WORDS_FOR_NODES.sub("", name.casefold()): name for name in reversed(names)}
    pairs = (pair for pair in _WORDS_FOR_ENDS if by_word.keys() >= set(pair))
    return next(([by_word[word] for word in pair] for pair in pairs), None)


def _from_edges(reader: Reader, ends: list[str], nodes: _Nodes) -> Fields:
    """An edge list with these two columns as its ends. The other columns of numbers are its attributes."""
    edges = nodes.find(_ends(reader, ends), reader.name, tabular.cell_place(reader, ends))
    known = (edges >= 0).all(axis=1)
    others = [name for name in tabular.data_columns(reader) if name not in ends]
    attributes = tabular.read_attributes(reader, others)
    return {"edges": edges[known], "edge_attrs": attributes[known] if attributes.shape[1] else None}


def _ends(reader: Reader, names: list[str]) -> np.ndarray:
    columns = [tabular.read_cells(reader, name) for name in names]
    for index, column in enumerate(columns):
        for blank in {None, ""}.intersection(column):
            raise DataError(f"{tabular.cell_place(reader, names)((column.index(blank), index))} is empty")
    return np.array(columns).T
