"""Streams of the laziest possible GPU: queued work is done only when something waits for it.

Copies from pinned memory, and the return of memory to the allocator, are queued. The rest runs at once,
so whoever reads a copy without waiting for it finds rubbish.
"""

import contextlib
import threading
import weakref
from collections import deque

import torch

RUBBISH = 0xFF  # NaN as a float, and -1 as an integer.
_copy = torch.Tensor.copy_


class Stream:
    def __init__(self, gpu):
        self.gpu = gpu
        self.capture = None
        self.queued = 0
        self._work = deque()

    def add(self, work):
        with self.gpu.lock:
            self._work.append(work)
            self.queued += 1

    def run_to(self, mark):
        with self.gpu.lock:
            while self.queued - len(self._work) < mark:
                self._work.popleft()()

    def wait_event(self, event):
        event.stream.run_to(event.mark)

    def wait_stream(self, other):
        """What is not queued has been done already."""

    def synchronize(self):
        self.gpu.refuse_in_capture("synchronize")
        self.run_to(self.queued)


class Event:
    def __init__(self, gpu):
        self.gpu = gpu

    def record(self, stream=None):
        self.stream = stream or self.gpu.current
        self.mark = self.stream.queued

    def synchronize(self):
        self.gpu.refuse_in_capture("synchronize")
        self.stream.run_to(self.mark)


class Using:
    """Like torch's, it goes back to the earlier stream only when it is exited."""

    def __init__(self, gpu, stream):
        self.gpu, self.stream = gpu, stream

    def __enter__(self):
        self.gpu.stray_contexts += not getattr(self.gpu.local, "selected", False)
        self.earlier, self.gpu.local.stream = self.gpu.current, self.stream

    def __exit__(self, *_):
        self.gpu.workspaces.add(self.stream)
        self.gpu.local.stream = self.earlier


class Gpu:
    """
    Attributes:
        held, peak: the bytes that `record_stream` keeps from the allocator, now and at most.
        allocating: the pools that the allocator is capturing into.
        workspaces: the streams on which work may have left a cuBLAS workspace.
        generator_captures: whether the random generator is in capture mode.
        stray_contexts: how often a stream was entered outside `torch.cuda.device`. On any GPU but the first,
            leaving it then makes a context on GPU 0.
    """

    def __init__(self):
        self.lock, self.local = threading.RLock(), threading.local()
        self.streams = [Stream(self)]
        self.held = self.peak = self.captures = self.replays = self.stray_contexts = 0
        self.allocating, self.workspaces = set(), set()
        self.generator_captures = False
        self._pinned, self._recorded = weakref.WeakSet(), weakref.WeakSet()

    @property
    def current(self):
        return getattr(self.local, "stream", self.streams[0])

    @contextlib.contextmanager
    def selected(self):
        earlier, self.local.selected = getattr(self.local, "selected", False), True
        try:
            yield
        finally:
            self.local.selected = earlier

    def new_stream(self):
        self.streams.append(stream := Stream(self))
        return stream

    def synchronize(self):
        for stream in self.streams:
            stream.synchronize()

    def refuse_in_capture(self, what):
        if self.current.capture:
            self.current.capture.broken = True
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({what})")

    def end_allocating(self, pool):
        if pool not in self.allocating:
            raise RuntimeError("endAllocatePool: not currently recording to mempool_id")
        self.allocating.remove(pool)

    def pinned(self, size):
        buffer = torch.full((size,), 77, dtype=torch.uint8)
        with self.lock:
            self._pinned.add(buffer.untyped_storage())
        return buffer

    def copy(self, target, source, non_blocking=False):
        if not (non_blocking and source.untyped_storage() in self._pinned):
            return _copy(target, source, non_blocking)
        return self._later(target, source)

    def as_strided_copy(self, source, *layout):
        view = source.as_strided(*layout)
        return self._later(torch.empty(view.shape, dtype=view.dtype), view)

    def record_stream(self, tensor, stream):
        with self.lock:
            storage = tensor.untyped_storage()
            if storage not in self._recorded:
                self._recorded.add(storage)
                self._count(size := storage.nbytes())
                weakref.finalize(storage, stream.add, lambda: self._count(-size)).atexit = False

    def _later(self, target, source):
        target.untyped_storage().fill_(RUBBISH)
        self.current.add(lambda: _copy(target.data, source))
        return target

    def _count(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)
