"""ROOT's TTree and RNTuple through uproot. Branches are taken by name: no expression is ever evaluated."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from loader.errors import DataError, listing, require
from loader.files.file import File, NoSuchMember
from loader.files.lru import METADATA, LruCache, PassCache
from loader.files.reader import Reader, Scan, windows
from loader.files.records import NestedColumns, children
from loader.files.root import branches, rntuple
from loader.files.root.index import Index, Layout
from loader.files.root.numbers import Numbers
from loader.files.root.pruning import detached

T = TypeVar("T")

# A file gets about this many segments, so that one sorted by class can be mixed.
_SEGMENTS = 32
# uproot's objects for a branch and for each basket, and what is left of a branch in a detached tree.
_BRANCH_BYTES, _BASKET_BYTES, _STUB_BYTES = 12_000, 60, 400
_LAYOUT_BYTES = 300
_FIELD_BYTES = 3000  # uproot's objects for a field of an RNTuple.
_WHOLE_TREES = LruCache(2**26)
_INDEXES = PassCache(2**26)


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
    """Parsing a wide tree takes far longer than reading a few branches, so it is done once.

    The whole parsed tree is cached only briefly. What lasts is a compact index of a TTree's baskets, or an
    RNTuple's description. The layouts of the branches in use are cached separately, and so outlast the
    index when the files are many and wide. uproot's objects are kept for the branches that need them.
    """

    sequential = True
    file: File

    def __init__(self, file: File, member: str | None = None) -> None:
        super().__init__(file)
        self._key = member
        self._cached_sets: dict[str, list[frozenset[str]]] = {}
        tree = self._tree()
        self._is_ttree = hasattr(tree, "common_entry_offsets")
        if self._is_ttree:
            self._paths, stored, edges = branches.describe(self, tree)
            self._index()
        else:
            stored, edges = rntuple.describe(self, tree)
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
        layouts, parts = self._parts(names)
        numbers = Numbers(self.file, layouts, self._branch)
        others = {name: branches.ThroughUproot(*part) for name, part in parts.items()}
        for start, stop in windows(range(origin + rows.start, origin + rows.stop, rows.step)):
            found = numbers.entries(start, stop)
            found |= {name: other.entries(start, stop) for name, other in others.items()}
            table = pa.Table.from_arrays([found[name] for name in names], names)
            yield start - origin, self._nested.pick(table, columns) if names != columns else table

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        """A scan holds a step's rows, and the rest of the baskets or clusters that the step ends in.

        The longest basket of all the branches cached with these counts. That decides the lanes, and so the
        order that saved states go on with.
        """
        names = self._sources(columns)
        if self._is_ttree:
            names = list(self._cached(RootReader._layouts, names))
        layouts, parts = self._parts(names)
        edges = [layout.edges for layout in layouts.values()] + [part.edges for part in parts.values()]
        longest = max((np.diff(each).max(initial=0) for each in edges), default=0)
        return super().cursor_bytes(segment, columns, step + int(longest)) + _BRANCH_BYTES * len(columns)

    def _sources(self, columns: list[str]) -> list[str]:
        """A TTree stores the fields of a leaf list together. An RNTuple stores each by itself.

        uproot 5.7.2 misreads a field of the records in a `std::array`, unless it reads the whole records.
        """
        nested = (self.schema.field(name).type for name in columns if name in self._nested.paths)
        return self._nested.tops(columns) if self._is_ttree or any(map(_has_array, nested)) else columns

    def _parts(self, names: list[str]) -> tuple[dict[str, Layout], dict[str, _Part]]:
        """The branches that are taken straight from their baskets, and those that uproot reads."""
        if not self._is_ttree:
            tree = self._tree()
            return {}, {name: _Part(tree[name], self._clusters) for name in names}
        known = self._cached(RootReader._layouts, names)
        layouts = {name: layout for name in names if (layout := known[name])}
        needed = [name for name in names if name not in layouts or layouts[name].has_embedded]
        parts = self._cached(RootReader._detached, needed) if needed else {}
        return layouts, {name: parts[name] for name in names if name not in layouts}

    def _branch(self, name: str) -> Any:
        return self._cached(RootReader._detached, [name])[name].branch

    def _cached(self, make: Callable[["RootReader", list[str]], tuple[T, int]], names: list[str]) -> T:
        """What `make` gives for these branches, or gave for a set that includes them."""
        sets = self._cached_sets.setdefault(make.__name__, [])
        wanted = next((known for known in sets if known.issuperset(names)), None)
        if wanted is None:
            sets.append(wanted := frozenset(names))
        return METADATA.get(self, (make.__name__, wanted), partial(make, self, list(wanted)))

    def _layouts(self, names: list[str]) -> tuple[dict[str, Layout | None], int]:
        positions = {name: position for position, name in enumerate(self._paths)}
        layouts = self._index().layouts({name: positions[name] for name in names})
        return layouts, sum(_LAYOUT_BYTES + (each.baskets.nbytes if each else 0) for each in layouts.values())

    def _detached(self, names: list[str]) -> tuple[dict[str, _Part], int]:
        found = detached(self._tree(), [self._paths[name] for name in names])
        parts = {name: _Part(b, np.array(b.entry_offsets)) for name, b in zip(names, found, strict=True)}
        size = sum(_BRANCH_BYTES + _BASKET_BYTES * len(part.edges) for part in parts.values())
        return parts, size + _STUB_BYTES * len(self._paths)

    def _index(self) -> Index:
        def make() -> tuple[Index, int]:
            every = dict(self._tree().items(full_paths=True))
            index = Index([every[path] for path in self._paths.values()])
            return index, index.nbytes

        return _INDEXES.get(self, "index", make)

    def _description(self, tree: Any) -> rntuple.Description:
        def make() -> tuple[rntuple.Description, int]:
            description = rntuple.Description(tree, self.file)
            return description, description.nbytes

        return _INDEXES.get(self, "description", make)

    def _tree(self) -> Any:
        def parse() -> tuple[Any, int]:
            directory = require("uproot", "root").open(
                _Source(self.file), object_cache=None, array_cache=None, use_threads=False
            )
            if directory.file.fEND > self.file.size:
                raise EOFError("the file ends early")
            tree = directory[self._choose(directory)]
            if hasattr(tree, "branches"):
                return tree, sum(_BRANCH_BYTES + _BASKET_BYTES * each.num_baskets for each in tree.values())
            description = self._description(tree)
            description.give_to(tree)
            return tree, description.nbytes + _FIELD_BYTES * len(tree.field_records)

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


def _has_array(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedSizeListType) or any(map(_has_array, children(kind)))
