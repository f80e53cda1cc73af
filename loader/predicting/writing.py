"""Writing the result of `predict` to Parquet or ROOT, a table at a time."""

import os
import re
from collections.abc import Container, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from loader.errors import require
from loader.files.file import is_url
from loader.files.replacing import replacing

TREE = "predictions"


def write(tables: Iterator[pa.Table], to: str, rank: int, world_size: int) -> None:
    """Write all the tables to one file. The path is checked before the first of them is computed."""
    if is_url(to):
        raise ValueError(f"{to}: predictions are written to a local path, which you can then upload")
    path = os.path.expanduser(to)
    suffix = os.path.splitext(os.path.normpath(path))[1].lower()
    if world_size > 1:
        suffix = suffix if suffix == ".root" else ".parquet"
        path = _part_in(path, rank, world_size, suffix)
    if suffix not in (".parquet", ".root") or os.path.isdir(path):
        raise ValueError(f'to must name a file that ends in ".parquet" or ".root", not {to!r}')
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with replacing(path) as draft:
        (_write_root if suffix == ".root" else _write_parquet)(tables, draft)


def _part_in(folder: str, rank: int, world_size: int, suffix: str) -> str:
    """This rank's file. Others, such as parts from another number of ranks, would mix with the result."""
    if os.path.isfile(folder):
        raise FileExistsError(f"{folder} is a file, but on several ranks `to` is a folder; name a new one")
    os.makedirs(folder, exist_ok=True)
    ending = f"-of-{world_size:05}{suffix}"
    for name in os.listdir(folder):
        if not name.startswith(".") and not re.fullmatch(rf"part-\d+{re.escape(ending)}", name):
            raise FileExistsError(f"{folder} holds {name}, which would not be replaced; name a new folder")
    return os.path.join(folder, f"part-{rank:05}{ending}")


def _write_parquet(tables: Iterator[pa.Table], path: str) -> None:
    first = next(tables)
    schema = pa.schema(f.with_type(_unsized(f.type)) if pa.types.is_list(f.type) else f for f in first.schema)
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=text, write_statistics=schema.names[:1]) as writer:
        for table in chain([first], tables):
            # Casting leaves items under the null lists, which older writers refuse. Taking drops them.
            recast = table.schema != schema
            writer.write_table(table.cast(schema).take(np.arange(len(table))) if recast else table)


def _unsized(kind: pa.DataType) -> pa.DataType:
    """Fixed-size lists as plain ones, since older Parquet readers fail on a null among the former."""
    nested = pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind)
    return pa.list_(_unsized(kind.value_type)) if nested else kind


def _write_root(tables: Iterator[pa.Table], path: str) -> None:
    """A TTree, since only that can be another tree's friend."""
    uproot = require("uproot", "root")
    with open(path, "w+b") as sink, uproot.recreate(sink, compression=uproot.LZ4(1)) as file:
        tree = None
        for table in tables:
            branches = _branches(table)
            if tree is None:
                types = {name: array.type.content for name, array in branches.items()}
                tree = file.mktree(TREE, types, counter_name=partial(_counter_name, types))
            if len(table):
                tree.extend(branches)


def _counter_name(taken: Container[str], name: str) -> str:
    """A name for the branch that counts the items of `name`: "n" and that name, unless it is taken."""
    return _counter_name(taken, f"{name}_") if f"n{name}" in taken else f"n{name}"


def _branches(table: pa.Table) -> dict[str, Any]:
    """ROOT reads a slash, a colon or a bracket in a branch's name as syntax, so they become underscores."""
    names = [re.sub(r"[/:\[\]]", "_", name) for name in table.column_names]
    if len(set(names)) < len(names):
        raise ValueError(f"in ROOT, two of the columns {table.column_names} would have one name")
    columns = zip(table.column_names, table.columns, strict=True)
    return dict(zip(names, (_branch(name, column.combine_chunks()) for name, column in columns), strict=True))


def _branch(name: str, column: pa.Array) -> Any:
    ak = require("awkward", "root")
    if pa.types.is_list(column.type):
        items = _without_gaps(name, column.flatten(), per_item=True)
        if items.ndim > 1 and not _writes_rows_for_items():
            raise ValueError(f"{name!r} has a row for each item, which needs uproot 5.7.8; or write Parquet")
        return ak.unflatten(items, np.diff(column.offsets))
    if pa.types.is_fixed_size_list(column.type) or _is_number(column.type):
        return ak.Array(_without_gaps(name, column, per_item=False))
    try:
        text = ak.from_arrow(column.cast(pa.string()).fill_null(""), highlevel=False)
        return ak.Array(text.content if text.is_option else text)  # It has no gaps, whatever its type says.
    except pa.ArrowException:
        raise ValueError(f"ROOT cannot hold the {column.type} in {name!r}; write Parquet") from None


def _writes_rows_for_items() -> bool:
    """Older versions of uproot write such a branch without complaint, and nothing can read it."""
    return np.lib.NumpyVersion(require("uproot", "root").__version__) >= "5.7.8"


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _without_gaps(name: str, column: pa.Array, per_item: bool) -> np.ndarray:
    """A gap becomes NaN or -1. Per-item Booleans and unsigned integers always take a signed type."""
    present, shape = column.is_valid().to_numpy(False), []
    column = column.drop_null()
    while pa.types.is_fixed_size_list(column.type):
        shape.append(column.type.list_size)
        column = column.flatten()
    if not all(shape):
        raise ValueError(f"ROOT cannot hold the empty rows of {name!r}; write Parquet")
    if not _is_number(column.type):
        raise ValueError(f"ROOT cannot hold the lists of {column.type} in {name!r}; write Parquet")
    found = column.to_numpy(False).reshape(present.sum(), *shape)
    found = found.astype(np.float32) if found.dtype == np.float16 else found
    dtype = np.promote_types(found.dtype, np.int8) if per_item and found.dtype != np.uint64 else found.dtype
    if dtype.kind in "bu" and not per_item and not present.all():
        raise ValueError(f"in ROOT, {column.type} has no value for the gaps in {name!r}; write Parquet")
    if len(found) == len(present):
        return found.astype(dtype, copy=False)
    out = np.full((len(present), *shape), np.nan if dtype.kind == "f" else -1).astype(dtype)
    out[present] = found
    return out
