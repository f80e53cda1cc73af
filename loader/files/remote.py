"""Files behind a URL, through fsspec."""

import io
from typing import Any

from loader.errors import require


def remote(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    if url.startswith("http"):
        require("aiohttp", "remote")
    return require("fsspec", "remote").url_to_fs(url)


class Ranges(io.RawIOBase):
    """A remote file that delivers every byte asked for, or raises.

    A dropped connection can look like a short answer, which some readers would take for the end of the
    file, or fill up with zeros.
    """

    def __init__(self, url: str, size: int) -> None:
        self._system, self._path = remote(url)
        self._size = size
        self._position = 0
        self._whole: bytes | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._size)
        if start >= stop:
            return 0
        data = self._whole or self._system.cat_file(self._path, start, stop)
        if len(data) == self._size:  # A server that knows no ranges sends everything.
            self._whole, data = data, data[start:stop]
        if len(data) != stop - start:
            raise OSError(f"the connection gave {len(data):,} bytes, not the {stop - start:,} asked for")
        buffer[: len(data)] = data
        self._position = stop
        return len(data)
