"""One local or remote file, and the promise that it is still the file that was opened."""

import gzip
import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any
from urllib.parse import urlsplit

import pyarrow as pa

from loader.errors import DataError, RowError
from loader.files.remote import Ranges, remote

_DIGEST_BYTES = 4096
_REMOTE_BUFFER = 2**18


def is_url(path: str) -> bool:
    return "://" in path


def format_suffix(path: str) -> str:
    """The ending that tells the format, in lower case and without ".gz"."""
    return PurePosixPath(_bare(path).removesuffix(".gz")).suffix


def _bare(path: str) -> str:
    return (urlsplit(path).path if is_url(path) else path).lower()


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Turn whatever a library raises on bad input into a `DataError` that names its origin."""
    try:
        yield
    except (DataError, RowError, ImportError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(f"{name}: cannot be read: {cause}") from error


class File:
    """A path or URL. It holds nothing open, so a dataset may have any number of them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.suffix = format_suffix(name)
        self.gzipped = _bare(name).endswith(".gz")
        self.local = not is_url(name)
        self._path = os.path.abspath(name) if self.local else name
        with blamed_on(name):
            self._stamp = self._current_stamp()
        self.size: int = self._stamp[0]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Wrap every read in this. It names the file in errors, and refuses a file that has changed."""
        with blamed_on(self.name):
            self._check()
            try:
                yield
            except Exception:
                self._check()
                raise
            self._check()

    def open(self) -> IO[bytes]:
        """The bytes as stored."""
        if self.local:
            return open(self._path, "rb", buffering=2**16)
        return io.BufferedReader(Ranges(self._path, self.size), _REMOTE_BUFFER)

    @contextmanager
    def contents(self) -> Iterator[IO[bytes]]:
        """The bytes, decompressed if the name ends in ".gz"."""
        with self.open() as stored:
            yield gzip.GzipFile(fileobj=stored) if self.gzipped else stored  # type: ignore[misc]

    def native(self, mapped: bool = False) -> pa.NativeFile:
        """The file for pyarrow, which then reads a local one without the GIL."""
        if not self.local:
            return pa.PythonFile(self.open(), "r")
        return pa.memory_map(self._path) if mapped else pa.OSFile(self._path)

    def digest(self) -> str:
        """A hash of the size and both ends. It stays the same when the file is copied or renamed."""
        with self.reading(), self.open() as stored:
            head = stored.read(_DIGEST_BYTES)
            stored.seek(max(self.size - _DIGEST_BYTES, 0))
            return hashlib.sha256(b"%d" % self.size + head + stored.read()).hexdigest()

    def _current_stamp(self) -> tuple[Any, ...]:
        if self.local:
            status = os.stat(self._path)
            return status.st_size, status.st_mtime_ns, status.st_ino
        system, path = remote(self._path)
        system.invalidate_cache(path)
        try:
            info = system.info(path)
        except FileNotFoundError as error:
            raise OSError(f"it is missing or out of reach ({error.__cause__ or 'not found'})") from error
        if info.get("size") is None:
            raise OSError("the server does not tell its size")
        return info["size"], *(info.get(name) for name in ("ETag", "etag", "mtime", "Last-Modified"))

    def _check(self) -> None:
        if self._current_stamp() != self._stamp:
            raise DataError(f"{self.name}: the file has changed since the dataset was opened")


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) != size:
        raise EOFError("the file ends early")
    return data
