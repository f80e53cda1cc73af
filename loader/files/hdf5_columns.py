"""Which columns an HDF5 file has: in pandas' table and fixed formats, or as plain datasets."""

import os
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from loader.errors import require
from loader.files import pickles

_ENCODED = "holds text, dates or categories in pandas' own encoding; save the frame as Parquet"


class Place(NamedTuple):
    """A column: its dataset, its field if that is compound, and its position in a block of columns.

    `categories` are the texts that its numbers stand for.
    """

    dataset: str
    field: str | None = None
    position: int | None = None
    categories: tuple[str, ...] | None = None


class Column(NamedTuple):
    """`short` is its name within `group`, and `place` the cause if it cannot be read."""

    group: str
    path: str
    short: str
    place: Place | str


def members(
    group: Any, shunned: Collection[str] = (), prefix: str = "", above: tuple[Any, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """The path and node of all that is below a group. A link that is shunned or broken gives `None`."""
    for name in group:
        if not name.startswith("_i_"):  # PyTables' indexes.
            node = None if prefix + name in shunned else group.get(name)
            yield prefix + name, node
            if is_group(node) and node not in (group, *above):
                yield from members(node, shunned, f"{prefix}{name}/", (group, *above))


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
    """The file that HDF5 takes for a virtual dataset's source."""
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
        fields = dataset.dtype.names
    except TypeError as error:
        return [Column(group, path, name, f"cannot be read: {error}")]
    if not fields:
        return [Column(group, path, name, Place(path))]
    return [Column(group, f"{path}/{field}", field, Place(path, field)) for field in fields]


def pandas_columns(path: str, group: Any, origin: str) -> list[Column]:
    places = _pandas_table(path, group, origin) if "table" in group else _pandas_fixed(path, group)
    return [Column(path, name, name, place) for name, place in places.items()]


def _pandas_table(path: str, group: Any, origin: str) -> dict[str, Place | str]:
    def unpickled(node: Any, attribute: str) -> Any:
        return pickles.load_bytes(bytes(node.attrs[attribute]), origin)

    table = group["table"]
    places: dict[str, Place | str] = {}
    for field in table.dtype.names[1:]:
        encoded, categories = _is_time(table, f"{field}_dtype"), None
        if _text(table.attrs.get(f"{field}_meta")) == "category":
            listed = group.get(f"meta/{field}/meta/table")
            encoded = listed is None or listed.dtype["values"].kind != "S"
            categories = None if encoded else tuple(map(_text, listed["values"]))
        for position, name in enumerate(unpickled(table, f"{field}_kind")):
            place = Place(f"{path}/table", field, position if table.dtype[field].shape else None, categories)
            places[str(name)] = _ENCODED if encoded else place
    return {str(name): places[str(name)] for name in unpickled(group, "non_index_axes")[0][1]}


def _pandas_fixed(path: str, group: Any) -> dict[str, Place | str]:
    places: dict[str, Place | str] = {}
    for block in range(int(group.attrs["nblocks"])):
        values = group[f"block{block}_values"]
        encoded = values.dtype == object or _is_time(values, "value_type")
        for position, name in enumerate(group[f"block{block}_items"][:]):
            places[_text(name)] = (
                _ENCODED if encoded else Place(f"{path}/block{block}_values", None, position)
            )
    return {_text(name): places[_text(name)] for name in group["axis0"][:]}


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _is_time(node: Any, attribute: str) -> bool:
    return _text(node.attrs.get(attribute)).startswith(("datetime", "timedelta"))
