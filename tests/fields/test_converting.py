"""Converting columns in one call, against numpy, and the buffers that are used again."""

import numpy as np
import pytest

from loader.fields.converting import Columns
from loader.runtime.buffers import Recycler

TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", ">f4"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 63, 700, 1301])
def test_columns_of_every_type_stand_side_by_side(rows, dtype):
    rng = np.random.default_rng(rows)
    arrays = [rng.integers(-(2**15), 2**15, rows).astype(code) for code in TYPES]
    arrays.append(rng.random(2 * rows)[::2])
    out = np.full((rows, len(arrays) + 3), 7, dtype)
    Columns(arrays).side_by_side(out, 2)
    assert (out[:, 2:-1] == np.stack([array.astype(dtype) for array in arrays], axis=1)).all()
    assert (out[:, [0, 1, -1]] == 7).all()


def test_columns_of_other_lengths_are_refused_before_any_is_read():
    with pytest.raises(ValueError, match="differ in length"):
        Columns([np.ones(3), np.ones(2)])
    with pytest.raises(ValueError, match="differ in length"):
        Columns([np.ones(3)]).side_by_side(np.empty((4, 1)), 0)


def test_a_buffer_is_used_again_only_when_nothing_points_into_it_and_it_fits():
    memory = Recycler(most=2)
    first = memory.empty((2**17,), np.int16)
    address, tail = first.ctypes.data, first[5:]
    del first
    other = memory.empty((2**17,), np.int16)
    assert not np.shares_memory(other, tail)
    del tail
    assert memory.empty((2**17,), np.uint8).ctypes.data != address
    assert memory.empty((2**8, 2**8), np.float32).ctypes.data == address
