"""How kernels are compiled, and the two machine instructions that numba has no word for."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from loader.engine.kernel_cache import KernelCache

Function = Callable[..., Any]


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


def inline(function: Function) -> Function:
    """A helper that is pasted into the kernels that call it."""
    return numba.njit(inline="always", error_model="numpy")(function)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def _memcpy(_typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    if target.dtype != source.dtype or target.layout != "C" or source.layout != "C":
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
def _checked_copy(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    for i in range(count):
        target[to + i] = source[start + i]


# copy_run(target, to, source, start, count) copies between flat arrays of one type. It is a bare
# memcpy, except under NUMBA_BOUNDSCHECK=1, so that fuzzing sees every access.
copy_run: Callable[..., None] = _checked_copy if numba.config.BOUNDSCHECK else _memcpy
