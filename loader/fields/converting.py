"""Columns of any types of numbers, turned into floats in one call that does not hold the GIL.

numpy would give the GIL up and win it back for each column, and every such hand-over stalls the trainer.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from loader.fields.gathering import transpose
from loader.jit import Pointer, array_at, inline, kernel, pointer

_CODES = {np.dtype(name): code for code, name in enumerate(("f4", "f8", "i4", "i8", "i2", "u2", "i1", "u1"))}
_ARROW_CODES = {pa.from_numpy_dtype(dtype).id: (code, dtype.itemsize) for dtype, code in _CODES.items()}
_CODES[np.dtype(bool)] = _CODES[np.dtype("u1")]
_TILE_VALUES, _FEWEST_ROWS = 2**13, 64


class Columns:
    """One-dimensional arrays of one length, as a kernel takes them: numpy's, or Arrow's that are `readable`.

    Attributes:
        table: int64 (columns, 2), each one's address and the code of its type. It is valid while this lives.
    """

    def __init__(self, arrays: Sequence[np.ndarray | pa.Array]) -> None:
        self._arrays = [a if readable(a) else a.astype(np.float64) for a in arrays]
        if any(len(array) != len(arrays[0]) or getattr(array, "ndim", 1) != 1 for array in arrays):
            raise ValueError("the columns differ in length")
        self.table = np.array(list(map(_address_and_code, self._arrays)), np.int64)

    def side_by_side(self, out: np.ndarray, start: int) -> None:
        """Write them into the matrix `out`, from its column `start` on. Too large a value is infinite."""
        rows = max(_TILE_VALUES // len(self.table), _FEWEST_ROWS)
        if len(out) != len(self._arrays[0]):
            raise ValueError("the columns differ in length from the matrix")
        _side_by_side(self.table, np.empty(len(self.table) * rows, out.dtype), out, start)


def readable(array: np.ndarray | pa.Array) -> bool:
    """Whether the kernel can read an array where it lies."""
    if isinstance(array, np.ndarray):
        return array.dtype in _CODES and array.flags.contiguous
    return array.type.id in _ARROW_CODES and not array.null_count


def _address_and_code(array: np.ndarray | pa.Array) -> tuple[int, int]:
    if isinstance(array, np.ndarray):
        return array.__array_interface__["data"][0], _CODES[array.dtype]
    (code, size), data, first = _ARROW_CODES[array.type.id], array.buffers()[1], array.offset
    if data.size < (first + len(array)) * size:
        raise pa.ArrowInvalid("a column has fewer values than rows")
    return data.address + first * size, code


@kernel
def _side_by_side(table: np.ndarray, scratch: np.ndarray, out: np.ndarray, start: int) -> None:
    """A tile of rows is converted into `scratch`, which stays in the cache, and transposed from there."""
    step = len(scratch) // len(table)
    for top in range(0, len(out), step):
        count = min(step, len(out) - top)
        for column in range(len(table)):
            load(table, column, top, count, pointer(scratch, column * count))
        transpose(scratch[: len(table) * count].reshape(len(table), count), out[top : top + count], start)


@inline
def load(table: np.ndarray, column: int, first: int, count: int, target: Pointer) -> None:
    """Convert `count` values of one of `Columns.table`, from `first` on."""
    address, code, end = table[column, 0], table[column, 1], first + count
    if code == 0:
        _convert(array_at(address, end, np.float32), first, count, target)
    elif code == 1:
        _convert(array_at(address, end, np.float64), first, count, target)
    elif code == 2:
        _convert(array_at(address, end, np.int32), first, count, target)
    elif code == 3:
        _convert(array_at(address, end, np.int64), first, count, target)
    elif code == 4:
        _convert(array_at(address, end, np.int16), first, count, target)
    elif code == 5:
        _convert(array_at(address, end, np.uint16), first, count, target)
    elif code == 6:
        _convert(array_at(address, end, np.int8), first, count, target)
    else:
        _convert(array_at(address, end, np.uint8), first, count, target)


@inline
def _convert(array: np.ndarray, first: int, count: int, target: Pointer) -> None:
    source = pointer(array, first)
    for i in range(count):
        target[i] = source[i]
