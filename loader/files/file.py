"""One local or remote file, and the check that it has not changed since it was opened."""

import gzip
import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import PurePosixPath
from typing import IO, Any, cast
from urllib.parse import urlsplit

import pyarrow as pa

from loader.errors import DataError, RowError, missing_name
from loader.files.remote import EXIT, Ranges, remote, with_retries

_DIGEST_BYTES = 4096
_REMOTE_BUFFER = 2**18


class NoSuchMember(DataError):
    """A file lacks the tree or key that was asked for."""

    file = ""

    @classmethod
    def of(cls, file: str, what: str, name: str, existing: Iterable[str]) -> "NoSuchMember":
        error = cls(
            missing_name(file, what, name, existing, f"To skip such files, write ':{name}?'.").args[0]
        )
        error.file = file
        return error


def is_url(path: str) -> bool:
    return "://" in path


def format_suffix(path: str) -> str:
    """The ending that tells the format, in lower case and without ".gz"."""
    return PurePosixPath(_lower_path(path).removesuffix(".gz")).suffix


def _lower_path(path: str) -> str:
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
        self.gzipped = _lower_path(name).endswith(".gz")
        self.local = not is_url(name)
        self.path = os.path.abspath(name) if self.local else name
        with blamed_on(name):
            self._stamp = self._current_stamp()
        self.size: int = self._stamp[0]
        self.identity = (os.stat(self.path).st_dev, *self._stamp) if self.local else name

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Wrap every read in this. It names the file in errors, and refuses a file that has changed."""
        with blamed_on(self.name), nullcontext() if self.local else EXIT.reading():
            if self.local:  # A remote file is checked only afterwards, to save a request.
                self.check()
            try:
                yield
            except Exception:
                self.check()
                raise
            self.check()

    def open(self, exact: bool = False) -> IO[bytes]:
        """The bytes as stored. `exact` turns read-ahead off, for readers that seek a lot."""
        if self.local:
            return open(self.path, "rb", buffering=0 if exact else 2**16)
        if exact:
            return cast(IO[bytes], Ranges(self.path, self.size, self))
        return io.BufferedReader(Ranges(self.path, self.size), _REMOTE_BUFFER)

    @contextmanager
    def contents(self) -> Iterator[IO[bytes]]:
        """The bytes, decompressed if the name ends in ".gz"."""
        with self.open() as stored:
            yield gzip.GzipFile(fileobj=stored) if self.gzipped else stored  # type: ignore[misc]

    def native(self, mapped: bool = False) -> pa.NativeFile:
        """The file for pyarrow, which then reads a local one without the GIL."""
        if not self.local:
            return pa.PythonFile(self.open(exact=True), "r")
        return pa.memory_map(self.path) if mapped else pa.OSFile(self.path)

    def digest(self) -> str:
        """A hash of the size and both ends. It stays the same when the file is copied or renamed."""
        with self.reading(), self.open(exact=True) as stored:
            head = stored.read(_DIGEST_BYTES)
            stored.seek(max(self.size - _DIGEST_BYTES, 0))
            return hashlib.sha256(b"%d" % self.size + head + stored.read(_DIGEST_BYTES)).hexdigest()

    def _current_stamp(self) -> tuple[Any, ...]:
        """The size, followed by whatever else changes when the file is rewritten."""
        if self.local:
            status = os.stat(self.path)
            return status.st_size, status.st_mtime_ns, status.st_ino
        system, path = remote(self.path)
        system.invalidate_cache(path)
        try:
            info = EXIT.call(lambda: with_retries(lambda: system.info(path)))
        except FileNotFoundError as error:
            raise OSError(f"it is missing or out of reach ({error.__cause__ or 'not found'})") from error
        if info.get("size") is None:
            raise OSError("the server does not tell its size")
        return info["size"], *(info.get(name) for name in ("ETag", "etag", "mtime", "Last-Modified"))

    def check(self) -> None:
        if self._current_stamp() != self._stamp:
            raise DataError(f"{self.name}: the file has changed since the dataset was opened")


def read_exactly(handle: IO[bytes], size: int) -> bytes:
    data = handle.read(size)
    if len(data) != size:
        raise EOFError("the file ends early")
    return data
