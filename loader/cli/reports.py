"""What `inspect` and `bench` print."""

import time
from itertools import islice
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from loader.batch_loader import BatchLoader
from loader.cli import plots
from loader.engine.block import FEATURES, LABELS
from loader.engine.chance import permutation
from loader.engine.epochs import Epochs, schedule_for
from loader.engine.options import Position
from loader.engine.passes import sample
from loader.engine.selection import Selection
from loader.errors import require, whole_number
from loader.trees.capacities import SAMPLE_SIZE, Capacities
from loader.trees.copying import count_nodes, pick
from loader.trees.forest import INNER
from loader.trees.kind import TreeDataset

_MIXING_BATCHES = 20_000
_CLASSES_SHOWN = 20
_WELL_MIXED = 1.3


def inspect(dataset: TreeDataset, batch_size: int, chunk_size: int | None, plot: str | None) -> None:
    """Counts and classes are of all examples. Sizes and padding are of a sample."""
    if plot:
        require("matplotlib", "plot")
    selection = dataset._selection
    whole_number("the batch size", batch_size, 1)
    chunk_size = (
        selection.kind.chunk_size if chunk_size is None else whole_number("the chunk size", chunk_size, 1)
    )
    print(dataset)
    _line("columns", ", ".join(selection.kind.schema.names) or "none")
    _classes(selection, batch_size, chunk_size)

    block = sample(selection, 0, max(SAMPLE_SIZE, batch_size))
    features, offsets = block[FEATURES]
    _line("features", f"{features.shape[1]} a node, {features.dtype}")
    for name, found in (("nodes", np.diff(offsets)), ("depth", np.diff(block[INNER].offsets))):
        _line(name, f"mean {found.mean():.1f}, from {found.min()} to {found.max()}, in {len(found):,} trees")
    order = permutation(len(offsets) - 1, 0)
    starts = range(0, max(len(order) - batch_size, 0) + 1, batch_size)
    batches = [count_nodes(pick(block, order[start : start + batch_size])) for start in starts]
    capacities = Capacities(block, batch_size)
    nodes = sum(counts.sum() for counts in batches)
    padded = nodes / sum(counts.shape[1] * counts.sum(axis=0).max() for counts in batches)
    fixed = nodes / sum(capacities.slots(counts).sum() for counts in batches)
    fills = {"padded": padded, "fixed": fixed, "packed": 1}
    offered = [f"{layout} {fill:.0%}" for layout, fill in fills.items() if layout in selection.kind.layouts]
    _line("fill", f"{', '.join(offered)}, at batch size {batch_size}")
    if plot:
        plots.draw(dataset[0], batches[0], capacities.slots(batches[0]), plot)
        print(f"drew {plot}")


def _line(name: str, text: str) -> None:
    print(f"{name:<10}{text}")


def _classes(selection: Selection, batch_size: int, chunk_size: int) -> None:
    parts = []
    with tqdm(desc="labels", total=len(selection), leave=False, disable=None) as bar:
        for rows, targets in selection.targets():
            found = targets.get(LABELS)
            if found is None or found.dtype.kind == "f" or found.ndim > 1:
                bar.close()
                return _line("classes", "none")
            parts.append(found)
            bar.update(len(rows))
    labels = np.concatenate(parts)
    classes, counts = np.unique(labels, return_counts=True)
    shares = [f"{c}: {n:,} ({n / len(labels):.1%})" for c, n in zip(classes, counts, strict=True)]
    more = f", and {len(shares) - _CLASSES_SHOWN:,} more" if len(shares) > _CLASSES_SHOWN else ""
    _line("classes", ", ".join(shares[:_CLASSES_SHOWN]) + more)
    _line("mixing", _mixing(selection, np.searchsorted(classes, labels), counts, batch_size, chunk_size))


def _mixing(
    selection: Selection, classes: np.ndarray, counts: np.ndarray, batch_size: int, chunk_size: int
) -> str:
    """How much class shares vary between the batches of an epoch, against independent draws."""
    if len(counts) < 2 or len(classes) < 2 * batch_size:
        return "nothing to mix"
    epochs, start = (
        Epochs(selection),
        Position(schedule_for(selection, batch_size, chunk_size, drop_last=True)),
    )
    shares = counts / len(classes)
    every = max(epochs.length(start) // _MIXING_BATCHES, 1)
    spreads = []
    for load in islice(epochs.loads(start), 0, None, every):
        positions = load.chunk.slots()[load.chunk.order()]
        for batch in classes[positions].reshape(-1, batch_size):
            spreads.append(((np.bincount(batch, minlength=len(counts)) / batch_size - shares) ** 2).sum())
    ratio = np.sqrt(np.mean(spreads) * batch_size / (shares * (1 - shares)).sum())
    advice = "good" if ratio <= _WELL_MIXED else "poor: raise it, or convert the files"
    return f"class shares vary {ratio:.2f} times as much as by chance at chunk size {chunk_size:,} ({advice})"


def bench(dataset: TreeDataset, epochs: int, options: dict[str, Any]) -> None:
    """Time the loader alone, after a first small run that compiles or loads the kernels."""
    whole_number("the number of epochs", epochs, 1)
    print(dataset)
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
            print(
                f"epoch {epoch}: {len(dataset) / seconds:,.0f} jets/s to {batches.device}, in {seconds:.2f} s"
            )
