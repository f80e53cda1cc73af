"""What is costly to read again (footers, trees, compressed chunks), kept within a number of bytes."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class LruCache:
    """Keeps the values that were used last, and none for longer than its owner lives."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held = 0
        self._values: OrderedDict[tuple[int, Hashable], tuple[Any, int]] = OrderedDict()
        self._owners: dict[int, set[Hashable]] = {}
        self._dead: list[int] = []
        self._lock = threading.Lock()

    def get(self, owner: object, key: Hashable, make: Callable[[], tuple[T, int]]) -> T:
        """The value under `key`. `make` gives it and its bytes, and may run in several threads at once."""
        place = (id(owner), key)
        with self._lock:
            self._sweep()
            if place in self._values:
                self._values.move_to_end(place)
                return self._values[place][0]
        value, size = make()
        with self._lock:
            if id(owner) not in self._owners:
                self._owners[id(owner)] = set()
                weakref.finalize(owner, self._forget, id(owner)).atexit = False
            if place not in self._values:
                self._owners[id(owner)].add(key)
                self._values[place] = (value, size)
                self.held += size
            while self.held > self.limit and len(self._values) > 1:
                self._drop(*next(iter(self._values)))
        return value

    def _drop(self, owner: int, key: Hashable) -> None:
        self._owners[owner].remove(key)
        self.held -= self._values.pop((owner, key))[1]

    def _forget(self, owner: int) -> None:
        """The garbage collector may call this in a thread that holds the lock, so it never waits."""
        self._dead.append(owner)
        if self._lock.acquire(blocking=False):
            try:
                self._sweep()
            finally:
                self._lock.release()

    def _sweep(self) -> None:
        while self._dead:
            owner = self._dead.pop()
            for key in list(self._owners[owner]):
                self._drop(owner, key)
            del self._owners[owner]


METADATA = LruCache(2**27)
DECODED = LruCache(2**28)
