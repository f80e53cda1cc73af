"""The columns of a data frame in pandas' table and fixed formats, and how their values are encoded."""

import codecs
import datetime
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.files import pickles
from loader.files.hdf5.columns import Column, Place
from loader.files.memory import no_column, to_arrow

Decode = Callable[[np.ndarray], pa.Array]
# The names of a frame's columns in their order, and where each lies or why it cannot be read.
_Layout = tuple[list[str], dict[str, Place | str]]

_ADVICE = "save the frame as Parquet"
_TIME = re.compile(r"(datetime|timedelta)64(?:\[(\w+))?")
_UTC = ("pytz._UTC", "dateutil.tz.tz.tzutc")


def columns(path: str, frame: Any, origin: str) -> list[Column]:
    names, places = _table(path, frame, origin) if "table" in frame else _fixed(path, frame, origin)
    repeated = "is the name of several columns; rename them before saving the frame"
    counts = Counter(names)
    return [Column(path, name, name, places[name] if counts[name] == 1 else repeated) for name in counts]


def time_index(frame: Any) -> tuple[pa.Array | None, bool]:
    """A frame's index, as nulls if of an odd type, and whether its zone is a pickle, so left in UTC."""
    fixed = "axis1" in frame
    dataset = frame.get("axis1" if fixed else "table")
    if dataset is None:
        return None, False
    kind = _text(dataset.attrs.get("kind" if fixed else "index_kind"))
    time = _TIME.match(kind)
    if time is None or time[1] != "datetime":
        plain = kind in ("integer", "float", "string") and _text(dataset.attrs.get("index_class")) != "period"
        return to_arrow(dataset[:] if fixed else dataset["index"]) if plain else pa.nulls(len(dataset)), False
    pickled = b"\n" in bytes(dataset.attrs.get("tz", b"")) or b"tz\n" in bytes(frame.attrs.get("info", b""))
    decode = _time_decoder(time, None if pickled else _attribute(dataset, "tz") or None)
    assert not isinstance(decode, str)  # Only a pickled zone is refused.
    return decode(dataset[:] if fixed else dataset["index"]), pickled


def is_placeholder(dataset: Any) -> bool:
    """In place of a block with no rows, pandas writes one number of no meaning."""
    return dataset.size == 1 and "shape" in dataset.attrs and "value_type" in dataset.attrs


def _table(path: str, frame: Any, origin: str) -> _Layout:
    def unpickled(node: Any, attribute: str) -> Any:
        return pickles.load_bytes(bytes(node.attrs[attribute]), origin)

    table = frame["table"]
    places: dict[str, Place | str] = {}
    for field in table.dtype.names[1:]:
        try:
            decode = _field_decoder(frame, field)
        except OSError:
            raise
        except Exception as error:  # An odd pickle can raise anything, and matters only to its columns.
            decode = no_column(error)
        for position, name in enumerate(unpickled(table, f"{field}_kind")):
            within = position if table.dtype[field].shape else None
            places[str(name)] = _place(f"{path}/table", field, within, decode)
    return [str(name) for name in unpickled(frame, "non_index_axes")[0][1]], places


def _fixed(path: str, frame: Any, origin: str) -> _Layout:
    def names(dataset: str) -> list[str]:
        stored = frame[dataset][:]
        if stored.dtype == object:  # Names of mixed types are one pickle.
            stored = pickles.load_bytes(stored[0].tobytes(), f"{origin}, whose column names are pickled")
        return [_text(name, _encoding(frame)) for name in stored]

    if "axis0" not in frame:
        raise ValueError(f"{path!r} is no data frame with one level of column names")
    places: dict[str, Place | str] = {}
    for block in range(int(frame.attrs["nblocks"])):
        dataset = f"block{block}_values"
        values = frame[dataset]
        empty = is_placeholder(values)
        decode: Decode | str = to_arrow
        if values.dtype == object:
            decode = f'holds text or objects that pandas has pickled; {_ADVICE}, or with format="table"'
        elif not empty and (time := _TIME.match(_text(values.attrs.get("value_type")))):
            decode = _time_decoder(time, _attribute(values, "tz"))
        for position, name in enumerate(names(f"block{block}_items")):
            within = None if empty or values.ndim == 1 else position
            places[name] = _place(f"{path}/{dataset}", None, within, decode)
    return names("axis0"), places


