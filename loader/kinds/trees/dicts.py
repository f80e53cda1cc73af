"""Trees given as dicts, gathered into the columns that every source of ready-made trees has.

Those are "content" (a list of rows), with "tree" (a list of pairs) and "root_id" or else with "parents", and
any other values that are one a tree or one a node.
"""

import struct
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.errors import DataError, RowError
from loader.fields.block import offsets_of
from loader.files.memory import column_of, to_lists

TREE, CONTENT, ROOT, PARENTS = "tree", "content", "root_id", "parents"
BINARY_COLUMNS, GENERAL_COLUMNS = (TREE, CONTENT, ROOT), (PARENTS, CONTENT)
_EXPECTED = f"a tree is a dict with {TREE!r}, {CONTENT!r} and {ROOT!r}, or with {PARENTS!r} and {CONTENT!r}"


def to_columns(trees: Iterable[Any], place: Callable[[int], str], floats: bool = False) -> dict[str, Any]:
    """`place` names a tree by its position, for errors. With `floats`, integer contents become floats."""
    links, contents, roots, others = [], [], [], []
    keys: tuple[str, ...] = BINARY_COLUMNS
    for row, tree in enumerate(trees):  # One at a time, so that a parsed line is used while in the cache.
        try:
            if not isinstance(tree, (dict, Mapping)):
                raise ValueError(f"{_EXPECTED}, but this is a {type(tree).__name__}")
            if row == 0 and PARENTS in tree and not (TREE in tree and ROOT in tree):
                keys = GENERAL_COLUMNS
            if not all(key in tree for key in keys):
                expected = f"the trees before it have the keys {list(keys)}" if row else _EXPECTED
                raise ValueError(f"{expected}, but this has the keys {list(tree)}")
            if keys is BINARY_COLUMNS:
                links.append(_children(tree[TREE]))
                roots.append(_root(tree[ROOT]))
            else:
                links.append(_parents(tree[PARENTS], len(tree[CONTENT])))
            contents.append(_content(tree[CONTENT], len(links[-1]), floats))
            others.append({key: value for key, value in tree.items() if key not in keys})
            if contents[-1].shape[1] != contents[0].shape[1]:
                raise ValueError(
                    f"it has {contents[-1].shape[1]} features, and the trees before it {contents[0].shape[1]}"
                )
        except (ValueError, TypeError, OverflowError, RowError) as error:
            raise DataError(f"{place(row)}: {error}") from None
    offsets = offsets_of([len(rows) for rows in links])
    columns = {
        keys[0]: to_lists(np.concatenate(links or [np.empty((0, 2), np.int64)]), offsets),
        CONTENT: to_lists(np.concatenate(contents or [np.empty((0, 4))]), offsets),
        **({ROOT: np.array(roots, np.int64)} if keys is BINARY_COLUMNS else {}),
    }
    for key in dict.fromkeys(key for other in others for key in other):
        if isinstance(key, str) and (column := _other_column([one.get(key) for one in others])) is not None:
            columns[key] = column
    return columns


