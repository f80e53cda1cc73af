"""The columns of a ROOT TTree, and copies of its branches that do not hold the whole tree in memory."""

import copy
import re
import threading
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from loader.errors import require
from loader.files.memory import to_arrow
from loader.files.naming import aliases_of, name_columns
from loader.files.reader import Reader

_NESTED_VECTOR = re.compile(r"(std::vector<)+(u?int\d+_t|float|double|bool|std::string)>+")


def survey(reader: Reader, tree: Any) -> tuple[dict[str, str], pa.Schema, list[int]]:
    """Each column's path, the columns' types, and the entries at which all plain branches start a basket."""
    branches = dict(tree.items(full_paths=True))
    plain = {
        path: kind for path, branch in branches.items() if (kind := _tried(_plain_type, branch)) is not None
    }
    listed = list(plain)
    named = name_columns(reader, [(path, branches[path].name) for path in listed])
    paths = {name: listed[index] for name, index in named.items()}
    types = {name: plain[path] for name, path in paths.items()}
    counters = {id(branches[path].count_branch) for path in listed if pa.types.is_large_list(plain[path])}
    counting = {name for name, path in paths.items() if id(branches[path]) in counters}
    reader.demoted = frozenset(counting) - reader.unlisted
    reader.incidental |= counting
    faults, others = {}, {}
    for path, branch in branches.items():
        if path not in plain:
            name = path if branch.name in paths else branch.name
            kind = _tried(_nested_type, branch)
            paths[name], types[name], others[name] = path, kind or pa.null(), (path, branch.name)
            if kind is None:
                faults[name] = "holds C++ objects, which are not read; name the branches of their members"
    reader.faults = faults
    reader.incidental |= faults.keys()
    reader.unlisted |= others.keys() - faults.keys()
    reader.aliases = {**aliases_of(others), **reader.aliases}
    last = {branch.name: path for path, branch in branches.items()}
    usual = {name for name, path in last.items() if path in plain and "[" not in name}
    edges = tree.common_entry_offsets(filter_branch=lambda branch: branch.name in usual)
    return paths, pa.schema(types), edges


def detached(tree: Any, paths: Sequence[str]) -> list[Any]:
    """These branches, with their parents and counters, in a copy of the tree that has no others."""
    branches = dict(tree.items(full_paths=True))
    wanted = [branches[path] for path in paths]
    related = [*wanted, *(branch.count_branch for branch in wanted)]
    kept = set()
    for branch in related:
        while branch is not None and branch is not tree:
            kept.add(id(branch))
            branch = branch.parent
    instead: dict[int, Any] = {id(tree.file): tree.file, id(tree.chunk): None, id(tree.cursor.refs): {}}
    # uproot's reader of text has a `threading.local`, which cannot be copied, and is safe to share.
    parts = (part for branch in wanted for part in vars(branch.interpretation).values())
    instead |= {id(part): part for part in parts if isinstance(part, threading.local)}
    absent = SimpleNamespace()
    for branch in branches.values():
        if id(branch) not in kept:
            instead |= dict.fromkeys(map(id, [branch, *branch.member("fLeaves")]), absent)
    return copy.deepcopy(wanted, instead)


def to_column(array: Any) -> pa.Array:
    awkward = require("awkward", "root")
    if awkward.validity_error(array):  # uproot hands on whatever offsets are stored.
        raise ValueError("the offsets of a list or text are damaged")
    return awkward.to_arrow(awkward.to_packed(array), extensionarray=False)


def _tried(find: Any, branch: Any) -> pa.DataType | None:
    """uproot raises all sorts of errors for classes that it does not know, or that have no members."""
    try:
        return find(branch)
    except Exception:
        return None


def _items(branch: Any) -> tuple[np.dtype | None, bool]:
    """The type of a branch's numbers, and whether an entry is a list of them."""
    uproot = require("uproot", "root")
    jagged = isinstance(branch.interpretation, uproot.AsJagged)
    item = branch.interpretation.content if jagged else branch.interpretation
    return item.to_dtype if isinstance(item, uproot.interpretation.numerical.Numerical) else None, jagged


def _plain_type(branch: Any) -> pa.DataType | None:
    """Numbers, lists of numbers, or text."""
    if isinstance(branch.interpretation, require("uproot", "root").AsStrings):
        return pa.large_string()
    dtype, jagged = _items(branch)
    if dtype is None or dtype.base.names:
        return None
    kind = to_arrow(np.empty(0, dtype)).type
    return pa.large_list(kind) if jagged else kind


def _nested_type(branch: Any) -> pa.DataType | None:
    """A leaf list, or vectors of vectors."""
    dtype, jagged = _items(branch)
    if dtype is not None and dtype.names:
        record = pa.struct([(name, to_arrow(np.empty(0, dtype[name])).type) for name in dtype.names])
        return pa.large_list(record) if jagged else record
    if not (match := _NESTED_VECTOR.fullmatch(branch.typename.replace(" ", ""))):
        return None
    kind = pa.large_string() if match[2] == "std::string" else pa.type_for_alias(match[2].removesuffix("_t"))
    for _ in range(branch.typename.count("vector<")):
        kind = pa.large_list(kind)
    return kind