def _place(dataset: str, field: str | None, position: int | None, decode: Decode | str) -> Place | str:
    return decode if isinstance(decode, str) else Place(dataset, field, position, decode)


def _field_decoder(frame: Any, field: str) -> Decode | str:
    """How to read a field in the table format, or the cause why it cannot be read."""
    table = frame["table"]
    if _text(table.attrs.get(f"{field}_meta")) == "category":
        listed = frame.get(f"meta/{field}/meta")
        if listed is None:
            return f"has no categories; {_ADVICE}"
        decode = _field_decoder(listed, "values")
        return decode if isinstance(decode, str) else partial(_categories, decode(listed["table"]["values"]))
    if time := _TIME.match(_text(table.attrs.get(f"{field}_dtype"))):
        return _time_decoder(time, (_attribute(frame, "info") or {}).get(field, {}).get("tz"))
    if table.dtype[field].base.kind != "S":
        return to_arrow
    if _is_set(frame, "data_col_nan_rep"):  # Each column has its own marker for missing text, if any.
        return partial(_texts, _encoding(frame), _attribute(table, f"{field}_nan_rep"))
    missing = _attribute(frame, "nan_rep")
    return partial(_texts, _encoding(frame), "nan" if missing is None else missing)


def _time_decoder(time: re.Match[str], zone: Any) -> Decode | str:
    unit = time[2] or "ns"
    if time[1] == "timedelta":
        return partial(_times, pa.duration(unit))
    match zone:
        case None:
            name = None
        case str():  # dateutil's zones are given by their file.
            name = zone.removeprefix("dateutil/").rpartition("zoneinfo/")[2]
        case pickles.Call(function) if function in _UTC:
            name = "UTC"
        case pickles.Call("datetime.timezone", (pickles.Call("datetime.timedelta", span), *_)):
            name = pa.lib.tzinfo_to_string(datetime.timezone(datetime.timedelta(*span)))
        case _:
            return f"has a time zone that pandas has pickled; {_ADVICE}"
    return partial(_times, pa.timestamp(unit, name))


def _categories(listed: pa.Array, codes: np.ndarray) -> pa.Array:
    return listed.take(pa.array(codes, mask=codes < 0))


def _times(kind: pa.DataType, ticks: np.ndarray) -> pa.Array:
    return pa.array(ticks.astype(np.int64), mask=ticks == np.iinfo(np.int64).min).cast(kind)


def _encoding(frame: Any) -> str:
    return codecs.lookup(_attribute(frame, "encoding") or "utf-8").name


def _texts(encoding: str, missing: str | None, values: np.ndarray) -> pa.Array:
    texts = to_arrow(values if encoding == "utf-8" else np.char.decode(values, encoding))
    return texts if missing is None else pc.if_else(pc.equal(texts, missing), None, texts)


def _attribute(node: Any, name: str) -> Any:
    """PyTables stores text as it is. Anything else is a pickle, which ends in a full stop."""
    value = node.attrs.get(name)
    if not isinstance(value, bytes):
        return value if value is None or isinstance(value, str) else ""  # HDF5 has no empty text.
    pickled = value == b"N." or (value.endswith(b".") and b"\n" in value)
    return pickles.load_calls(value) if pickled else value.decode()


def _is_set(node: Any, name: str) -> bool:
    """A Boolean attribute. It is read in its stored type, since h5py cannot convert a field of one bit."""
    if name not in node.attrs:
        return False
    attribute = node.attrs.get_id(name)
    stored = np.zeros(attribute.shape or (), f"V{attribute.get_type().get_size()}")
    attribute.read(stored, attribute.get_type())
    return any(stored.tobytes())


def _text(value: Any, encoding: str = "utf-8") -> str:
    return value.decode(encoding) if isinstance(value, bytes) else str(value)
