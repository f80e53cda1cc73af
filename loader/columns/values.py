"""Arrow columns as numpy arrays, with nothing lost or made up on the way."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.errors import DataError, RowError
from loader.fields.block import Ragged, offsets_of, owner
from loader.files.memory import to_arrow
from loader.files.reader import Reader
from loader.jit import brief_kernel, kernel

HAS_NULL = "has a null (a missing value)"
KEEP_ITEMS = "make it a kept column of a Collection in collections="

EXACT_IN_FLOAT32 = 2**24
_BITS_OF_INFINITY, _ALL_BUT_THE_SIGN = 0x7F800000, 0x7FFFFFFF
_NUMPY_TYPES = {
    pa.from_numpy_dtype(code).id: np.dtype(code)
    for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}


class NullError(RowError):
    """A null where a value is needed. What the user can do about it depends on the column's role."""


def plain(kind: pa.DataType) -> pa.DataType:
    """A type without its extension or dictionary wrapping."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain(kind.storage_type)
    return plain(kind.value_type) if pa.types.is_dictionary(kind) else kind


def is_list(kind: pa.DataType) -> bool:
    return isinstance(plain(kind), pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def item_type(kind: pa.DataType) -> pa.DataType:
    """The type at the bottom of any lists."""
    return item_type(plain(kind).value_type) if is_list(kind) else plain(kind)


def is_whole(kind: pa.DataType) -> bool:
    item = item_type(kind)
    return bool(
        pa.types.is_integer(item) or pa.types.is_boolean(item) or (is_decimal(item) and item.scale <= 0)
    )


def is_numeric(kind: pa.DataType) -> bool:
    return is_whole(kind) or pa.types.is_floating(item_type(kind)) or is_decimal(item_type(kind))


def is_decimal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind))


def is_record(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(item_type(kind)))


def is_text(kind: pa.DataType) -> bool:
    return plain(kind) in (pa.string(), pa.large_string())


def bare(kind: pa.DataType) -> pa.DataType:
    """A scalar's type without its wrapping, and a list's as it is."""
    return kind if is_list(kind) else plain(kind)


def common_type(types: Iterable[pa.DataType]) -> pa.DataType | None:
    """The type that holds the values of all these, if pyarrow knows one."""
    found = list(types)
    distinct = found[:1] if all(kind == found[0] for kind in found) else found
    try:
        schemas = [pa.schema([("", bare(kind))]) for kind in distinct]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type if schemas else None
    except pa.ArrowException:
        return None


def is_primitive(kind: pa.DataType) -> bool:
    """Whether numpy holds these values without Python objects."""
    item = item_type(kind)
    return bool(
        pa.types.is_integer(item)
        or pa.types.is_floating(item)
        or pa.types.is_boolean(item)
        or (pa.types.is_temporal(item) and not pa.types.is_time(item))
    )


def fixed_shape(kind: pa.DataType) -> tuple[int, ...] | None:
    """The shape of one entry: () for a scalar, `None` where the lengths vary."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return tuple(kind.shape[axis] for axis in kind.permutation or range(len(kind.shape)))
    if not is_list(kind):
        return ()
    outer = plain(kind)
    inner = fixed_shape(outer.value_type)
    return (outer.list_size, *inner) if pa.types.is_fixed_size_list(outer) and inner is not None else None


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """A name for each number in a column of this shape: "pt", or "pt[0]", "pt[1]" and so on."""
    return [name + "".join(f"[{i}]" for i in index) for index in np.ndindex(shape)]


def numeric_field(reader: Reader, name: str, role: str, advice: str = "") -> pa.Field:
    """A column that must hold numbers, or lists of them."""
    field = reader.field(name)
    if not is_numeric(field.type) and item_type(field.type) != pa.null() and any(reader.segments):
        held = "text" if is_text(item_type(field.type)) else item_type(field.type)
        example = f" ({cell})" if (cell := reader.first_text(field.name)) else ""
        raise DataError(
            f"{reader.name}: column {field.name!r} holds {held}{example}, but {role} must be numbers{advice}"
        )
    return field


