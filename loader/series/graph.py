"""One graph and its series, checked."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from loader.columns.values import inexact
from loader.errors import DataError, missing_name

_KEYS = ("observations", "edges", "node_attrs", "edge_attrs", "time_attrs", "center_mask", "label")
_LARGEST = float(np.finfo(np.float32).max)

# Names the entry at an index of an array, for a message.
Place = Callable[[tuple[int, ...]], str]


class Graph(NamedTuple):
    """The arrays may be the user's own, in any numeric type. `origin` names the graph in messages."""

    origin: str
    file: str | None
    observations: np.ndarray  # (N, T, d)
    edges: np.ndarray  # int64 (E, 2)
    node_attrs: np.ndarray | None  # (N, .)
    edge_attrs: np.ndarray | None  # (E, .)
    time_attrs: np.ndarray | None  # (T, .)
    center_mask: np.ndarray  # bool (N,)
    label: np.ndarray | None


def checked(fields: Mapping[str, Any], origin: str, file: str | None = None) -> Graph:
    """A graph from a dict in the form that `GraphSeries` takes."""
    _check_keys(fields, origin)
    observations = reals(fields["observations"], f"{origin}: observations")
    if observations.ndim != 3 or not observations.size:
        raise DataError(
            f"{origin}: observations must have the shape (nodes, times, dimensions), each at least 1, "
            f"not {observations.shape}"
        )
    nodes, times, _ = observations.shape
    edges = _edges(fields["edges"], nodes, f"{origin}: edges")

    def attributes(name: str, count: int, unit: str) -> np.ndarray | None:
        if fields.get(name) is None:
            return None
        values = reals(fields[name], f"{origin}: {name}")
        if values.ndim not in (1, 2) or len(values) != count:
            raise DataError(
                f"{origin}: {name} must have one row for each of {count} {unit}, not the shape {values.shape}"
            )
        return values if values.ndim == 2 else values[:, None]

    return Graph(
        origin,
        file,
        observations,
        edges,
        attributes("node_attrs", nodes, "nodes"),
        attributes("edge_attrs", len(edges), "edges"),
        attributes("time_attrs", times, "times"),
        _center_mask(fields.get("center_mask"), nodes, f"{origin}: center_mask"),
        _label(fields.get("label"), f"{origin}: label"),
    )


def reals(values: Any, what: str) -> np.ndarray:
    """An array of numbers that float32 can hold. It is neither converted nor copied."""
    array = _numbers(values, what)
    check_reals(array, _indexed(what))
    return array


def check_reals(values: np.ndarray, place: Place) -> None:
    if values.dtype.kind != "f":
        cause = "is an integer that float32 would round; give floats if that is acceptable"
        _refuse(inexact(values), place, cause)
    elif values.size and not -_LARGEST <= float(values.min()) <= float(values.max()) <= _LARGEST:
        _refuse(np.isnan(values), place, "is missing (NaN)")
        _refuse(np.abs(values, dtype=np.float64) > _LARGEST, place, "is infinite, or too large for float32")


def node_numbers(values: np.ndarray, nodes: int, place: Place) -> np.ndarray:
    """Whole numbers below `nodes`, as int64."""
    _refuse(
        (values < 0) | (values >= nodes) | (values != np.round(values)),
        lambda index: f"{place(index)} is {values[index]}",
        f"but must be one of the node numbers 0 to {nodes - 1}",
    )
    return values.astype(np.int64)


def _check_keys(fields: Mapping[str, Any], origin: str) -> None:
    """Other keys are the user's own business, unless they look like one of ours misspelled."""
    for name in _KEYS[:2]:
        if name not in fields:
            raise missing_name(origin, "key", name, map(str, fields))
    absent = [name for name in _KEYS if name not in fields]
    for name in fields:
        if name in ("weights", "edge_weight", "edge_weights") and "edge_attrs" in absent:
            raise DataError(f"{origin}: unknown key {name!r}. Give the edges' weights as 'edge_attrs'.")
        if name not in _KEYS and (close := difflib.get_close_matches(str(name).lower(), absent, 1, 0.85)):
            raise DataError(f"{origin}: unknown key {name!r}. Did you mean {close[0]!r}?")


def _numbers(values: Any, what: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    if np.ma.is_masked(values):
        _refuse(values.mask, _indexed(what), "is missing (masked)")
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise DataError(_first_flaw(values, what) or f"{what} must be an array of numbers, not {array.dtype}")
    return array


def _first_flaw(values: Any, what: str) -> str | None:
    """Why nested lists do not make an array of numbers."""
    if not isinstance(values, list | tuple):
        fine = isinstance(values, int | float | np.number | np.ndarray)
        return None if fine else f"{what} is {values!r:.40}, not a number"
    for row, item in enumerate(values):
        if flaw := _first_flaw(item, f"{what}[{row}]"):
            return flaw
        try:
            shape, first = np.shape(item), np.shape(values[0])
        except ValueError:
            return f"{what}[{row}] has rows of unequal length"
        if shape != first:
            return f"{what}[{row}] has the shape {shape}, but row 0 has {first}"
    return None


def _edges(values: Any, nodes: int, what: str) -> np.ndarray:
    edges = _numbers([] if values is None else values, what)
    if not edges.size:
        return np.zeros((0, 2), np.int64)
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype == bool:
        hint = "; transpose it" if edges.ndim == 2 and len(edges) == 2 else ""
        raise DataError(f"{what} must be node numbers of shape (E, 2), not {edges.dtype} {edges.shape}{hint}")
    return node_numbers(edges, nodes, _indexed(what))


def _center_mask(values: Any, nodes: int, what: str) -> np.ndarray:
    if values is None:
        return np.ones(nodes, bool)
    mask = _numbers(values, what)
    if mask.shape != (nodes,):
        raise DataError(f"{what} must have one entry for each of {nodes} nodes, not the shape {mask.shape}")
    _refuse((mask != 0) & (mask != 1), _indexed(what), "is neither true nor false")
    return mask.astype(bool)


def _label(value: Any, what: str) -> np.ndarray | None:
    if value is None:
        return None
    label = _numbers(value, what)
    if label.dtype.kind == "f":
        return reals(label, what).astype(np.float32)
    if label.dtype == np.uint64:
        _refuse(label >= 2**63, _indexed(what), "is too large for int64")
    return label.astype(np.int64)


def _indexed(what: str) -> Place:
    return lambda index: f"{what}{list(index) or ''}"


def _refuse(faulty: np.ndarray, place: Place, cause: str) -> None:
    if faulty.any():
        index = tuple(map(int, np.unravel_index(faulty.argmax(), faulty.shape)))
        raise DataError(f"{place(index)} {cause}")
