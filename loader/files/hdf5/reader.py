"""HDF5 through h5py. A column is named by its path, `jets/pt`, or by its last part where that is clear."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import DataError, listing, require
from loader.fields.block import allocate
from loader.fields.gathering import split_records
from loader.files.file import File, NoSuchMember
from loader.files.hdf5 import pandas as hdf5_pandas
from loader.files.hdf5.columns import Column, Place, is_group, located, members, other_files, plain_columns
from loader.files.hdf5.locking import without_collections
from loader.files.lru import DECODED
from loader.files.memory import no_column
from loader.files.naming import aliases_of, name_columns
from loader.files.reader import Reader, Scan, windows
from loader.files.remote import EXIT

_REMOTE_LINK = "is kept in other files, which cannot be followed from a URL; download them all"


class _Dataset(NamedTuple):
    """A dataset as it was when the file was opened.

    `band` is the number of rows in a compressed chunk, or 0. It is `raw` if numpy can take its bytes.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    band: int
    raw: bool

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def read(self, identifier: Any, start: int, stop: int) -> np.ndarray:
        """For a slice, h5py translates the type anew, which takes longer than reading a thousand records."""
        h5py = require("h5py", "hdf5")
        shape = (min(stop, self.shape[0]) - start, *self.shape[1:])
        if not self.raw:
            out = h5py.Dataset(identifier)[start:stop]
            if out.shape[: len(shape)] != shape:
                raise ValueError("a dataset no longer has the shape that it had")
            return out
        stored = identifier.get_type()
        if stored.get_size() != self.dtype.itemsize:  # HDF5 would write past the end of the array.
            raise ValueError("a dataset no longer has the type that it had")
        out = allocate(shape, self.dtype)
        space = identifier.get_space()
        space.select_hyperslab((start, *[0] * (out.ndim - 1)), shape)
        identifier.read(h5py.h5s.create_simple(shape), space, out, stored)
        return out


