"""Pickles of plain data, arrays and CSR matrices, read without running anything that they name.

Every allowed name maps to a stand-in of ours. Even numpy's own constructors are not safe to hand to a
pickle: with a forged dtype they would read its bytes as object pointers.
"""

import io
import math
import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from loader.errors import DataError
from loader.files.file import read_exactly

_READ_STEP = 2**24


class _Dtype:
    def __init__(self, code: Any, *_: Any) -> None:
        if not isinstance(code, str) or not re.fullmatch(r"[biufSUO]\d{1,6}", code):
            raise ValueError(f"it holds an array of the unsupported type {code!r}")
        self.plain = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: Any) -> None:
        self.plain = self.plain.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, data = state[-4:]
        if not isinstance(dtype, _Dtype) or self.size:
            raise ValueError("it holds a damaged array")
        if len(data) != math.prod(shape) * (1 if dtype.plain.hasobject else dtype.plain.itemsize):
            raise ValueError(f"an array's data does not fit its shape {shape}")
        clean: Any = (1, shape, dtype.plain, bool(fortran), data if dtype.plain.hasobject else _bytes(data))
        super().__setstate__(clean)


class _Iterator(list[Any]):
    def __setstate__(self, consumed: int) -> None:
        del self[:consumed]


class _Zip(list[Any]):
    def __init__(self, *parts: Any) -> None:
        super().__init__(zip(*parts, strict=True))

    def __setstate__(self, strict: bool) -> None:
        """Parts of unequal length are refused whatever the flag says."""


class SparseState:
    """What a pickled `scipy.sparse.csr_matrix` holds."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"shape": state.get("_shape"), **state}
        for name in ("data", "indices", "indptr", "shape"):
            if state.get(name) is None:  # Without a shape, scipy would guess the width.
                raise ValueError(f"the sparse matrix has no {name}")
        self.arrays = tuple(np.asarray(state[name]) for name in ("data", "indices", "indptr"))
        self.shape = state["shape"]


def _bytes(data: Any = b"", encoding: str = "latin1") -> bytes:
    if encoding != "latin1" or not isinstance(data, str | bytes):
        raise ValueError("it holds damaged bytes")
    return data.encode("latin1") if isinstance(data, str) else bytes(data)


def _from_buffer(data: Any, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    array = np.frombuffer(_bytes(data), dtype.plain)
    return array.reshape(shape, order=order) if axes is None else array.reshape(shape).transpose(axes)


def _new_object(kind: Any, *_: Any) -> SparseState:
    if kind is not SparseState:
        raise ValueError("it holds an object of an unsupported class")
    return SparseState()


_STAND_INS: dict[str, Any] = {
    "numpy.ndarray": None,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array((0,), np.int8),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(_bytes(data), dtype.plain)[0],
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.iter": _Iterator,
    "builtins.zip": _Zip,
    "builtins.object": None,
    "copyreg._reconstructor": _new_object,
    "scipy.sparse.csr.csr_matrix": SparseState,
    "scipy.sparse._csr.csr_matrix": SparseState,
    "scipy.sparse._csr.csr_array": SparseState,
}
_RENAMED = {"__builtin__.": "builtins.", "copy_reg.": "copyreg.", "numpy._core.": "numpy.core.",
            "itertools.izip": "builtins.zip"}  # fmt: skip


class _SteppedFile:
    """Reads in bounded steps, so a damaged length cannot allocate more memory than the file holds."""

    def __init__(self, handle: IO[bytes]) -> None:
        self._handle = handle

    def read(self, size: int) -> bytes:
        if size <= _READ_STEP:
            return read_exactly(self._handle, size)
        return b"".join(self.read(min(left, _READ_STEP)) for left in range(size, 0, -_READ_STEP))

    def readline(self) -> bytes:
        return self._handle.readline()


class _Unpickler(pickle._Unpickler):
    """The pure-Python unpickler. With one damaged memo index, the C unpickler allocates gigabytes."""

    # A bytearray would be filled with zeros to its declared length before it is read, so it is read as bytes.
    dispatch = pickle._Unpickler.dispatch.copy()
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]

    def __init__(self, handle: IO[bytes], origin: str) -> None:
        super().__init__(_SteppedFile(handle), encoding="latin1")
        self._origin = origin

    def find_class(self, module: str, name: str) -> Any:
        asked = known = f"{module}.{name}"
        for old, new in _RENAMED.items():
            known = new + known.removeprefix(old) if known.startswith(old) else known
        if known not in _STAND_INS:
            raise DataError(
                f"{self._origin}: the pickle asks for {asked}, which is refused: "
                "only plain data, numpy arrays and CSR matrices are read"
            )
        return _STAND_INS[known]


@dataclass(frozen=True)
class Call:
    """A call that a pickle asks for, and that is not made."""

    function: str
    arguments: tuple[Any, ...]

    def __setstate__(self, state: Any) -> None:
        """The state of an object that is never made is of no use."""


class _CallUnpickler(_Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return lambda *arguments: Call(f"{module}.{name}", arguments)


def load_all(handle: Any, origin: str) -> Iterator[Any]:
    """Each of the pickles that lie end to end in a file."""
    buffered = handle if hasattr(handle, "peek") else io.BufferedReader(handle)
    while buffered.peek(1):
        yield _Unpickler(buffered, origin).load()


def load_bytes(data: bytes, origin: str) -> Any:
    return _Unpickler(io.BytesIO(data), origin).load()


def load_calls(data: bytes) -> Any:
    """Plain data, with a `Call` in place of any other object."""
    return _CallUnpickler(io.BytesIO(data), "").load()