def root_columns(columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Mass, pT, energy, eta and phi of each root, if the contents can be (px, py, pz, E)."""
    content, offsets = values.ragged(columns[CONTENT], CONTENT)
    if ROOT not in columns or content.shape[1] != 4 or content.dtype.kind != "f":
        return {}
    rows = offsets[:-1] + np.clip(columns[ROOT], 0, np.diff(offsets) - 1)  # A bad root_id is refused later.
    px, py, pz, energy = content[rows].astype(np.float64).T
    with np.errstate(all="ignore"):
        pt = np.hypot(px, py)
        mass = np.sqrt(np.maximum(energy**2 - pt**2 - pz**2, 0))
        eta = np.where(pt > 0, np.arcsinh(pz / pt), 0)
    return {"mass": mass, "pt": pt, "energy": energy, "eta": eta, "phi": np.arctan2(py + 0.0, px + 0.0)}


@lru_cache(maxsize=4096)
def _packer(count: int, code: str) -> Callable[..., bytes]:
    return struct.Struct(f"{count}{code}").pack


def _flat_rows(given: Any, code: str, rows: int, width: int) -> np.ndarray | None:
    """Convert a flat list with `struct`, three times as fast as numpy. `None` if it does not fit."""
    if type(given) is list and given:
        try:
            return np.ndarray((rows, width), code, _packer(rows * width, code)(*given))
        except struct.error:
            pass
    return None


def _numbers(given: Any, what: str) -> np.ndarray:
    array = np.asarray(given)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must hold numbers only")
    return array


def _children(given: Any) -> np.ndarray:
    if (pairs := _flat_rows(given, "q", len(given) // 2, 2)) is not None:
        return pairs
    pairs = _numbers(given, TREE)
    if not pairs.size:
        raise ValueError("the tree has no nodes")
    if pairs.size % 2 or pairs.shape[1:] not in ((), (2,)):
        raise ValueError(f"{TREE} must have the shape (n, 2), not {pairs.shape}")
    return _whole(pairs, TREE).reshape(-1, 2)


def _parents(given: Any, nodes: int) -> np.ndarray:
    parents = _numbers(given, PARENTS)
    if not parents.size:
        raise ValueError("the tree has no nodes")
    if parents.shape != (nodes,):
        raise ValueError(f"{PARENTS} has the shape {parents.shape}, but {CONTENT} has {nodes} rows")
    return _whole(parents, PARENTS)


def _whole(rows: np.ndarray, what: str) -> np.ndarray:
    if rows.dtype.kind == "f" and not ((rows == np.rint(rows)) & (np.abs(rows) < 2**53)).all():
        raise ValueError(f"{what} must hold whole numbers")
    return values.as_int64(rows, what)


def _content(given: Any, nodes: int, floats: bool) -> np.ndarray:
    if floats and (content := _flat_rows(given, "d", nodes, len(given) // nodes)) is not None:
        return content
    content = _numbers(given, CONTENT)
    fits = len(content) == nodes if content.ndim == 2 else content.ndim == 1 and len(content) % nodes == 0
    if not fits or not content.size:
        raise ValueError(f"{CONTENT} has the shape {content.shape}, but the tree has {nodes} nodes")
    if floats:
        content = content.astype(np.float64, copy=False)
    elif content.dtype.kind != "f":
        content = _whole(content, CONTENT)
    elif isinstance(given, list | tuple) and content.max() >= 2**63 and _all_integers(given):
        raise ValueError(f"{CONTENT} is too large for int64")  # numpy has made floats of them.
    return content.reshape(nodes, -1)


def _all_integers(given: Any) -> bool:
    return all(isinstance(value, int) for value in np.array(given, object).flat)


def _root(given: Any) -> int:
    if not -(2**53) < given < 2**53 or given != int(given):
        raise ValueError(f"{ROOT} must be the number of a row, not {given!r}")
    return int(given)


def _other_column(found: list[Any]) -> pa.Array | None:
    """The column of a key that has values of one type in all trees. `None` for anything else."""
    try:
        if np.ndim(next((value for value in found if value is not None), 0)) == 0:
            column = pa.array([value.item() if hasattr(value, "item") else value for value in found])
            return column if not pa.types.is_nested(column.type) else column_of(found)
        if all(value is None or isinstance(value, list | tuple) or value.ndim == 1 for value in found):
            return pa.array(list(map(_node_values, found)))
        return column_of(found)
    except (ValueError, TypeError, AttributeError, OverflowError, pa.ArrowException):
        pass
    return None


def _node_values(given: Any) -> Any:
    """A tree's list, with a null where TreeNiN writes "inner" for the sum of a node's children."""
    items = given.tolist() if hasattr(given, "tolist") else given
    return [None if item == "inner" else item for item in items] if items and "inner" in items else items
