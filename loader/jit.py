"""How kernels are compiled, and the three machine operations that numba has no word for."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.misc import CPointer
from numba.extending import intrinsic

from loader.inlining import inline
from loader.kernel_cache import KernelCache

Function = Callable[..., Any]
Pointer: TypeAlias = Any


def _compile(function: Function, **options: Any) -> Function:
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}  # That wrapper would only cost compiling.
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # Neither the package's folder nor the user's cache folder can be written.
        compiled._cache = KernelCache(function, options)
        compiled._compilation_chain_init_hook = lambda: None  # It would import every numba extension.
    return compiled


def kernel(function: Function) -> Function:
    """Compile on the first call, cache on disk, and release the GIL while running."""
    return _compile(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """A kernel of a few microseconds. It keeps the GIL, because winning it back would take longer."""
    return _compile(function)


def lean_kernel(function: Function) -> Function:
    """A `kernel` that allocates nothing. It counts no references, so it is quicker to compile and to call."""
    return _compile(function, nogil=True, _nrt=bool(numba.config.BOUNDSCHECK))  # Checked pointers are views.


def _address(context: Any, builder: Any, kind: Any, value: Any, index: Any) -> Any:
    start = value if isinstance(kind, CPointer) else context.make_array(kind)(context, builder, value).data
    return builder.gep(start, [index])


def _is_flat(kind: Any) -> bool:
    return isinstance(kind, CPointer) or kind.layout == "C"


@intrinsic
def _pointer(_typing: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _address(context, builder, array, *args)

    item = types.uint8 if array.dtype == types.boolean else array.dtype
    return (CPointer(item)(array, types.intp), generate) if _is_flat(array) else None


@intrinsic
def _memcpy(_typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    if target.dtype != source.dtype or not _is_flat(target) or not _is_flat(source):
        return None

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        destination = _address(context, builder, target, args[0], args[1])
        origin = _address(context, builder, source, args[2], args[3])
        cgutils.raw_memcpy(
            builder, destination, origin, args[4], context.get_abi_sizeof(context.get_data_type(target.dtype))
        )

    return types.void(target, types.intp, source, types.intp, types.intp), generate


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of a flat array's element. Harmless out of bounds."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        pointer = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], signature)
        builder.call(function, [pointer, word(0), word(3), word(1)])

    return types.void(array, types.intp), generate


@inline
def _checked_pointer(array: np.ndarray, start: int) -> np.ndarray:
    return array.reshape(-1)[start:]


@inline
def _checked_copy(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    for i in range(count):
        target.reshape(-1)[to + i] = source.reshape(-1)[start + i]


# Under NUMBA_BOUNDSCHECK=1 the next two go through arrays, so that fuzzing sees any access past an end.

# pointer(array, start) is the elements of a C-ordered array, or of a pointer, from `start` on. Indexing it
# spares the test for negative numbers. It does not keep its array alive: use it on arguments and results.
pointer: Callable[..., Pointer] = _checked_pointer if numba.config.BOUNDSCHECK else _pointer
# copy_run(target, to, source, start, count) is a bare memcpy between C-ordered arrays or pointers of a type.
copy_run: Callable[..., None] = _checked_copy if numba.config.BOUNDSCHECK else _memcpy


@inline
def fill(target: Any, start: int, stop: int, value: int) -> None:
    """Set a stretch of a C-ordered array, or of a pointer."""
    flat = pointer(target, 0)
    for i in range(start, stop):
        flat[i] = value
