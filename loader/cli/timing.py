"""What `bench` measures."""

import time
from typing import Any

import torch
from tqdm.auto import tqdm

from loader.batch_loader import BatchLoader
from loader.cli.terminal import say
from loader.dataset import Dataset


def bench(dataset: Dataset, unit: str, epochs: int, options: dict[str, Any]) -> None:
    """Time the loader alone, after a first small run that compiles or loads the kernels."""
    try:
        warm_up = BatchLoader(dataset.head(2), **options)
    except RuntimeError as error:  # No such device.
        raise ValueError(error) from None
    with warm_up:
        list(warm_up)
    with BatchLoader(dataset, **options) as batches:
        for epoch in range(1, epochs + 1):
            began = time.perf_counter()
            for _ in tqdm(batches, f"epoch {epoch}", leave=False, unit=" batches", disable=None):
                pass
            if batches.device.type == "cuda":
                torch.cuda.synchronize(batches.device)
            seconds = time.perf_counter() - began
            rate = len(dataset) / seconds
            say(f"epoch {epoch}: {rate:,.0f} {unit}/s to {batches.device}, in {seconds:.2f} s")
