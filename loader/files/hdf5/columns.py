"""Where the columns of an HDF5 file lie: in which datasets, and in which other files."""

import os
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import require
from loader.files.hdf5 import packing
from loader.files.memory import to_arrow


def _plain(values: np.ndarray) -> pa.Array:
    if values.dtype != object:
        return to_arrow(values)
    item = require("h5py", "hdf5").check_vlen_dtype(values.dtype)
    if item is None:
        raise TypeError("it holds references")
    return pa.array(values, pa.string() if item in (str, bytes) else pa.large_list(pa.from_numpy_dtype(item)))


class Place(NamedTuple):
    """A column: its dataset, its field if that is compound, and its position in a block of columns.

    `decode` turns what is stored there into the column.
    """

    dataset: str
    field: str | None = None
    position: int | None = None
    decode: Callable[[np.ndarray], pa.Array] = _plain


class Column(NamedTuple):
    """`short` is its name within `group`. If the column cannot be read, `place` is the reason."""

    group: str
    path: str
    short: str
    place: Place | str


def members(
    group: Any, skipped: Collection[str] = (), prefix: str = "", above: tuple[Any, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """The path and node of all that is below a group. A link that is skipped or broken gives `None`."""
    for name in group:
        if not name.startswith("_i_"):  # PyTables' indexes.
            node = None if prefix + name in skipped else group.get(name)
            yield prefix + name, node
            if is_group(node) and node not in (group, *above):
                yield from members(node, skipped, f"{prefix}{name}/", (group, *above))


def is_group(node: Any) -> bool:
    return isinstance(node, require("h5py", "hdf5").Group)


def other_files(node: Any) -> list[tuple[str, str | None]]:
    """The files that a virtual or external dataset is kept in, each with its dataset there."""
    if not getattr(node, "shape", None):
        return []
    if node.is_virtual:
        return list(
            dict.fromkeys((s.file_name, s.dset_name) for s in node.virtual_sources() if s.file_name != ".")
        )
    return [(name, None) for name, _, _ in node.external or ()]


def located(name: str, beside: str) -> str | None:
    """Find a virtual dataset's source file, in the order in which HDF5 searches for it."""
    folder = os.path.dirname(beside)
    rest = os.path.basename(name) if os.path.isabs(name) else name
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(os.pathsep)
    places = [os.path.join(prefix, rest) for prefix in (*filter(None, prefixes), folder, "")]
    return next(filter(os.path.isfile, [name, *places] if os.path.isabs(name) else places), None)


def plain_columns(path: str, dataset: Any) -> list[Column]:
    group, _, name = path.rpartition("/")
    if dataset is None:
        return [Column(group, path, name, "is a link to something that is not there")]
    if not getattr(dataset, "shape", None):
        return []
    try:
        fields, decode = dataset.dtype.names, packing.decoder(dataset)
    except TypeError as error:
        return [Column(group, path, name, f"cannot be read: {error}")]
    if not fields:
        return [Column(group, path, name, Place(path, decode=decode or _plain))]
    return [Column(group, f"{path}/{field}", field, Place(path, field)) for field in fields]
