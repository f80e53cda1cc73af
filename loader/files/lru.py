"""Caches for what is costly to read again: footers, ROOT trees and decompressed chunks."""

import random
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")


class LruCache:
    """A least-recently-used cache of at most `limit` bytes. A value is also dropped when its owner is."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held = 0
        self._values: OrderedDict[tuple[int, Hashable], tuple[Any, int]] = OrderedDict()
        self._owners: dict[int, set[Hashable]] = {}
        self._dead: list[int] = []
        self._lock = threading.Lock()

    def get(self, owner: object, key: Hashable, make: Callable[[], tuple[T, int]]) -> T:
        """The value under `key`. `make` gives it and its bytes, and may run in several threads at once."""
        slot = (id(owner), key)
        with self._lock:
            self._sweep()
            if slot in self._values:
                self._values.move_to_end(slot)
                return self._values[slot][0]
        value, size = make()
        with self._lock:
            if id(owner) not in self._owners:
                self._owners[id(owner)] = set()
                weakref.finalize(owner, self._forget, id(owner)).atexit = False
            if slot not in self._values:
                self._owners[id(owner)].add(key)
                self._values[slot] = (value, size)
                self.held += size
            while self.held > self.limit and len(self._values) > 1:
                self._drop(*self._victim())
        return value

    def has_room(self, owner: object, key: Hashable, size: int) -> bool:
        """Whether the value is held, or would fit at this size without dropping another."""
        with self._lock:
            self._sweep()
            return (id(owner), key) in self._values or self.held + size <= self.limit

    def _victim(self) -> tuple[int, Hashable]:
        return next(iter(self._values))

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


class PassCache(LruCache):
    """For values that are used file after file, in pass after pass.

    The least recently used is then the next to be needed, so one file too many would make every look-up
    miss. This drops any but the latest at random, and misses rise gradually.
    """

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._random = random.Random(0)

    def _victim(self) -> tuple[int, Hashable]:
        return next(islice(self._values, self._random.randrange(len(self._values) * 15 // 16), None))


METADATA = PassCache(2**27)
DECODED = LruCache(2**28)
