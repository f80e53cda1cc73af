"""Where work runs: on worker threads, or in the caller."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any

# How long closing waits for a read in progress. A thread stuck longer ends when its read does.
_JOIN_SECONDS = 2.0
_NAME = "level-loader"
_MOST_THREADS = 4
# Reading is on time if it is no later than a steady read between these shares of the chunk before it.
# The rest of that chunk is left for joining the blocks.
_READ_FROM, _READ_UNTIL = 0.1, 0.85


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    """One worker for each core that this process may use, and four at most."""
    return min(_cores(), _MOST_THREADS)


def start_thread(role: str, target: Callable[[], None], threads: list[threading.Thread]) -> None:
    """The thread is listed before it starts, since Ctrl-C can interrupt `start` when it already runs."""
    threads.append(threading.Thread(target=target, name=f"{_NAME}-{role}", daemon=True))
    threads[-1].start()


def join_threads(threads: Iterable[threading.Thread]) -> None:
    # The garbage collector can close a loader from one of our threads, while it holds their locks.
    if threading.current_thread().name.startswith(_NAME):
        return
    deadline = time.monotonic() + _JOIN_SECONDS
    for thread in threads:
        if thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))


class _Task(Future[Any]):
    """Work that is done once, by whoever calls `run` first."""

    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__()
        self._work = [work]

    def run(self, instead: Callable[[], Any] | None = None) -> None:
        try:
            work = self._work.pop()
        except IndexError:
            return
        try:
            self.set_result((instead or work)())
        except BaseException as error:
            self.set_exception(error)


def _refuse() -> None:
    raise RuntimeError("the loader is closed")


class _WhenAsked(_Task):
    def result(self, timeout: float | None = None) -> Any:
        self.run()
        return super().result(timeout)


def when_asked(work: Callable[[], Any]) -> Future[Any]:
    """A future whose work is done by whoever first asks for its result."""
    return _WhenAsked(work)


class Executor:
    """Runs each task in the caller, when its result is first asked for. That is `threads=0`."""

    def __init__(self) -> None:
        self.threads: list[threading.Thread] = []

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        """A task may wait for those that were submitted before it."""
        return when_asked(work)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """The results in order. The caller works on them too, so they never queue behind a slow read."""
        return map(function, items)

    def pace(self, used: float) -> None:
        """Say what share of the current chunk is used up. The tasks that are waiting are due at 1."""

    def close(self) -> None:
        """Give up what has not started, and let the threads end."""


class Workers(Executor):
    """Threads that start at first use. Unlike the standard executor's, they drop their backlog at exit.

    With `reserve`, the last of them rests while the others are on time, which leaves the trainer a core.
    """

    def __init__(self, size: int, reserve: bool = False) -> None:
        super().__init__()
        self._size = size
        self._reserve = reserve
        self._reserve_needed = threading.Event()
        self._reserve_needed.set()
        self._backlog = 0
        self._starting = threading.Lock()
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._closed = False

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        if len(self.threads) < self._size:
            with self._starting:
                while len(self.threads) < self._size:
                    in_reserve = self._reserve and len(self.threads) == self._size - 1
                    start_thread("worker", partial(self._work, in_reserve), self.threads)
        task = _Task(work)
        self._tasks.put(task)
        self._backlog = self._tasks.qsize()
        return task

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        if not self._tasks.empty():  # The workers are reading.
            return map(function, items)
        tasks = [_Task(partial(function, item)) for item in items]
        for task in tasks[1:]:
            self._tasks.put(task)
        for task in tasks:
            task.run()
        tasks.reverse()  # They are popped, which frees each result once it is given.
        return (tasks.pop().result() for _ in range(len(tasks)))

    def pace(self, used: float) -> None:
        allowed = self._backlog * (_READ_UNTIL - used) / (_READ_UNTIL - _READ_FROM)
        on_time = 0 < self._tasks.qsize() <= allowed
        if on_time:
            self._reserve_needed.clear()
        # `close` may have come in between, and a resting worker would never end.
        if (self._closed or not on_time) and not self._reserve_needed.is_set():
            self._reserve_needed.set()

    def close(self) -> None:
        self._closed = True
        self._reserve_needed.set()
        self._tasks.put(None)

    def _work(self, in_reserve: bool) -> None:
        while task := self._tasks.get():
            task.run(_refuse if self._closed else None)
            del task  # An idle worker must not keep a block, or a cursor's file, alive.
            if in_reserve:
                self._reserve_needed.wait()
        self._tasks.put(None)


def executor(threads: int | None) -> Executor:
    if threads is None:
        return Workers(default_threads(), reserve=1 < _cores() <= _MOST_THREADS)
    return Workers(threads) if threads else Executor()
