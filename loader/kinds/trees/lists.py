"""Trees in the plain form, as the list columns of a table: checking the columns, and reading them."""

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.errors import DataError, RowError, listing
from loader.files.cursor import first_rows
from loader.files.reader import Reader
from loader.kinds.trees.dicts import CONTENT, PARENTS, ROOT, TREE
from loader.kinds.trees.forest import Forest, GeneralForest, Walk, sum_upward


def is_general(reader: Reader) -> bool:
    return reader.has(PARENTS) and not reader.has(TREE, ROOT)


def check_per_node(reader: Reader, name: str) -> pa.DataType:
    kind = values.numeric_field(reader, name, "trees and their nodes").type
    if not values.is_list(kind):
        raise DataError(f"{reader.name}: column {name!r} must hold one value a node")
    return kind


def form_of(reader: Reader, general: bool) -> tuple[int, str]:
    """Check a file's columns. Returns the width of its contents, and "integers" or "floats"."""
    if not reader.has(PARENTS) and not reader.has(TREE):
        raise DataError(
            f"{reader.name}: no column {PARENTS!r} or {TREE!r}, so it holds no trees (for particles, use "
            f"loader.Jets). It has: {listing(reader.names)}"
        )
    name = PARENTS if general else TREE
    kind = check_per_node(reader, name)
    if not values.is_whole(kind) or _node_shape(reader, name) != (() if general else (2,)):
        what = "one integer" if general else "a pair of integers"
        raise DataError(f"{reader.name}: column {name!r} must hold {what} a node")
    if not general and values.is_list(values.numeric_field(reader, ROOT, "trees and their nodes").type):
        raise DataError(f"{reader.name}: column {ROOT!r} must hold one value a tree")
    kind = check_per_node(reader, CONTENT)
    width, *more = _node_shape(reader, CONTENT) or (1,)
    if more or not width:
        raise DataError(f"{reader.name}: column {CONTENT!r} must hold a number, or a list of them, a node")
    return width, "integers" if values.is_whole(kind) else "floats"


def _node_shape(reader: Reader, name: str) -> tuple[int, ...]:
    """The shape of a node's entry. Where the type leaves it open, that of the first tree's first node."""
    shape = values.fixed_shape(values.plain(reader.field(name).type).value_type)
    if shape is not None or not any(reader.segments):
        return (2,) if shape is None else shape
    nodes = first_rows(reader, [name], 1)[name][0].as_py()
    if not nodes or not nodes[0]:
        raise DataError(f"{reader.place(0)}: the tree has no nodes, or nothing in {name!r}")
    with reader.reading():
        return np.shape(nodes[0])


def read(table: pa.Table, general: bool, width: int) -> tuple[Forest | GeneralForest, np.ndarray]:
    """The forest, not yet checked, and its (nodes, width) contents."""
    name = PARENTS if general else TREE
    links, offsets = values.ragged(table[name], name)
    values.refuse(offsets[1:] == offsets[:-1], "the tree has no nodes")
    content = values.ragged(table[CONTENT], CONTENT)
    values.refuse(content.offsets[1:] != offsets[1:], f"{name} and content differ in length")
    features = content.values.reshape(len(links), -1)
    if features.shape[1] != width:
        raise RowError(0, f"the tree has {features.shape[1]} features, and the first had {width}")
    # Writable copies, so that the kernels are not compiled again for read-only arrays.
    links = values.as_int64(links, name, offsets).copy()
    if general:
        return GeneralForest(links, offsets), features
    if links.shape[1] != 2:
        raise RowError(0, f"{TREE} must have the shape (n, 2)")
    roots = values.numbers(table[ROOT], ROOT).astype(np.float64)
    values.refuse((roots != np.rint(roots)) | (np.abs(roots) >= 2**53), f"{ROOT} must be the number of a row")
    return Forest(links, offsets, roots.astype(np.int64)), features


def extras(table: pa.Table, names: list[str], forest: Forest | GeneralForest, order: Walk) -> np.ndarray:
    """These per-node columns as (nodes, K). Integers stay int64, unless there are floats beside them."""
    found = [_extra(table, name, forest, order) for name in names]
    if all(part.dtype.kind != "f" for part in found):
        found = [values.as_int64(part, "a feature", forest.offsets) for part in found]
    else:
        for part in found:
            values.refuse(
                values.inexact(part), "an integer in extra is too large for float32", forest.offsets
            )
    return np.column_stack(found) if found else np.empty((len(order.rows), 0))


def _extra(table: pa.Table, name: str, forest: Forest | GeneralForest, order: Walk) -> np.ndarray:
    """In a binary tree, a null on an inner node (TreeNiN writes "inner") stands for its children's sum."""
    if isinstance(forest, GeneralForest):
        return _per_node(table, name, forest.offsets)
    absent = values.unwrapped(table[name]).flatten().is_null().to_numpy(zero_copy_only=False)
    found = _per_node(table, name, forest.offsets, fill=True)
    if not absent.any():
        return found
    values.refuse(absent & (forest.children[:, 0] < 0), f"a leaf has no value of {name!r}", forest.offsets)
    found = found[:, None].copy()
    sum_upward(forest.children, order.rows, order.nodes, found, absent[:, None].copy())
    return found.astype(np.int64) if values.is_whole(table[name].type) else found


def node_labels(table: pa.Table, name: str, offsets: np.ndarray) -> np.ndarray:
    labels = _per_node(table, name, offsets)
    if labels.dtype.kind != "f":
        return values.as_int64(labels, "a node label", offsets)
    labels = values.as_float32(labels)
    values.require_finite(labels, "a node label", offsets)
    return labels


def _per_node(table: pa.Table, name: str, offsets: np.ndarray, fill: bool = False) -> np.ndarray:
    found = values.ragged(table[name], name, nulls_as_nan=fill)
    values.refuse(
        (found.offsets[1:] != offsets[1:]) | (found.values.ndim > 1), f"{name!r} must have one value a node"
    )
    return found.values
