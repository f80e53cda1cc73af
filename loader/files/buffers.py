"""Rows of an uncompressed Arrow file, read straight from where its buffers lie.

pyarrow can only do that through a memory map, and a mapped file that is cut short, as `cp` does before it
writes, kills the process.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from loader.files.records import children, storage

_OFFSETS = {
    pa.string().id: np.int32,
    pa.binary().id: np.int32,
    pa.list_(pa.null()).id: np.int32,
    pa.large_string().id: np.int64,
    pa.large_binary().id: np.int64,
    pa.large_list(pa.null()).id: np.int64,
}
_VIEWS = (pa.string_view().id, pa.binary_view().id)
_INLINE_BYTES = 12  # A value up to this length is stored inside its view.


def is_sliceable(kind: pa.DataType) -> bool:
    """Whether `read` knows the type. Views and dictionaries are known only outside lists and records."""
    kind = kind.value_type if isinstance(kind, pa.DictionaryType) else kind
    return kind.id in _VIEWS or _is_plain(kind)


def _is_plain(kind: pa.DataType) -> bool:
    kind = storage(kind)
    if kind.id in _OFFSETS or isinstance(kind, pa.StructType | pa.FixedSizeListType):
        return all(map(_is_plain, children(kind)))
    return bool(pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType) or kind == pa.null())


def places(array: pa.Array, base: int) -> list[int]:
    """The position and size of each buffer of an array, in a file mapped at `base`. No data is read."""
    spans = ((b.address - base, b.size) if b is not None and b.size else (0, 0) for b in array.buffers())
    return [number for span in spans for number in span]


def read(
    source: pa.NativeFile, kind: pa.DataType, spans: Iterator[list[int]], start: int, stop: int
) -> pa.Array:
    """Rows `start` to `stop` of the array whose buffers are the next of `spans`. It is not yet validated."""
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, read(source, kind.storage_type, spans, start, stop))
    validity = next(spans)
    if kind == pa.null():
        return pa.nulls(stop - start)
    first = start - start % 8 if validity[1] or kind == pa.bool_() else start  # Bits are read in whole bytes.
    buffers = [_bytes(source, validity, first // 8, (stop + 7) // 8) if validity[1] else None]
    inner = None
    if kind.id in _OFFSETS:
        width = np.dtype(_OFFSETS[kind.id]).itemsize
        span = next(spans)
        # An array without rows need not store any offset.
        found = _bytes(source, span, first * width, (stop + 1) * width) if stop > first else bytes(width)
        offsets = np.frombuffer(found, _OFFSETS[kind.id])
        buffers.append(pa.py_buffer(offsets - offsets[0]))
        if kind.num_fields:
            inner = [read(source, kind.value_type, spans, int(offsets[0]), int(offsets[-1]))]
        else:
            buffers.append(_bytes(source, next(spans), int(offsets[0]), int(offsets[-1])))
    elif isinstance(kind, pa.FixedSizeListType):
        inner = [read(source, kind.value_type, spans, first * kind.list_size, stop * kind.list_size)]
    elif isinstance(kind, pa.StructType):
        inner = [read(source, field.type, spans, first, stop) for field in kind]
    elif kind.id in _VIEWS:
        buffers += _views(source, spans, first, stop)
    else:
        bits = kind.bit_width
        buffers.append(_bytes(source, next(spans), first * bits // 8, (stop * bits + 7) // 8))
    return pa.Array.from_buffers(kind, stop - start, buffers, offset=start - first, children=inner)


def _views(source: pa.NativeFile, spans: Iterator[list[int]], start: int, stop: int) -> list[pa.Buffer]:
    """A view is a length, a prefix, a buffer's number and a position in it."""
    views = np.frombuffer(_bytes(source, next(spans), 16 * start, 16 * stop), np.int32).reshape(-1, 4).copy()
    buffers = [pa.py_buffer(views)]
    for number, span in enumerate(spans):
        here = (views[:, 0] > _INLINE_BYTES) & (views[:, 2] == number)
        begins, ends = views[here, 3], views[here, 3].astype(np.int64) + views[here, 0]
        low, high = (int(begins.min()), int(ends.max())) if here.any() else (0, 0)
        views[here, 3] -= low
        buffers.append(_bytes(source, span, low, high))
    return buffers


def _bytes(source: pa.NativeFile, span: list[int], start: int, stop: int) -> pa.Buffer:
    if start == stop:
        return pa.py_buffer(b"")
    if not 0 <= start < stop <= span[1]:
        raise ValueError("a column points outside its buffers")
    source.seek(span[0] + start)
    found = source.read_buffer(stop - start)
    if found.size != stop - start:
        raise EOFError("the file ends early")
    return found
