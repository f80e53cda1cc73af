"""ROOT's TTree and RNTuple through uproot. Branches are taken by name: no expression is ever evaluated."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from loader.errors import DataError, missing_name, require
from loader.files.file import File
from loader.files.memory import to_arrow
from loader.files.reader import Reader, Scan

# Opening a tree costs tens of milliseconds, so a segment is several clusters. A file still gets
# about this many segments, so that one sorted by class can be mixed.
_SEGMENTS = 32
_BRANCH_BYTES = 12_000


class RootReader(Reader):
    sequential = True
    file: File

    def __init__(self, file: File, member: str | None = None) -> None:
        super().__init__(file)
        with self._open() as directory:
            self._key = self._choose(directory, member)
            tree = directory[self._key]
            if hasattr(tree, "common_entry_offsets"):
                types = {name: _branch_type(branch) for name, branch in tree.items(full_paths=False)}
                fields = {name: kind for name, kind in types.items() if kind is not None}
                edges = tree.common_entry_offsets(filter_name=list(fields))
            else:
                fields = {
                    name: _arrow(tree[name].array(entry_stop=0)).type for name in tree.keys(recursive=False)
                }
                edges = [cluster.num_first_entry for cluster in tree.cluster_summaries]
            self._clusters = np.unique([0, *edges, tree.num_entries]).astype(np.int64)
        self.schema = pa.schema(fields)
        self.incidental = frozenset(
            f"n{name}" for name, kind in fields.items() if pa.types.is_large_list(kind)
        )
        marks = np.linspace(0, self._clusters[-1], _SEGMENTS + 1)
        self._starts = np.unique(self._clusters[np.searchsorted(self._clusters, marks)])
        self.segments = np.diff(self._starts).tolist()

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        origin = int(self._starts[segment])
        with self._open() as directory:
            tree = directory[self._key]
            marks = np.searchsorted(self._clusters, origin + np.array([*rows, rows.stop]), "right") - 1
            for start, stop in pairwise(np.unique(self._clusters[marks]).tolist()):
                arrays = [_arrow(tree[name].array(entry_start=start, entry_stop=stop)) for name in columns]
                yield start - origin, pa.table(arrays, columns)

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        """Whole clusters, and uproot's objects for every branch."""
        rows = max(step, int(np.diff(self._clusters).max()))
        return super().cursor_bytes(segment, columns, rows) + _BRANCH_BYTES * len(self.schema)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        uproot = require("uproot", "root")
        with (
            self.file.open() as stream,
            uproot.open(stream, array_cache=None, use_threads=False) as directory,
        ):
            if directory.file.fEND > self.file.size:
                raise EOFError("the file ends early")
            yield directory

    def _choose(self, directory: Any, member: str | None) -> str:
        kinds = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
        trees = [name for name, kind in directory.classnames(cycle=False).items() if kind in kinds]
        if member is not None and member.partition(";")[0] not in trees:
            raise missing_name(self.name, "tree", member, trees)
        if member is None and len(trees) != 1:
            advice = f"; choose one of {', '.join(trees)} as {self.name}:TREE" if trees else ""
            raise DataError(f"{self.name}: the file holds {len(trees)} trees{advice}")
        return member or trees[0]


def _arrow(array: Any) -> pa.Array:
    awkward = require("awkward", "root")
    return awkward.to_arrow(awkward.to_packed(array), extensionarray=False)


def _branch_type(branch: Any) -> pa.DataType | None:
    """The type of a branch of numbers, lists of numbers or text. Branches of C++ objects have none."""
    uproot = require("uproot", "root")
    meaning = branch.interpretation
    if isinstance(meaning, uproot.AsStrings):
        return pa.large_string()
    jagged = isinstance(meaning, uproot.AsJagged)
    item = meaning.content if jagged else meaning
    if not isinstance(item, uproot.interpretation.numerical.Numerical) or item.to_dtype.base.names:
        return None
    kind = to_arrow(np.empty(0, item.to_dtype)).type
    return pa.large_list(kind) if jagged else kind
