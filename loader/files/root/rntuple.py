"""An RNTuple's description, kept compactly so that uproot need not parse it again.

uproot makes over a kilobyte of Python objects for each page of each column. Here the lists of pages stay
compressed bytes, and uproot parses that of one column in one cluster when it reads those pages.
"""

import struct
import zlib
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from loader.errors import require
from loader.files.file import File, read_exactly
from loader.files.lru import METADATA
from loader.files.memory import no_column
from loader.files.reader import Reader
from loader.files.root.baskets import decompressed
from loader.files.root.branches import to_column

_RECORD_BYTES = 800  # uproot's objects for a field, a column or a cluster.
_LIST = struct.Struct("<qI")  # A list frame starts with minus its size, and its number of items.
_SUMMARIES_AT = 16  # A page list starts with its type and length, and the header's checksum.
_HEADERS: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Description:
    """What uproot's RNTuple would otherwise parse. Files with the same header share one copy of it."""

    def __init__(self, tree: Any, file: File) -> None:
        uproot = require("uproot", "root")
        model = uproot.models.RNTuple
        summaries = model.ListFrameReader(model.RecordFrameReader(model.ClusterSummaryReader()))
        self._header = _HEADERS.setdefault(tree.header.checksum, tree.header)
        self._footer = tree.footer
        self._summaries: list[Any] = []
        self._clusters: list[_Cluster] = []
        for group in tree.footer.cluster_group_records:
            data, cursor = _page_list(group.page_list_link, file), uproot.source.cursor.Cursor(_SUMMARIES_AT)
            self._summaries += summaries.read(_chunk(data), cursor, {})
            self._clusters += map(_Cluster, _frames(data, cursor.index))
        own = [self._footer.extension_links, *([tree.header] if self._header is tree.header else [])]
        records = sum(len(part.field_records) + len(part.column_records) for part in own)
        self.nbytes = _RECORD_BYTES * (records + len(self._summaries) + 8)
        self.nbytes += sum(len(cluster.packed) for cluster in self._clusters)

    def give_to(self, tree: Any) -> None:
        """Make a freshly opened RNTuple of the same file use this description."""
        tree.__class__ = _assignable_model()
        tree.header, tree.footer = self._header, self._footer
        tree.cluster_summaries, tree.page_link_list = self._summaries, self._clusters


def describe(reader: Reader, tree: Any) -> tuple[pa.Schema, list[int]]:
    """The columns' types, and the entries at which clusters start.

    Finding the types takes seconds for a thousand fields, so files with the same fields share the result.
    """
    key = (repr(tree.footer.extension_links), tree.num_entries > 0)
    schema, reader.faults = METADATA.get(tree.header, key, partial(_types, tree))
    reader.unlisted = frozenset(reader.faults)
    return schema, [cluster.num_first_entry for cluster in tree.cluster_summaries]


def _types(tree: Any) -> tuple[tuple[pa.Schema, dict[str, str]], int]:
    types, faults = {}, {}
    for name in tree.keys(recursive=False):
        try:
            types[name] = to_column(tree[name].array(entry_stop=0)).type
        except OSError:
            raise
        except Exception as error:
            types[name], faults[name] = pa.null(), no_column(error)
    return (pa.schema(types), faults), _RECORD_BYTES * len(types)


class _Cluster:
    """To uproot, a sequence with the pages of each column."""

    def __init__(self, frame: bytes) -> None:
        self.packed = zlib.compress(frame, 1)
        self._columns: int = _LIST.unpack_from(frame)[1]

    def __len__(self) -> int:
        return self._columns

    def __getitem__(self, column: int) -> Any:
        return _pages(self.packed, range(self._columns)[column])


@lru_cache(128)  # uproot asks again for each page.
def _pages(packed: bytes, column: int) -> Any:
    uproot = require("uproot", "root")
    frame = next(islice(_frames(zlib.decompress(packed), 0), column, None))
    reader = uproot.models.RNTuple.ColumnPageListFrameReader()
    return reader.read(_chunk(frame), uproot.source.cursor.Cursor(0), {})


@cache
def _assignable_model() -> type:
    """A subclass of uproot's RNTuple in which the public properties that parse the file can be assigned."""
    model = require("uproot", "root").classes["ROOT::RNTuple"]
    names = ("header", "footer", "cluster_summaries", "page_link_list")
    return type(model.__name__, (model,), dict.fromkeys(names))


def _page_list(link: Any, file: File) -> bytes:
    """Read the list that locates a group of clusters' rows, and verify its checksum. uproot does not."""
    with file.open(exact=True) as handle:
        handle.seek(link.locator.offset)
        stored = memoryview(read_exactly(handle, link.locator.num_bytes))
    data: bytes = decompressed(stored, link.env_uncomp_size, file).to_pybytes()
    if require("xxhash", "root").xxh3_64_intdigest(data[:-8]) != int.from_bytes(data[-8:], "little"):
        raise ValueError("its list of pages is damaged")
    return data


def _frames(data: bytes, start: int) -> Iterator[bytes]:
    """The items of the list frame at `start`, which are list frames too."""
    count, start = _LIST.unpack_from(data, start)[1], start + _LIST.size
    for _ in range(count):
        stop = start - _LIST.unpack_from(data, start)[0]
        if not start < stop <= len(data):
            raise ValueError("its list of pages is damaged")
        yield data[start:stop]
        start = stop


def _chunk(data: bytes) -> Any:
    return require("uproot", "root").source.chunk.Chunk.wrap(None, np.frombuffer(data, np.uint8))
