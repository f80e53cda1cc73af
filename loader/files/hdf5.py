"""HDF5 through h5py: pandas' table and fixed formats, and plain datasets with one row an example."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import DataError, missing_name, require
from loader.files import pickles
from loader.files.file import File
from loader.files.memory import common_length, to_arrow
from loader.files.reader import Reader, Scan, windows


class _Place(NamedTuple):
    """A column: its dataset, its field if that is compound, and its position in a block of columns."""

    dataset: str
    field: str | None = None
    position: int | None = None


# Columns that pandas encodes in a way of its own (pickled objects, categories, dates) have no place.
_Columns = dict[str, _Place | None]


class Hdf5Reader(Reader):
    file: File

    def __init__(self, file: File, member: str | None = None) -> None:
        super().__init__(file)
        with self._open() as root:
            self._columns = self._survey(self._choose(root, member))
            places = {name: place for name, place in self._columns.items() if place}
            lengths = {path: len(root[path]) for path in {place.dataset for place in places.values()}}
            self.segments = [common_length(self.name, dict(sorted(lengths.items())))]
            sample = self._read(root, list(places), 0, 0).schema
        self.schema = pa.schema([sample.field(c) if c in places else (c, pa.string()) for c in self._columns])

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        for name in columns:
            if self._columns[name] is None:
                raise ValueError(
                    f"column {name!r} is stored in pandas' own encoding; save it as plain numbers"
                )
        with self._open() as root:
            for start, stop in windows(rows):
                yield start, self._read(root, columns, start, stop)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        require("hdf5plugin", "hdf5")  # Importing it registers Blosc and the other filters.
        with self.file.open() as stream, require("h5py", "hdf5").File(stream, "r") as root:
            yield root

    def _read(self, root: Any, names: list[str], start: int, stop: int) -> pa.Table:
        h5py = require("h5py", "hdf5")
        datasets: dict[str, np.ndarray] = {}
        blocks: dict[tuple[str, str | None], np.ndarray] = {}
        columns = []
        for place in filter(None, map(self._columns.get, names)):
            if place.dataset not in datasets:
                datasets[place.dataset] = root[place.dataset][start:stop]
            values = datasets[place.dataset][place.field] if place.field else datasets[place.dataset]
            if place.position is not None:
                if place[:2] not in blocks:
                    blocks[place[:2]] = np.ascontiguousarray(values.T)
                values = blocks[place[:2]][place.position]
            if values.dtype == object:
                item = h5py.check_vlen_dtype(values.dtype)
                kind = pa.string() if item in (str, bytes) else pa.large_list(pa.from_numpy_dtype(item))
                columns.append(pa.array(values, kind))
            else:
                columns.append(to_arrow(values))
        return pa.table(columns, names)

    def _choose(self, root: Any, member: str | None) -> Any:
        """The group or dataset that the user named, or the only one that can be meant."""
        nodes: dict[str, Any] = {}
        root.visititems(nodes.__setitem__)
        if member is not None:
            if member.strip("/") not in nodes:
                raise missing_name(self.name, "key", member, (n for n in nodes if "/_i_" not in n))
            return nodes[member.strip("/")]
        choices = [n for n, node in nodes.items() if "pandas_type" in node.attrs and "/meta/" not in n]
        if not choices:
            choices = sorted({node.parent.name for node in nodes.values() if getattr(node, "shape", None)})
        if len(choices) != 1:
            advice = f"choose one of {', '.join(choices)} as {self.name}:KEY" if choices else "it has no rows"
            raise DataError(f"{self.name}: the file holds {len(choices)} tables; {advice}")
        return root[choices[0]]

    def _survey(self, node: Any) -> _Columns:
        if "pandas_type" in node.attrs:
            return self._pandas_table(node) if "table" in node else self._pandas_fixed(node)
        columns: _Columns = {}
        for dataset in [node] if hasattr(node, "shape") else node.values():
            if getattr(dataset, "shape", None):
                plain = {dataset.name.rpartition("/")[2]: _Place(dataset.name)}
                columns |= {
                    field: _Place(dataset.name, field) for field in dataset.dtype.names or ()
                } or plain
        return columns

    def _pandas_table(self, group: Any) -> _Columns:
        table = group["table"]
        columns: _Columns = {}
        for field in table.dtype.names[1:]:
            encoded = _text(table.attrs.get(f"{field}_meta")) == "category" or _is_time(
                table, f"{field}_dtype"
            )
            for position, name in enumerate(self._unpickled(table, f"{field}_kind")):
                place = _Place(table.name, field, position if table.dtype[field].shape else None)
                columns[str(name)] = None if encoded else place
        return {str(name): columns[str(name)] for name in self._unpickled(group, "non_index_axes")[0][1]}

    def _pandas_fixed(self, group: Any) -> _Columns:
        columns: _Columns = {}
        for block in range(int(group.attrs["nblocks"])):
            values = group[f"block{block}_values"]
            encoded = values.dtype == object or _is_time(values, "value_type")
            for position, name in enumerate(group[f"block{block}_items"][:]):
                columns[_text(name)] = None if encoded else _Place(values.name, None, position)
        return {_text(name): columns[_text(name)] for name in group["axis0"][:]}

    def _unpickled(self, node: Any, attribute: str) -> Any:
        return pickles.load_bytes(bytes(node.attrs[attribute]), self.name)


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _is_time(node: Any, attribute: str) -> bool:
    return _text(node.attrs.get(attribute)).startswith(("datetime", "timedelta"))