def unwrapped(column: Any) -> pa.Array:
    """A column as one array, without its extension or dictionary wrapping."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        return unwrapped(column.storage)
    return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


def numbers(column: Any, name: str, nulls_as_nan: bool = False, in_lists: bool = False) -> np.ndarray:
    """A column of scalars, or of lists of fixed size, as a (rows, ...) array. It may be read-only.

    `in_lists` says that these are the items of a list column, for the advice in `too_large`.
    """
    kind, column = column.type, unwrapped(column)
    if column.type.id in _NUMPY_TYPES and not column.null_count:
        return _view(column)
    if shape := fixed_shape(kind):
        try:
            items = numbers(fixed_size_items(column), name, nulls_as_nan, in_lists)
        except RowError as error:
            error.row //= column.type.list_size
            raise
        if isinstance(kind, pa.FixedShapeTensorType) and kind.permutation:
            return items.reshape(len(column), *kind.shape).transpose(0, *np.add(kind.permutation, 1))
        return items.reshape(len(column), *shape)
    if is_decimal(column.type) or column.type == pa.null():
        column = _from_decimal(column, name)
    if not nulls_as_nan:
        require_no_nulls(column, name)
    if column.null_count and is_whole(column.type):  # NaN needs floats, which must not round other values.
        if pa.types.is_integer(column.type):
            refuse(inexact(column.fill_null(0).to_numpy()), too_large(name, in_lists))
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def fixed_size_items(lists: pa.FixedSizeListArray) -> pa.Array:
    """The items end to end. A missing list has as many as the others, and they are all null."""
    size = lists.type.list_size
    items = lists.values.slice(lists.offset * size, len(lists) * size)
    if not lists.null_count:
        return items
    missing = lists.is_null().to_numpy(zero_copy_only=False).repeat(size)
    return items.take(to_arrow(np.arange(len(items)), missing))


def _from_decimal(column: pa.Array, name: str) -> pa.Array:
    if not is_whole(column.type):
        return column.cast(pa.float64())
    try:
        return column.cast(pa.int64())
    except pa.ArrowInvalid:
        row = next(i for i, value in enumerate(column.to_pylist()) if value and not -(2**63) <= value < 2**63)
        raise RowError(row, f"column {name!r} is too large for int64") from None


def _view(column: pa.Array) -> np.ndarray:
    """`to_numpy` would import pandas, if it is installed, and give up the GIL for nothing."""
    dtype = _NUMPY_TYPES[column.type.id]
    return np.frombuffer(column.buffers()[1] or b"", dtype, len(column), column.offset * dtype.itemsize)


def ragged(column: Any, name: str, nulls_as_nan: bool = False) -> Ragged:
    """A list column of numbers. Items that are lists of one length become a second axis."""
    column = unwrapped(column)
    require_no_nulls(column, name)
    items: pa.Array
    items, offsets = flattened(column)
    try:
        if fixed_shape(items.type) is not None:
            return Ragged(numbers(items, name, nulls_as_nan), offsets)
        inner = ragged(items, name, nulls_as_nan)
        widths = np.diff(inner.offsets)
        refuse(widths != widths[:1], f"the inner lists of {name!r} differ in length")
        return Ragged(inner.values.reshape(len(widths), widths[0] if len(widths) else 0), offsets)
    except RowError as error:
        error.row = owner(offsets, error.row)
        raise


def flattened(column: Any) -> Ragged:
    """A list column as its Arrow items and their offsets. A missing list is an empty one."""
    lists = unwrapped(column)
    if lists.null_count or not len(lists):
        items = lists if lists.type == pa.null() else lists.flatten()
        offsets = offsets_of(lengths_of(lists))
        return Ragged(items[: offsets[-1]], offsets)
    if isinstance(lists, pa.FixedSizeListArray):
        return Ragged(fixed_size_items(lists), _even_offsets(len(lists), lists.type.list_size))
    stored, offsets = _view(lists.offsets), np.empty(len(lists) + 1, np.int64)
    _from_zero(stored, offsets)
    return Ragged(lists.values.slice(stored[0], offsets[-1]), offsets)


def lengths_of(lists: pa.Array) -> np.ndarray:
    """The length of each list: 0 if it is missing, and for a column that holds no lists."""
    if not is_list(lists.type):
        return np.zeros(len(lists), np.int64)
    lengths = pc.list_value_length(unwrapped(lists))
    return _view(lengths.fill_null(0) if lengths.null_count else lengths)


@lru_cache(4)
def _even_offsets(count: int, size: int) -> np.ndarray:
    """Columns of one shape share this array, so their lengths need no comparing. It must not be changed."""
    return np.arange(count + 1) * size


@brief_kernel
def _from_zero(stored: np.ndarray, offsets: np.ndarray) -> None:
    for i in range(len(stored)):
        offsets[i] = stored[i] - stored[0]


def refuse(faulty: np.ndarray, cause: str, offsets: np.ndarray | None = None) -> None:
    """Raise for the first row of `faulty` that has a true entry. With `offsets`, rows are list items."""
    if faulty.any():
        first = int(faulty.argmax()) // math.prod(faulty.shape[1:])
        raise RowError(first if offsets is None else owner(offsets, first), cause)


def all_finite(values: np.ndarray) -> bool:
    if values.dtype == np.float32 and values.flags.c_contiguous:
        return math.isfinite(largest_magnitude(values))
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())


def largest_magnitude(values: np.ndarray, skip_nan: bool = False) -> float:
    """The largest absolute value in a float32 array. It is NaN if any value is, unless `skip_nan`."""
    bits = values.reshape(-1).view(np.int32)
    bits.flags.writeable = False  # The kernel would be compiled again for writable arrays.
    largest = _largest_bits(bits, _BITS_OF_INFINITY if skip_nan else _ALL_BUT_THE_SIGN)
    return float(np.int32(largest).view(np.float32))


@kernel
def _largest_bits(bits: np.ndarray, ceiling: int) -> np.int32:
    """Without their sign, floats have the order of their bits, with NaN above infinity."""
    largest, limit = np.int32(0), np.int32(ceiling)
    for i in range(len(bits)):
        magnitude = np.int32(bits[i] & _ALL_BUT_THE_SIGN)
        largest = max(largest, magnitude if magnitude <= limit else np.int32(0))
    return largest


def require_finite(values: np.ndarray, what: str, offsets: np.ndarray | None = None) -> None:
    if not all_finite(values):
        refuse(np.isnan(values), f"{what} is NaN", offsets)
        refuse(np.isinf(values), f"{what} is infinite, or too large for float32", offsets)


def inexact(values: np.ndarray, kind: Any = np.float32) -> np.ndarray:
    """Which integers a float type cannot hold. The result may be empty if there is none."""
    if values.dtype.kind not in "iu" or not values.size:
        return np.zeros(0, bool)
    if int(values.min()) >= -EXACT_IN_FLOAT32 and int(values.max()) <= EXACT_IN_FLOAT32:
        return np.zeros(0, bool)
    rounded = values.astype(kind)
    with np.errstate(invalid="ignore"):
        return (rounded >= float(np.iinfo(values.dtype).max + 1)) | (rounded.astype(values.dtype) != values)


def too_large(name: str, in_lists: bool = False) -> str:
    cure = KEEP_ITEMS if in_lists else "pass it in keep="
    return f"column {name!r} has an integer that float32 cannot hold exactly; {cure} instead"


def as_float32(values: np.ndarray) -> np.ndarray:
    """What is too large becomes infinite, for `require_finite` to name."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32, order="C", copy=False)


