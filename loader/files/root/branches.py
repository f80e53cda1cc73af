"""The columns of a ROOT TTree: their names, their types, and uproot's arrays as Arrow's."""

import re
from bisect import bisect_right
from typing import Any

import numpy as np
import pyarrow as pa

from loader.errors import require
from loader.files.memory import to_arrow
from loader.files.naming import aliases_of, name_columns
from loader.files.reader import Reader

_NESTED_VECTOR = re.compile(r"(std::vector<)+(u?int\d+_t|float|double|bool|std::string)>+")


def describe(reader: Reader, tree: Any) -> tuple[dict[str, str], pa.Schema, list[int]]:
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
    # uproot before 5.7.7 fails if no branch passes the filter.
    edges = tree.common_entry_offsets(filter_branch=lambda branch: branch.name in usual) if usual else []
    return paths, pa.schema(types), edges


class ThroughUproot:
    """Has uproot read a branch's entries in ascending order, and keeps the current basket decoded.

    An RNTuple's field serves as a branch too, with clusters for baskets.
    """

    def __init__(self, branch: Any, edges: np.ndarray) -> None:
        self._branch, self._edges = branch, edges
        self._first = self._end = 0
        self._values: pa.Array = None

    def entries(self, start: int, stop: int) -> pa.ChunkedArray:
        chunks = []
        while start < stop:
            if start >= self._end:
                number = bisect_right(self._edges, start) - 1
                if number + 1 >= len(self._edges):
                    raise EOFError(f"branch {self._branch.name!r} has fewer entries than its tree")
                self._first, self._end = map(int, self._edges[number : number + 2])
                self._values = to_column(self._array(number))
                if len(self._values) != self._end - self._first:
                    raise ValueError("a basket does not have the entries that its branch says")
            chunks.append(self._values.slice(start - self._first, min(stop, self._end) - start))
            start += len(chunks[-1])
        return pa.chunked_array(chunks)

    def _array(self, number: int) -> Any:
        strided = require("uproot", "root").AsStridedObjects
        if isinstance(getattr(self._branch, "interpretation", None), strided):
            # uproot's `array` fails on objects such as TVector3 if it has to stop where a basket does.
            return self._branch.basket(number).array()
        return self._branch.array(entry_start=self._first, entry_stop=self._end)


def to_column(array: Any) -> pa.Array:
    awkward = require("awkward", "root")
    if error := awkward.validity_error(array):  # uproot hands on whatever offsets are stored.
        if "mergeable" in error:
            raise TypeError("it holds a std::variant")
        raise ValueError("the offsets of a list or text are damaged")
    return awkward.to_arrow(awkward.to_packed(array), extensionarray=False)


def _tried(find: Any, branch: Any) -> pa.DataType | None:
    """uproot raises all sorts of errors for classes that it does not know, or that have no members."""
    try:
        return find(branch)
    except Exception:
        return None


def _item(branch: Any) -> tuple[Any, bool]:
    """uproot's interpretation of a branch's items if they are numerical, and whether entries are lists."""
    uproot = require("uproot", "root")
    jagged = isinstance(branch.interpretation, uproot.AsJagged)
    item = branch.interpretation.content if jagged else branch.interpretation
    return item if isinstance(item, uproot.interpretation.numerical.Numerical) else None, jagged


def _plain_type(branch: Any) -> pa.DataType | None:
    """Numbers, lists of numbers, or text."""
    if isinstance(branch.interpretation, require("uproot", "root").AsStrings):
        return pa.large_string()
    item, jagged = _item(branch)
    if item is None or item.to_dtype.base.names:
        return None
    kind = to_arrow(np.empty(0, item.to_dtype)).type
    return pa.large_list(kind) if jagged else kind


def _record(interpretation: Any) -> pa.DataType:
    """The fields of a leaf list or an object. uproot leaves out the headers, whose names start with "@"."""
    strided = require("uproot", "root").AsStridedObjects
    if isinstance(interpretation, strided):
        members = {name: member for name, member in interpretation.members if not name.startswith("@")}
    else:
        members = {name: interpretation.to_dtype[name] for name in interpretation.to_dtype.names}
    return pa.struct(
        (name, _record(member) if isinstance(member, strided) else to_arrow(np.empty(0, member)).type)
        for name, member in members.items()
    )


def _nested_type(branch: Any) -> pa.DataType | None:
    """A leaf list, objects of fixed size such as TLorentzVector, or vectors of vectors."""
    item, jagged = _item(branch)
    if item is not None and item.to_dtype.names:
        return pa.large_list(_record(item)) if jagged else _record(item)
    if not (match := _NESTED_VECTOR.fullmatch(branch.typename.replace(" ", ""))):
        return None
    kind = pa.large_string() if match[2] == "std::string" else pa.type_for_alias(match[2].removesuffix("_t"))
    for _ in range(branch.typename.count("vector<")):
        kind = pa.large_list(kind)
    return kind
