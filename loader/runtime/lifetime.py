"""When a loader's threads stop."""

import atexit
import os
import weakref

from loader.runtime.feed import Feed
from loader.runtime.pool import Executor, join_threads


class Lifetime:
    """Shared by a loader and its validation. The threads stop when it is closed or collected, or at exit."""

    def __init__(self, pool: Executor, feeds: list[Feed]) -> None:
        self._process = os.getpid()
        self.close = weakref.finalize(self, _stop, self._process, pool, feeds)
        # Exit handlers run in reverse order, and a reader's library, such as h5py, may shut down in one.
        _LIVING.add(self)
        atexit.unregister(_stop_all)
        atexit.register(_stop_all)

    def usable(self) -> bool:
        return os.getpid() == self._process and self.close.alive

    def check(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("this loader was made before a fork; make a new one in the child process")
        if not self.close.alive:
            raise RuntimeError("the loader is closed")


_LIVING = weakref.WeakSet[Lifetime]()


def _stop_all() -> None:
    for lifetime in list(_LIVING):
        lifetime.close()


def _stop(process: int, pool: Executor, feeds: list[Feed]) -> None:
    if os.getpid() == process:  # A forked child has neither the threads nor usable locks.
        for feed in feeds:
            feed.close()
        pool.close()
        join_threads([*(thread for feed in feeds for thread in feed.threads), *pool.threads])
