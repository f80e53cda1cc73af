"""A stand-in for a GPU: under it, the CPU counts as one, with streams and with capture.

It replaces torch's lowest CUDA calls, so the loader's code and `torch.cuda.graph` run unchanged. It shows
faults of logic and of order. It says nothing about speed, or about what CUDA itself accepts.
"""

import contextlib
import sys
from functools import partial
from unittest import mock

import torch

from loader.runtime import device
from tests.standin import capture, streams


@contextlib.contextmanager
def pretend_gpu():
    gpu = streams.Gpu()
    replacements = {
        device: {"_GPU": "cpu"},
        device.CudaTransfer: {"_pinned": lambda _, size: gpu.pinned(size)},
        torch.cuda: {
            "Stream": lambda *_, **__: gpu.new_stream(),
            "Event": lambda **_: streams.Event(gpu),
            "CUDAGraph": partial(capture.Graph, gpu),
            "current_stream": lambda _=None: gpu.current,
            "stream": partial(streams.Using, gpu),
            "device": lambda _: gpu.selected(),
            "synchronize": lambda _=None: gpu.synchronize(),
            "empty_cache": lambda: None,
            "graph_pool_handle": capture.Pool,
            "is_current_stream_capturing": lambda: gpu.current.capture is not None,
            "_sleep": lambda _: None,
        },
        torch._C: {
            "_host_emptyCache": lambda: None,
            "_cuda_endAllocateToPool": lambda _, pool: gpu.end_allocating(pool),
            "_cuda_clearCublasWorkspaces": gpu.workspaces.clear,
            "_cuda_releasePool": lambda _, pool: None,
        },
        torch.Tensor: {
            "copy_": lambda *arguments, **options: gpu.copy(*arguments, **options),
            "record_stream": lambda tensor, stream: gpu.record_stream(tensor, stream),
            **{name: capture.host_read(name) for name in ("tolist", "numpy", "cpu")},
        },
        torch: {"as_strided_copy": gpu.as_strided_copy},
    }
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.optim.") and hasattr(module, "_get_capturable_supported_devices"):
            replacements[module] = {"_get_capturable_supported_devices": lambda **_: ["cpu"]}
    with contextlib.ExitStack() as stack:
        for owner, members in replacements.items():
            stack.enter_context(mock.patch.multiple(owner, create=True, **members))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # The work comes in pieces too small to share.
        yield gpu
