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


def default_threads() -> int:
    """One worker for each core that this process may use, and four at most."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 4)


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

    def close(self) -> None:
        """Give up what has not started, and let the threads end."""


class Workers(Executor):
    """Threads that start at first use. Unlike the standard executor's, they drop their backlog at exit."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size
        self._starting = threading.Lock()
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._closed = False

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        if len(self.threads) < self._size:
            with self._starting:
                while len(self.threads) < self._size:
                    start_thread("worker", self._work, self.threads)
        task = _Task(work)
        self._tasks.put(task)
        return task

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        if not self._tasks.empty():  # The workers are reading.
            return map(function, items)
        tasks = [_Task(partial(function, item)) for item in items]
        for task in tasks[1:]:
            self._tasks.put(task)
        for task in tasks:
            task.run()
        tasks.reverse()
        return (
            tasks.pop().result() for _ in range(len(tasks))
        )  # Popping frees each result once it is given.

    def close(self) -> None:
        self._closed = True
        self._tasks.put(None)

    def _work(self) -> None:
        while task := self._tasks.get():
            task.run(_refuse if self._closed else None)
            del task  # An idle worker must not keep a block, or a cursor's file, alive.
        self._tasks.put(None)


def executor(threads: int | None) -> Executor:
    threads = default_threads() if threads is None else threads
    return Workers(threads) if threads else Executor()
