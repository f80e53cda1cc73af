"""ROOT's TTree and RNTuple through uproot. Branches are taken by name: no expression is ever evaluated."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import DataError, listing, require
from loader.files.file import File, NoSuchMember, read_exactly
from loader.files.lru import METADATA, LruCache
from loader.files.memory import no_column
from loader.files.reader import Reader, Scan, windows
from loader.files.records import NestedColumns
from loader.files.root import branches
from loader.files.root.baskets import Baskets, decompressed
from loader.files.root.pruning import detached

# A file gets about this many segments, so that one sorted by class can be mixed.
_SEGMENTS = 32
# uproot's objects for a branch and for each basket, and what is left of a branch in a detached tree.
_BRANCH_BYTES, _BASKET_BYTES, _STUB_BYTES = 12_000, 60, 400
_WHOLE_TREES = LruCache(2**26)


class _Source:
    """A file for uproot that holds nothing open, and that any number of threads may read at once."""

    closed = False

    def __init__(self, file: File) -> None:
        self._file = file
        self._per_thread = threading.local()

    def seek(self, position: int) -> None:
        self._per_thread.position = position

    def read(self, size: int) -> bytes:
        with self._file.open(exact=True) as handle:
            handle.seek(self._per_thread.position)
            return handle.read(size)


class _Part(NamedTuple):
    """A branch or field, and the entries at which it can be cut without decompressing anything twice."""

    branch: Any
    edges: np.ndarray


class RootReader(Reader):
    """Parsing a wide tree takes far longer than reading a few branches, so those in use are kept."""

    sequential = True
    file: File

    def __init__(self, file: File, member: str | None = None) -> None:
        super().__init__(file)
        self._key = member
        self._cached_sets: list[frozenset[str]] = []
        tree = self._tree()
        self._is_ttree = hasattr(tree, "common_entry_offsets")
        if self._is_ttree:
            self._paths, stored, edges = branches.describe(self, tree)
        else:
            self._check_page_lists(tree)
            stored, edges = self._rntuple_schema(tree), [c.num_first_entry for c in tree.cluster_summaries]
        # uproot writes a counter beside each list, and a data frame's index as a first branch.
        lists = [field.name for field in stored if pa.types.is_large_list(field.type)]
        usual = {f"n{name}" for name in lists}.intersection(stored.names)
        self.incidental |= usual
        if stored.names[:1] == ["index"] and len(stored) > 1 and stored[0].type == pa.int64():
            self.incidental |= {"index"}
            self.demoted |= {"index"}
        self.demoted -= usual
        self._nested = NestedColumns(self, stored)
        self._clusters = np.unique([0, *edges, tree.num_entries]).astype(np.int64)
        marks = np.linspace(0, self._clusters[-1], _SEGMENTS + 1)
        self._starts = np.unique(self._clusters[np.searchsorted(self._clusters, marks)])
        self.segments = np.diff(self._starts).tolist()

    def narrow(self, named: Sequence[str]) -> None:
        """Cache these branches now, while the parsed tree is still in memory."""
        found = [columns[0] for columns in map(self.fitting, named) if len(columns) == 1]
        if found := [name for name in found if name not in self.faults]:
            self._parts(self._sources(found))

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        origin = int(self._starts[segment])
        names = self._sources(columns)
        parts = self._parts(names)
        held = [Baskets(*parts[name]) for name in names]
        for start, stop in windows(range(origin + rows.start, origin + rows.stop, rows.step)):
            with self.file.open(exact=True) as handle:
                table = pa.table([baskets.entries(handle, start, stop) for baskets in held], names)
            yield start - origin, self._nested.pick(table, columns) if self._is_ttree else table

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        """A scan holds a step's rows, and the rest of the baskets or clusters that the step ends in."""
        parts = self._parts(self._sources(columns)).values()
        longest = max((np.diff(part.edges).max() for part in parts), default=0)
        return super().cursor_bytes(segment, columns, step + int(longest)) + _BRANCH_BYTES * len(columns)

    def _sources(self, columns: list[str]) -> list[str]:
        """A TTree stores the fields of a leaf list together. An RNTuple stores each by itself."""
        return self._nested.tops(columns) if self._is_ttree else columns

    def _parts(self, names: list[str]) -> dict[str, _Part]:
        if not self._is_ttree:
            tree = self._tree()
            return {name: _Part(tree[name], self._clusters) for name in names}
        wanted = next((known for known in self._cached_sets if known.issuperset(names)), None)
        if wanted is None:
            self._cached_sets.append(wanted := frozenset(names))
        return METADATA.get(self, wanted, partial(self._detached, list(wanted)))

    def _detached(self, names: list[str]) -> tuple[dict[str, _Part], int]:
        found = detached(self._tree(), [self._paths[name] for name in names])
        parts = {name: _Part(b, np.array(b.entry_offsets)) for name, b in zip(names, found, strict=True)}
        size = sum(_BRANCH_BYTES + _BASKET_BYTES * len(part.edges) for part in parts.values())
        return parts, size + _STUB_BYTES * len(self._paths)

    def _tree(self) -> Any:
        def parse() -> tuple[Any, int]:
            directory = require("uproot", "root").open(
                _Source(self.file), object_cache=None, array_cache=None, use_threads=False
            )
            if directory.file.fEND > self.file.size:
                raise EOFError("the file ends early")
            tree = directory[self._choose(directory)]
            baskets = (branch.num_baskets for branch in tree.values()) if hasattr(tree, "branches") else ()
            return tree, _BRANCH_BYTES * len(tree.keys()) + _BASKET_BYTES * sum(baskets)

        return _WHOLE_TREES.get(self, "tree", parse)

    def _choose(self, directory: Any) -> str:
        kinds = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
        trees = [name for name, kind in directory.classnames(cycle=False).items() if kind in kinds]
        if self._key is not None and self._key.partition(";")[0] not in trees:
            raise NoSuchMember.of(self.name, "tree", self._key, trees)
        if self._key is None and len(trees) != 1:
            advice = f"choose one of {listing(trees)} as {self.name}:TREE"
            if not trees:
                advice = "to skip such files, name the tree with a question mark: *.root:Events?"
            raise DataError(f"{self.name}: the file holds {len(trees)} trees; {advice}")
        return self._key or trees[0]

    def _check_page_lists(self, tree: Any) -> None:
        """Verify the checksums of an RNTuple's page lists, which locate its rows. uproot does not."""
        with self.file.open(exact=True) as handle:
            for link in (group.page_list_link for group in tree.footer.cluster_group_records):
                handle.seek(link.locator.offset)
                stored = np.frombuffer(read_exactly(handle, link.locator.num_bytes), np.uint8)
                data = decompressed(tree.file, stored, link.env_uncomp_size).tobytes()
                checksum = int.from_bytes(data[-8:], "little")
                if require("xxhash", "root").xxh3_64_intdigest(data[:-8]) != checksum:
                    raise ValueError("its list of pages is damaged")

    def _rntuple_schema(self, tree: Any) -> pa.Schema:
        types, faults = {}, {}
        for name in tree.keys(recursive=False):
            try:
                types[name] = branches.to_column(tree[name].array(entry_stop=0)).type
            except OSError:
                raise
            except Exception as error:
                types[name], faults[name] = pa.null(), no_column(error)
        self.faults, self.unlisted = faults, frozenset(faults)
        return pa.schema(types)
