"""The streams, the memory pool and the capture itself."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

import torch

_graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()
# torch's allocators may go on referring to a graph whose capture has failed, so its emptied object is kept.
_failed: list[torch.cuda.CUDAGraph] = []
_CAPTURABLE_ADVICE = "This instance was constructed with capturable=True"


class Capturer:
    """Captures graphs into one memory pool. They run in turn, and their outputs are copied at once."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._side = torch.cuda.Stream(device)
        self._last = torch.cuda.current_stream(device)
        self._sharing: WeakSet[torch.cuda.CUDAGraph] = WeakSet()

    def wait_for_last_step(self) -> None:
        """Order this step after the last one, even if the caller has changed streams."""
        current = torch.cuda.current_stream(self._device)
        if current != self._last:
            current.wait_stream(self._last)
            self._last = current

    def run_eagerly(self, run: Callable[[], Any]) -> Any:
        """Run on the stream of the capture, so that what is set up lazily is set up for that stream."""
        self._side.wait_stream(self._last)
        try:
            # The device comes first: leaving a stream would otherwise make a context on the current GPU.
            with torch.cuda.device(self._device), torch.cuda.stream(self._side), warnings.catch_warnings():
                warnings.filterwarnings("ignore", _CAPTURABLE_ADVICE)  # It does not apply to a warm-up.
                return run()
        finally:
            self._last.wait_stream(self._side)

    def capture(self, run: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
        """Record the GPU's work without doing it."""
        with _no_collection(), torch.cuda.device(self._device):
            sharer = next(iter(self._sharing), None)  # A pool can be used only while it has a graph.
            graph, pool = torch.cuda.CUDAGraph(), sharer.pool() if sharer else torch.cuda.graph_pool_handle()
            try:
                with self._capturing(graph, pool):
                    result = run()
            except BaseException:
                self._recover(graph, pool)
                raise
        self._sharing.add(graph)
        _graphs.add(graph)
        return graph, result

    @contextmanager
    def _capturing(self, graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
        # When a capture fails, torch does not go back to the caller's stream, so the outer context does.
        # In the default error mode, the loader's copies in other threads would make the capture fail.
        with (
            _own_workspace(),
            torch.cuda.stream(self._side),
            torch.cuda.graph(graph, pool=pool, stream=self._side, capture_error_mode="thread_local"),
        ):
            yield

    def _recover(self, graph: torch.cuda.CUDAGraph, pool: Any) -> None:
        """Give up the graph's memory, and take the allocator and the random generator out of capture mode."""
        _failed.append(graph)
        self._sharing.clear()
        with suppress(RuntimeError):  # The first call raises if the capture did end.
            torch._C._cuda_endAllocateToPool(self._device.index, pool)
            torch._C._cuda_releasePool(self._device.index, pool)
        with suppress(RuntimeError):
            graph.reset()
        # Only the end of a capture resets the generator.
        with suppress(RuntimeError), self._capturing(torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()):
            torch.zeros(1, device=self._device)


@contextmanager
def _own_workspace() -> Iterator[None]:
    """Make cuBLAS take its workspace from the graph's pool, as torch's compiler does for its graphs.

    torch frees a stream's workspace along with any graph of that stream. One left from the warm-up would be
    freed under the other graphs.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause garbage collection, since destroying an old graph during a capture breaks the capture."""
    enabled, ours = gc.isenabled(), list(_graphs)  # Held, since the step may start a collection itself.
    gc.disable()
    try:
        yield
    finally:
        ours.clear()
        if enabled:
            gc.enable()
