"""Files behind a URL, through fsspec."""

import atexit
import io
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from loader.errors import require
from loader.files.lru import DECODED

T = TypeVar("T")

_PAUSES = (0.1, 0.5, 2.0)  # Seconds before each retry.
_PERMANENT = (FileNotFoundError, PermissionError, IsADirectoryError, ImportError, TypeError, ValueError)
_SMALL_READ = 2**12
_EXIT_SECONDS = 5


def remote(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    if url.startswith("http"):
        require("aiohttp", "remote")
    return require("fsspec", "remote").url_to_fs(url)


def url_of(path: str, system: Any, like: str) -> str:
    """The URL of a path that was listed under the URL `like`. FTP's paths, for one, lack the host."""
    parts = urlsplit(like)
    if "://" not in path and parts.netloc and "::" not in like and parts.netloc not in remote(like)[1]:
        return f"{parts.scheme}://{parts.netloc}/{path.lstrip('/')}"
    return system.unstrip_protocol(path)


def with_retries(request: Callable[[], T]) -> T:
    """Make a request, and retry a few times if the server is busy or the connection breaks."""
    for pause in _PAUSES:
        try:
            return request()
        except Exception as error:
            if not _is_transient(error):
                raise
            # fsspec's frames refer to the error. That cycle would keep every caller's variables alive.
            error.__traceback__ = None
        time.sleep(pause)
    return request()


def _is_transient(error: BaseException) -> bool:
    """fsspec reports any HTTP failure as a missing file, with the real one as its cause."""
    status = getattr(error, "status", None)
    if isinstance(status, int):
        return status in (408, 429) or status >= 500
    if type(error) is FileNotFoundError and error.__cause__ and "aiohttp" in type(error.__cause__).__module__:
        return _is_transient(error.__cause__)
    return not isinstance(error, _PERMANENT)


def _uncompressed(system: Any) -> dict[str, Any]:
    """Options that turn HTTP compression off, since a byte range would refer to the compressed bytes."""
    if "http" not in system.protocol:
        return {}
    configured = system.kwargs.get("headers", {})
    others = {name: value for name, value in configured.items() if name.lower() != "accept-encoding"}
    return {"headers": {**others, "Accept-Encoding": "identity"}}


class _ExitGuard:
    """Brings daemon threads' reads to an end before the interpreter exits.

    Python ends a daemon thread when it next asks for the GIL, and under pyarrow or HDF5 that aborts the
    process. So the exit waits for reads in progress, and refuses new ones. A remote request may take long,
    so each runs on a helper thread, and at exit its caller gets an error instead.
    """

    def __init__(self) -> None:
        self._change = threading.Condition()
        self._waiting: set[queue.SimpleQueue[Any]] = set()
        self._readers = 0
        self._ending = False
        self._libraries: set[str] = set()

    @contextmanager
    def reading(self, library: str = "") -> Iterator[None]:
        """`library` names one that has been imported, and shuts down in an exit handler of its own."""
        with self._change:
            if library not in self._libraries:  # atexit runs the latest handler first.
                self._libraries.add(library)
                atexit.register(self._end)
            self._refuse_if_ending()
            self._readers += 1
        try:
            yield
        finally:
            with self._change:
                self._readers -= 1
                self._change.notify_all()

    def call(self, request: Callable[[], T]) -> T:
        if not threading.current_thread().daemon:
            return request()
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        with self._change:
            self._refuse_if_ending()
            self._waiting.add(answers)
        try:
            threading.Thread(target=_answer, args=(request, answers), name="remote read", daemon=True).start()
            answer = answers.get()
        finally:
            with self._change:
                self._waiting.remove(answers)
        if not isinstance(answer, BaseException):
            return answer
        try:
            raise answer
        finally:
            del answer  # Its traceback has this frame, which would make a cycle.

    def _refuse_if_ending(self) -> None:
        if self._ending and threading.current_thread().daemon:
            raise OSError("the program is ending")

    def _end(self) -> None:
        with self._change:
            self._ending = True
            for answers in self._waiting:
                answers.put(OSError("the program is ending"))
            self._change.wait_for(lambda: not self._readers, _EXIT_SECONDS)


def _answer(request: Callable[[], Any], answers: "queue.SimpleQueue[Any]") -> None:
    try:
        answers.put(request())
    except BaseException as error:
        answers.put(error)


EXIT = _ExitGuard()


class Ranges(io.RawIOBase):
    """A remote file that delivers every byte asked for, or raises.

    A dropped connection can look like a short answer, which some readers would take for the end of the
    file, or fill up with zeros. Small reads are mostly of a format's metadata, which is read again
    at each opening, so they are cached for as long as `owner` lives, if there is one.
    """

    def __init__(self, url: str, size: int, owner: object = None) -> None:
        self._url = url
        self._size = size
        self._owner = owner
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
        if self._owner is not None and stop - start <= _SMALL_READ:
            data = DECODED.get(
                self._owner, (start, stop), lambda: (self._get(start, stop), stop - start + 300)
            )
        else:
            data = self._get(start, stop)
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position = stop
        return len(data)

    def _get(self, start: int, stop: int) -> bytes:
        if self._whole:
            return self._whole[start:stop]
        system, path = remote(self._url)  # fsspec gives each thread a connection of its own.
        return EXIT.call(partial(with_retries, partial(self._fetch, system, path, start, stop)))

    def _fetch(self, system: Any, path: str, start: int, stop: int) -> bytes:
        data = system.cat_file(path, start=start, end=stop, **_uncompressed(system))
        if len(data) == self._size:  # A server without range requests sends everything.
            self._whole, data = data, data[start:stop]
        if len(data) != stop - start:
            raise OSError(f"the connection gave {len(data):,} bytes, not the {stop - start:,} asked for")
        return data
