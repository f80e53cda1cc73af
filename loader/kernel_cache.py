"""numba's cache of compiled kernels, made safe to rely on.

The classes here extend numba's private ones, which is why its version has an upper bound.
"""

import dis
import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys


class KernelCache(FunctionCache):
    """A cache that fails only by missing: a kernel that cannot be loaded is compiled again."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, function, options)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import its whole compiler, which takes a second. Loading needs only the runtime.
        rtsys.initialize(context)
        with suppress(Exception):  # A cut-off file can fail in any way.
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            self._save_overload(signature, result)


class _Files(IndexDataCacheFile):
    """Each file says what it holds. The index is written first, so it can name a stale one."""

    def __init__(self, folder: str, name: str, function: Any, options: dict[str, Any]) -> None:
        super().__init__(folder, name, None)
        del self._source_stamp
        self._function = function
        self._options = options

    @cached_property
    def _source_stamp(self) -> str:
        """numba goes by the kernel's own file alone, but helpers and constants are compiled into it too."""
        parts = [*sorted(set(_sources(self._function, set()))), f"{self._options} {numba.config.BOUNDSCHECK}"]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()

    def load(self, key: Any) -> Any:
        label, data = super().load(key) or (None, None)
        return data if label == (self._source_stamp, key) else None

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._source_stamp, key), data))

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return super()._load_index()
        return {}


def _sources(function: Any, seen: set[Any]) -> Iterator[str]:
    """A digest of the function's file, and the same for all of ours that it uses; and their constants."""
    seen.add(function)
    yield _file_digest(function.__code__.co_filename)
    for name, value in _globals_used(function.__code__, function.__globals__):
        helper = inspect.unwrap(value) if callable(value) else None
        if inspect.isfunction(helper) and helper.__module__.split(".")[0] == __name__.split(".")[0]:
            if helper not in seen:
                yield from _sources(helper, seen)
        elif isinstance(value, int | float | str | bytes | np.generic | np.ndarray):
            yield f"{name} = {np.asarray(value).tolist()!r}"


def _globals_used(code: CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    value = None
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            value = scope.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(value):
            value = getattr(value, step.argval, None)
        else:
            value = None
            if isinstance(step.argval, CodeType):
                yield from _globals_used(step.argval, scope)
        if value is not None:
            yield step.argval, value


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