class Hdf5Reader(Reader):
    """The default columns are those of the key that was chosen, or of the only group or frame.

    A file is opened by its name only if it has links to others, for HDF5 then locks it.
    """

    file: File

    def __init__(self, file: File, member: str | None = None) -> None:
        super().__init__(file)
        self._others: dict[str, File] = {}
        self._by_name = False
        with self._guarded(), self._open() as root:
            links = _external_links(root)
            nodes = dict(members(root, links))
            self._by_name = bool(links) or any(map(other_files, nodes.values()))
            if not (self._by_name and file.local):
                self._survey(root, nodes, member)
                return
        with self._open() as root:
            self._survey(root, dict(members(root)), member)

    def narrow(self, named: Sequence[str]) -> None:
        """If the file has several tables, the first named column decides which gives the default columns."""
        if len(self._choices) > 1:
            chosen = self.first_of(named)
            if chosen is None:
                for name in named:
                    if len(self.fitting(name)) > 1:
                        self.resolve(name)
                raise DataError(
                    f"{self.name}: the file holds {len(self._choices)} tables; choose one of "
                    f"{listing(self._choices)} as {self.name}:KEY, or name columns by their paths"
                )
            self.incidental = frozenset(
                n for n, group in self._groups.items() if group != self._groups[chosen]
            )
        super().narrow(named)

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        with ExitStack() as stack:
            root = cache(lambda: stack.enter_context(self._open()))  # Rows that are kept need no file.
            dataset = cache(lambda path: require("h5py", "hdf5").h5d.open(root().id, path.encode()))

            def read(path: str, start: int, stop: int) -> np.ndarray:
                with self._guarded():
                    return self._datasets[path].read(dataset(path), start, stop)

            paths = {self._places[name].dataset for name in columns}
            for start, stop in windows(rows):
                found = {path: self._rows(partial(read, path), path, start, stop) for path in paths}
                for other in self._others.values():
                    other.check()
                yield start, self._table(found, columns)

    def row_bytes(self, columns: list[str]) -> int:
        return sum(
            self._datasets[path].row_bytes for path in {self._places[name].dataset for name in columns}
        )

    def time_index(self) -> tuple[pa.Array | None, bool]:
        """`pandas.time_index` of the chosen key. It gives no index unless that is a data frame."""
        with self.reading(), self._guarded(), self._open() as root:
            frames = [root[key] for key in self._choices if "pandas_type" in root[key].attrs]
            return hdf5_pandas.time_index(frames[0]) if frames else (None, False)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        """The program's exit waits until it is closed, since HDF5 would then crash on a Python stream."""
        require("hdf5plugin", "hdf5")  # Importing it registers Blosc and the other filters.
        h5py = require("h5py", "hdf5")
        with EXIT.reading("h5py"):
            if self._by_name and self.file.local:
                with h5py.File(self.file.path, "r") as root:
                    yield root
            else:  # Without a chunk cache, HDF5 reads no more of an uncompressed chunk than is asked for.
                with self.file.open(exact=True) as stream, h5py.File(stream, "r", rdcc_nbytes=0) as root:
                    yield root

    def _guarded(self) -> AbstractContextManager[None]:
        """Every call of h5py that may read from the file is wrapped in this."""
        return nullcontext() if self.file.local else without_collections()

    def _rows(self, read: Callable[[int, int], np.ndarray], path: str, start: int, stop: int) -> np.ndarray:
        """Compressed chunks that are wanted only in part are cached, for the reads of their other rows."""
        shape, _, band, _ = self._datasets[path]
        if not band:
            return read(start, stop)

        def decoded(first: int) -> tuple[np.ndarray, int]:
            values = read(first, first + band)
            return values, values.nbytes + _object_bytes(values)

        parts = []
        while start < stop:
            first = start - start % band
            end = stop if stop == shape[0] else stop - stop % band
            if first == start < end:
                parts.append(read(start, end))
            else:
                parts.append(
                    DECODED.get(self, (path, first), partial(decoded, first))[start - first : stop - first]
                )
            start += len(parts[-1])
        return parts[0] if len(parts) == 1 else _joined(parts)

    def _table(self, datasets: dict[str, Any], names: list[str]) -> pa.Table:
        places = [self._places[name] for name in names]
        blocks: dict[tuple[str, str | None], np.ndarray] = {}
        for path, records in datasets.items():
            if self._datasets[path].raw and records.ndim > 1 and records.dtype.names:
                fields = [place.field for place in places if place.dataset == path]
                datasets[path] = split_records(records, fields)
        return pa.table([_column(datasets, blocks, place) for place in places], names)

    def _survey(self, root: Any, nodes: dict[str, Any], member: str | None) -> None:
        own: set[str] = set()  # Each group and dataset once, however many links lead to it.
        root.visit(own.add)
        columns, usual = self._columns(nodes, own, None if member is None else member.strip("/"))
        pairs = [(column.path, column.short) for column in usual]
        if len(self._choices) == 1:
            named = {name: usual[index] for name, index in name_columns(self, pairs).items()}
        else:
            named = {column.path: column for column in usual}
            self.aliases = aliases_of(dict(zip(named, pairs, strict=True)))
        paths = {column.path for column in usual}
        others = {c.path: c for c in columns if c.path not in paths and c.path not in named}
        self.incidental = frozenset(others)
        self._declare(root, named | others)

    def _columns(
        self, nodes: dict[str, Any], own: set[str], member: str | None
    ) -> tuple[list[Column], list[Column]]:
        """All columns, and those that may be features by default."""
        groups = (path for path, node in nodes.items() if path in own and is_group(node))
        frames = [path for path in groups if "pandas_type" in nodes[path].attrs and "/meta/" not in path]
        if member is not None and member not in nodes:
            raise NoSuchMember.of(self.name, "key", member, nodes)
        self._choices = frames if member is None else [member]
        if len(self._choices) == 1 and self._choices[0] in frames:
            found = hdf5_pandas.columns(self._choices[0], nodes[self._choices[0]], self.name)
            return found, found
        if frames and member is None:
            raise DataError(
                f"{self.name}: the file holds {len(frames)} tables; "
                f"choose one of {listing(frames)} as {self.name}:KEY"
            )
        columns = [column for path, node in nodes.items() for column in plain_columns(path, node)]
        if member is None:
            places = [(c.group, c.place.dataset) for c in columns if isinstance(c.place, Place)]
            holders = {group for group, dataset in places if dataset in own} or {group for group, _ in places}
            self._choices = sorted(f"/{group}" for group in holders)
            return columns, [column for column in columns if column.group in holders or not holders]
        if is_group(nodes[member]):
            return columns, [column for column in columns if column.group == member]
        return columns, plain_columns(member, nodes[member])

    def _declare(self, root: Any, columns: dict[str, Column]) -> None:
        self._groups = {name: column.group for name, column in columns.items()}
        self._places: dict[str, Place] = {}
        self._datasets: dict[str, _Dataset] = {}
        types, faults, missing = {}, {}, {}
        for name, (_, _, _, place) in columns.items():
            if isinstance(place, str):
                faults[name] = place if self.file.local or not self._by_name else _REMOTE_LINK
                continue
            if place.dataset not in missing:
                node = root[place.dataset]
                band = node.chunks[0] if node.chunks and node.id.get_create_plist().get_nfilters() else 0
                shape = (0,) if hdf5_pandas.is_placeholder(node) else node.shape
                self._datasets[place.dataset] = _Dataset(shape, node.dtype, band, _is_raw(node))
                missing[place.dataset] = self._missing_source(node)
            shape, dtype, _, _ = self._datasets[place.dataset]
            try:
                types[name] = _column({place.dataset: np.empty((0, *shape[1:]), dtype)}, {}, place).type
            except (pa.ArrowException, TypeError, ValueError) as error:
                faults[name] = no_column(error)
            if missing[place.dataset]:
                faults[name] = missing[place.dataset]
            if name not in faults:
                self._places[name] = place
        lengths = {name: self._datasets[place.dataset].shape[0] for name, place in self._places.items()}
        self.settle(types, faults, lengths)

    def _missing_source(self, node: Any) -> str:
        """Why a dataset in other files cannot be read, or "". HDF5 would give zeros for what is missing."""
        sources = other_files(node) if self._by_name else []
        if sources and not self.file.local:
            return _REMOTE_LINK
        if self._by_name and self.file.local:
            self._others.setdefault(node.file.filename, File(node.file.filename))
        for name, path in sources:
            found = located(name, node.file.filename) if path else name
            if "%b" in name:  # A pattern, for as many files as there are.
                continue
            if found is None or not os.path.isfile(found):
                return f"is kept in {name}, which is not there"
            self._others.setdefault(found, File(found))
            if path:
                with require("h5py", "hdf5").File(found, "r") as source:
                    if source.get(path) is None:
                        return f"is kept in {name}, which has no {path!r}"
                    if cause := self._missing_source(source[path]) if found != node.file.filename else "":
                        return cause
        return ""


