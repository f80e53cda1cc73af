"""Compiling and caching kernels, and a few machine operations that numba lacks.

Only numba's public interface is used.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import CodeType
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

Function = Callable[..., Any]
Pointer: TypeAlias = Any

_OPTIONS = {"error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile on the first call, cache on disk, and release the GIL while running."""
    return _compile_lazily(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """A kernel of a few microseconds. It keeps the GIL, because winning it back would take longer."""
    return _compile_lazily(function, nogil=False)


def inline(function: Function) -> Function:
    """A helper that LLVM inlines into the kernels that call it. Python can still call it too."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def _compile_lazily(function: Function, nogil: bool) -> Function:
    """Wrap numba's dispatcher, so that a cache that cannot be read or written counts as a miss."""
    jit = numba.njit(nogil=nogil, **_OPTIONS)
    dispatcher: Any = None

    @wraps(function)
    def run(*args: Any) -> Any:
        nonlocal dispatcher
        if dispatcher is None:  # Not on import, when helpers further down the file are not yet defined.
            dispatcher = _cached_dispatcher(function, nogil) or jit(function)
        try:
            return dispatcher(*args)
        except Exception as error:  # Loading a damaged file can raise anything.
            signature = tuple(map(numba.typeof, args))
            if signature in dispatcher.signatures and not isinstance(error, OSError):
                raise  # The kernel itself raised it.
        with suppress(Exception):
            _delete_cache_files(dispatcher, function)
            dispatcher.compile(signature)
        if signature not in dispatcher.signatures:
            dispatcher = jit(function)
        return dispatcher(*args)

    overload(run, jit_options=_OPTIONS, strict=False)(lambda *args: function)  # For calls from other kernels.
    return run


def _cached_dispatcher(function: Function, nogil: bool) -> Any:
    """A dispatcher that caches on disk, or None if there is no folder to write to.

    numba checks only the kernel's own file for changes, but helpers and constants are compiled in too.
    It names cache files after `__qualname__`, so a digest of all these goes there.
    """
    settings = f"{numba.__version__} {numba.config.BOUNDSCHECK}"
    with suppress(OSError, RuntimeError):
        parts = [settings, Path(__file__).read_text("utf-8"), *sorted(set(_dependencies(function, set())))]
        digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
        function.__qualname__ = f"{function.__name__}-{digest}"
        dispatcher = numba.njit(cache=True, nogil=nogil, **_OPTIONS)(function)
        _delete_cache_files(dispatcher, function, keep=digest)
        return dispatcher
    return None


def _delete_cache_files(dispatcher: Any, function: Function, keep: str | None = None) -> None:
    """Delete the kernel's cache files, except those with the digest `keep`."""
    pattern = f"{Path(inspect.getfile(function)).stem}.{function.__name__}-*.nb[ic]"
    for path in Path(dispatcher.stats.cache_path).glob(pattern):
        if keep is None or keep not in path.name:
            with suppress(OSError):
                path.unlink()


def _dependencies(function: Function, seen: set[Function]) -> Iterator[str]:
    """The function's source file, the constants and named tuples it uses, and the same for its helpers."""
    seen.add(function)
    yield Path(inspect.getfile(function)).read_text("utf-8")
    names = set(_names(function.__code__))
    used = [(name, value) for name, value in function.__globals__.items() if name in names]
    for module in [value for _, value in used if inspect.ismodule(value) and _is_ours(value.__name__)]:
        used += [(name, value) for name, value in vars(module).items() if name in names]
    for name, value in [*used, *function.__annotations__.items()]:
        if inspect.isfunction(value) and _is_ours(value.__module__):
            if (helper := inspect.unwrap(value)) not in seen:
                yield from _dependencies(helper, seen)
        elif isinstance(value, type) and issubclass(value, tuple):
            yield f"{name}: {getattr(value, '_fields', ())}"
        elif isinstance(value, np.ndarray):
            yield f"{name} = {value.dtype} {value.tolist()}"
        elif isinstance(value, int | float | str | bytes | tuple | np.generic):
            yield f"{name} = {value!r}"


def _names(code: CodeType) -> Iterator[str]:
    """The global and attribute names in the code, including its nested functions and comprehensions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_ours(module: str) -> bool:
    return module.split(".")[0] == __name__.split(".")[0]


def _address(context: Any, builder: Any, kind: Any, value: Any, index: Any) -> Any:
    if not isinstance(kind, types.CPointer):
        value = cgutils.create_struct_proxy(kind)(context, builder, value).data
    return builder.gep(value, [index])


def _is_flat(kind: Any) -> bool:
    return isinstance(kind, types.CPointer) or kind.layout == "C"


@intrinsic
def _pointer(_typing: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _address(context, builder, array, *args)

    item = types.uint8 if array.dtype == types.boolean else array.dtype
    return (types.CPointer(item)(array, types.intp), generate) if _is_flat(array) else None


@intrinsic
def _memcpy(_typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    if target.dtype != source.dtype or not _is_flat(target) or not _is_flat(source):
        return None

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        destination = _address(context, builder, target, args[0], args[1])
        origin = _address(context, builder, source, args[2], args[3])
        cgutils.raw_memcpy(builder, destination, origin, args[4], np.dtype(target.dtype.name).itemsize)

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


@intrinsic
def byte_swapped(_typing: Any, value: Any) -> Any:
    """An integer with its bytes in reverse order."""
    return value(value), lambda _context, builder, _signature, args: builder.bswap(args[0])


@intrinsic
def _as_pointer(_typing: Any, address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.intp), generate


@inline
def array_at(address: int, count: int, dtype: Any) -> np.ndarray:
    """The array at an address, so that a kernel can take any number of them. The caller keeps it alive."""
    return numba.carray(_as_pointer(address), count, dtype)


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