def as_int64(values: np.ndarray, what: str, offsets: np.ndarray | None = None) -> np.ndarray:
    if values.dtype == np.uint64:
        refuse(values >= 2**63, f"{what} is too large for int64", offsets)
    return values.astype(np.int64, order="C", copy=False)


def as_kept(column: pa.ChunkedArray, name: str, kind: pa.DataType) -> np.ndarray:
    """A kept column in `kind`, the type that it has in all files together."""
    if pa.types.is_temporal(kind):
        column = unwrapped(column).cast(kind)
    if not is_numeric(kind) or is_decimal(item_type(kind)):
        return unwrapped(column).to_numpy(zero_copy_only=False)
    found = numbers(column, name, nulls_as_nan=not is_whole(kind))
    wanted = _NUMPY_TYPES.get(item_type(kind).id, np.dtype(bool))
    if found.dtype != wanted:
        lost = inexact(found, wanted) if wanted.kind == "f" else found.astype(wanted) != found
        refuse(lost, f"column {name!r} does not fit {wanted}, its type in the other files")
    return found.astype(wanted, copy=False)


def from_kept(array: np.ndarray, kind: pa.DataType) -> pa.Array:
    """The inverse of `as_kept`. numpy has no type for text that is all nulls, and no time zones."""
    return pa.array(array, kind) if array.dtype == object or pa.types.is_timestamp(kind) else to_arrow(array)


def require_no_nulls(column: Any, name: str) -> None:
    if column.null_count:
        raise NullError(column.is_null().index(True).as_py(), f"column {name!r} {HAS_NULL}")
