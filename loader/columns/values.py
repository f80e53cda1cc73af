"""Arrow columns as numpy arrays, with nothing lost or made up on the way."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.errors import DataError, RowError
from loader.fields.block import Ragged, owner
from loader.files.memory import to_arrow
from loader.files.reader import Reader
from loader.jit import brief_kernel, kernel

HAS_NULL = "has a null (a missing value)"
KEEP_ITEMS = "make it a kept column of a Collection in collections="

EXACT_IN_FLOAT32 = 2**24
_BITS_OF_INFINITY = 0x7F800000
_NUMPY_TYPES = {
    pa.from_numpy_dtype(code).id: np.dtype(code)
    for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}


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
    inner = fixed_shape(plain(kind).value_type)
    return (
        (plain(kind).list_size, *inner)
        if pa.types.is_fixed_size_list(plain(kind)) and inner is not None
        else None
    )


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """A name for each number in a column of this shape: "pt", or "pt[0]", "pt[1]" and so on."""
    return [name + "".join(f"[{i}]" for i in index) for index in np.ndindex(shape)]


def numeric_field(reader: Reader, name: str, role: str, advice: str = "") -> pa.Field:
    """A column that must hold numbers, or lists of them."""
    field = reader.field(name)
    if not is_numeric(field.type) and item_type(field.type) != pa.null() and any(reader.segments):
        kind = item_type(field.type)
        text = is_text(kind)
        detail = reader.first_text(field.name)
        raise DataError(
            f"{reader.name}: column {field.name!r} holds {'text' if text else kind}"
            f"{f' ({detail})' if detail else ''}, but {role} must be numbers{advice}"
        )
    return field


def unwrapped(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        return unwrapped(column.storage)
    return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


def numbers(column: Any, name: str, nulls_as_nan: bool = False) -> np.ndarray:
    """A column of scalars, or of lists of fixed size, as a (rows, ...) array. It may be read-only."""
    if isinstance(column, pa.Array) and column.type.id in _NUMPY_TYPES and not column.null_count:
        return _view(column)
    kind, shape = column.type, fixed_shape(column.type)
    column = unwrapped(column)
    if shape:
        if column.null_count:
            _refuse_nulls(column, name)
        size = column.type.list_size
        try:
            items = numbers(column.values.slice(column.offset * size, len(column) * size), name, nulls_as_nan)
        except RowError as error:
            raise RowError(error.row // size, str(error)) from None
        if isinstance(kind, pa.FixedShapeTensorType) and kind.permutation:
            return items.reshape(len(column), *kind.shape).transpose(0, *np.add(kind.permutation, 1))
        return items.reshape(len(column), *shape)
    if is_decimal(column.type) or column.type == pa.null():
        column = _from_decimal(column, name)
    if column.null_count:
        if not nulls_as_nan:
            _refuse_nulls(column, name)
        if is_whole(column.type):  # NaN needs floats, which must not round the other values.
            if pa.types.is_integer(column.type):
                refuse(inexact(column.fill_null(0).to_numpy()), too_large(name))
            column = column.cast(pa.float64(), safe=False)
    return (
        _view(column) if column.type.id in _NUMPY_TYPES and not column.null_count else column.to_numpy(False)
    )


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
    """A list column. Items that are lists of one length become a second axis."""
    column = unwrapped(column)
    if column.null_count:
        _refuse_nulls(column, name)
    if isinstance(column, pa.FixedSizeListArray):
        first, offsets = (
            column.offset * column.type.list_size,
            np.arange(len(column) + 1) * column.type.list_size,
        )
    else:
        stored = _view(column.offsets)
        first, offsets = stored[0], np.empty(len(stored), np.int64)
        _from_zero(stored, offsets)
    try:
        items = column.values.slice(first, offsets[-1])
        if fixed_shape(items.type) is not None:
            return Ragged(numbers(items, name, nulls_as_nan), offsets)
        inner = ragged(items, name, nulls_as_nan)
        widths = np.diff(inner.offsets)
        refuse(widths != widths[:1], f"the inner lists of {name!r} differ in length")
        return Ragged(inner.values.reshape(len(widths), widths[0] if len(widths) else 0), offsets)
    except RowError as error:
        raise RowError(owner(offsets, error.row), str(error)) from None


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
        bits = values.reshape(-1).view(np.uint32)
        bits.flags.writeable = False  # One sort of array, so that the kernel is compiled once.
        return bool(_largest_magnitude(bits) < _BITS_OF_INFINITY)
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())


@kernel
def _largest_magnitude(bits: np.ndarray) -> np.uint32:
    largest = np.uint32(0)
    for i in range(len(bits)):
        largest = max(largest, np.uint32(bits[i] & 0x7FFFFFFF))
    return largest


def require_finite(values: np.ndarray, what: str, offsets: np.ndarray | None = None) -> None:
    if not all_finite(values):
        refuse(np.isnan(values), f"{what} is NaN", offsets)
        refuse(np.isinf(values), f"{what} is infinite, or too large for float32", offsets)


def inexact(values: np.ndarray, kind: Any = np.float32) -> np.ndarray:
    """Which integers a float type cannot hold."""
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
    wanted = np.dtype(item_type(kind).to_pandas_dtype())
    if found.dtype != wanted:
        lost = inexact(found, wanted) if wanted.kind == "f" else found.astype(wanted) != found
        refuse(lost, f"column {name!r} does not fit {wanted}, its type in the other files")
    return found.astype(wanted, copy=False)


def from_kept(array: np.ndarray, kind: pa.DataType) -> pa.Array:
    """The inverse of `as_kept`. numpy has no type for text that is all nulls, and no time zones."""
    return pa.array(array, kind) if array.dtype == object or pa.types.is_timestamp(kind) else to_arrow(array)


def _refuse_nulls(column: pa.Array, name: str) -> None:
    refuse(pc.is_null(column).to_numpy(zero_copy_only=False), f"column {name!r} {HAS_NULL}")
