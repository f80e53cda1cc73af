"""One graph and its series, checked."""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from loader.errors import DataError, missing_name
from loader.kinds.series.checks import (
    as_numbers,
    check_float32,
    checked_numbers,
    indexed,
    node_numbers,
    refuse,
)
from loader.kinds.series.readings import Readings, by_node

_KEYS = ("observations", "edges", "node_attrs", "edge_attrs", "time_attrs", "center_mask", "label")
TIME_FIRST = "Give an array of (times, nodes, dimensions) as the source itself, with graph= for its edges"


class Graph(NamedTuple):
    """A checked graph. Its arrays may be the user's own, in any numeric type. `origin` names it in errors."""

    origin: str
    file: str | None
    readings: Readings
    edges: np.ndarray  # int64 (E, 2)
    node_attrs: np.ndarray | None  # (N, .)
    edge_attrs: np.ndarray | None  # (E, .)
    time_attrs: np.ndarray | None  # (T, .)
    center_mask: np.ndarray  # bool (N,)
    label: np.ndarray | None


def checked(fields: Mapping[str, Any], origin: str, file: str | None = None, gaps: bool = False) -> Graph:
    """A graph from a dict in the form that `GraphSeries` takes. Its observations may be `Readings`."""
    _check_keys(fields, origin)
    readings = fields["observations"]
    if not isinstance(readings, Readings):
        readings = by_node(readings, f"{origin}: observations", gaps)
        shape = () if "edges" in fields else tuple(getattr(fields["adjacency"], "shape", ()))
        if shape == 2 * readings.shape[:1] != 2 * readings.shape[1:2]:  # (T, T), and not (N, N).
            raise DataError(
                f"{origin}: adjacency fits the second axis of observations, not the first. {TIME_FIRST}"
            )
    times, nodes, _ = readings.shape
    if "edges" in fields:
        edges = _edges(fields["edges"], nodes, f"{origin}: edges")
    else:
        edges, weights = from_adjacency(fields["adjacency"], nodes, f"{origin}: adjacency")
        fields = {"edge_attrs": weights, **fields}

    def attributes(name: str, count: int, unit: str) -> np.ndarray | None:
        if fields.get(name) is None:
            return None
        values = checked_numbers(fields[name], f"{origin}: {name}")
        if values.ndim not in (1, 2) or len(values) != count:
            raise DataError(
                f"{origin}: {name} must have one row for each of {count} {unit}, not the shape {values.shape}"
            )
        return values if values.ndim == 2 else values[:, None]

    return Graph(
        origin,
        file,
        readings,
        edges,
        attributes("node_attrs", nodes, "nodes"),
        attributes("edge_attrs", len(edges), "edges"),
        attributes("time_attrs", times, "times"),
        _center_mask(fields.get("center_mask"), nodes, f"{origin}: center_mask"),
        _label(fields.get("label"), f"{origin}: label"),
    )


def unused_keys(fields: Mapping[str, Any]) -> list[str]:
    """The keys that `checked` ignores."""
    used = _KEYS if "edges" in fields else (*_KEYS, "adjacency")
    return [str(name) for name in fields if name not in used]


def looks_time_first(graph: Graph) -> bool:
    """Whether time and nodes seem swapped: the edges fit the number of times, and reach few of the nodes."""
    times, nodes, _ = graph.readings.shape
    confirmed = graph.node_attrs is not None or graph.time_attrs is not None
    return not confirmed and len(graph.edges) > 0 and times / 2 <= graph.edges.max() + 1 <= times <= nodes / 2


def _check_keys(fields: Mapping[str, Any], origin: str) -> None:
    """Require the observations and edges. An unknown key is refused only if it looks like a misspelling."""
    for name in _KEYS[:2]:
        if name not in fields and (name != "edges" or "adjacency" not in fields):
            raise missing_name(origin, "key", name, map(str, fields))
    absent = [name for name in _KEYS if name not in fields]
    for name in fields:
        if name in ("weights", "edge_weight", "edge_weights") and "edge_attrs" in absent:
            raise DataError(f"{origin}: unknown key {name!r}. Give the edges' weights as 'edge_attrs'.")
        if name not in _KEYS and (close := difflib.get_close_matches(str(name).lower(), absent, 1, 0.85)):
            raise DataError(f"{origin}: unknown key {name!r}. Did you mean {close[0]!r}?")


def _edges(values: Any, nodes: int, what: str) -> np.ndarray:
    edges = as_numbers([] if values is None else values, what)
    if not edges.size:
        return np.zeros((0, 2), np.int64)
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype == bool:
        hint = "; transpose it" if edges.ndim == 2 and len(edges) == 2 else ""
        raise DataError(f"{what} must be node numbers of shape (E, 2), not {edges.dtype} {edges.shape}{hint}")
    return node_numbers(edges, nodes, indexed(what))


def from_adjacency(matrix: Any, nodes: int, what: str) -> tuple[np.ndarray, np.ndarray]:
    """The edges from row to column where a dense or sparse matrix is not zero, row by row, and its values."""
    import scipy.sparse

    matrix = matrix if scipy.sparse.issparse(matrix) else checked_numbers(matrix, what)
    if matrix.shape != (nodes, nodes):
        raise DataError(
            f"{what} must have the shape ({nodes}, {nodes}), for {nodes} nodes, not {matrix.shape}"
        )
    if scipy.sparse.issparse(matrix):
        rows, columns, weights = scipy.sparse.find(matrix)
        check_float32(weights, lambda index: f"{what}[{rows[index]}, {columns[index]}]")
    else:
        rows, columns = matrix.nonzero()
        weights = matrix[rows, columns]
    order = np.lexsort((columns, rows))
    return np.stack([rows, columns], axis=1)[order].astype(np.int64), weights[order]


def _center_mask(values: Any, nodes: int, what: str) -> np.ndarray:
    if values is None:
        return np.ones(nodes, bool)
    mask = as_numbers(values, what)
    if mask.shape != (nodes,):
        raise DataError(f"{what} must have one entry for each of {nodes} nodes, not the shape {mask.shape}")
    refuse((mask != 0) & (mask != 1), indexed(what), "is neither true nor false")
    return mask.astype(bool)


def _label(value: Any, what: str) -> np.ndarray | None:
    if value is None:
        return None
    label = as_numbers(value, what)
    if label.dtype.kind == "f":
        return checked_numbers(label, what).astype(np.float32)
    if label.dtype == np.uint64:
        refuse(label >= 2**63, indexed(what), "is too large for int64")
    return label.astype(np.int64)