def _is_raw(node: Any) -> bool:
    """Whether it is stored just as numpy lays it out, and holds records of plain numbers, or bit fields.

    PyTables' Booleans are fields of one bit, which h5py cannot convert.
    """
    dtype, stored = node.dtype, node.id.get_type()
    if stored.detect_class(require("h5py", "hdf5").h5t.BITFIELD):
        return not (dtype.hasobject or dtype.shape) and node.size > 0 and stored.get_size() == dtype.itemsize
    if not dtype.names or not node.size or any(dtype[name].kind not in "biuf" for name in dtype.names):
        return False
    return bool(stored == require("h5py", "hdf5").h5t.py_create(dtype, logical=True))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate, and keep the dtype's metadata, where h5py says what text and lists hold."""
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    out = np.empty(shape, parts[0].dtype)
    if out.dtype.names and not out.dtype.hasobject:  # numpy would copy records member by member.
        np.concatenate([part.view(f"V{out.itemsize}") for part in parts], out=out.view(f"V{out.itemsize}"))
        return out
    return np.concatenate(parts, out=out)


def _object_bytes(values: np.ndarray) -> int:
    """The memory of text and lists, to which an array only points."""
    if not values.dtype.hasobject:
        return 0
    if values.dtype.names:
        return sum(_object_bytes(values[name]) for name in values.dtype.names)
    return sum(max(sys.getsizeof(item), getattr(item, "nbytes", 0)) for item in values.flat)


def _external_links(root: Any) -> list[str]:
    """The links' paths. None is followed, since in a stream each would lead back into the same file."""
    h5py, found = require("h5py", "hdf5"), []

    def note(path: bytes, info: Any) -> None:
        if info.type == h5py.h5l.TYPE_EXTERNAL:
            found.append(path.decode())

    root.id.links.visit(note, info=True)
    return found


def _column(datasets: dict[str, np.ndarray], blocks: dict[Any, np.ndarray], place: Place) -> pa.Array:
    values = datasets[place.dataset][place.field] if place.field else datasets[place.dataset]
    if place.position is not None:
        if place[:2] not in blocks:
            blocks[place[:2]] = np.ascontiguousarray(values.T)
        values = blocks[place[:2]][place.position]
    return place.decode(values)
