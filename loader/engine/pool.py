"""Worker threads. Unlike the standard executor's, they do not finish their backlog at exit."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

# How long closing waits for a read in progress. A thread stuck longer ends when its read does.
_JOIN_SECONDS = 2.0
_NAME = "level-loader"


def default_threads() -> int:
    """One worker for each core that this process may use, and four at most."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 4)


def start_thread(role: str, target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"{_NAME}-{role}", daemon=True)
    thread.start()
    return thread


def join_threads(threads: Iterable[threading.Thread]) -> None:
    # The garbage collector can close a loader from one of our threads, while it holds their locks.
    if threading.current_thread().name.startswith(_NAME):
        return
    deadline = time.monotonic() + _JOIN_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


class Pool:
    """Starts tasks in the order of their arrival, so a task may wait for an earlier one.

    With no threads, `submit` runs the task in the caller.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._closed = False

    def start(self) -> None:
        while len(self.threads) < self.size:
            self.threads.append(start_thread("worker", self._work))

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        if self.size:
            self._tasks.put((future, task))
        else:
            future.set_result(task())
        return future

    def close(self) -> None:
        """Cancel what has not started, and let the threads end."""
        self._closed = True
        for _ in self.threads:
            self._tasks.put(None)

    def _work(self) -> None:
        while item := self._tasks.get():
            self._run(*item)
            del item  # An idle worker must not keep a block, or a cursor's file, alive.

    def _run(self, future: Future[Any], task: Callable[[], Any]) -> None:
        if self._closed:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
