"""The `classes` and `mixing` lines of `inspect`. They take one or two bytes of memory an example."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from loader.cli import terminal
from loader.fields.block import LABELS, Block
from loader.order.epochs import Epochs, schedule_for
from loader.order.position import Position
from loader.order.selection import Selection, as_index
from loader.order.survey import label_keys
from loader.runtime import mixing_check
from loader.runtime.notices import Notices
from loader.views import splitting

_MOST_CLASSES = 2**16
_MOST_DRAWN_CLASSES = 10
_WIDEST_LABEL = 1024
_STEP_VALUES = 2**17
# A single chunk is always well mixed, and simulating a large one would take 8 bytes an example.
_MOST_SIMULATED_IN_ONE_CHUNK = 2**20
# Float and vector labels count as classes if each value occurs at least this often, on average.
_REPEATS = 8


class Classes(NamedTuple):
    """The distinct labels, their counts, and each example's index into `labels`."""

    labels: np.ndarray
    counts: np.ndarray
    numbers: np.ndarray


def report(selection: Selection, batch_size: int, chunk_size: int) -> None:
    classes = classes_of(selection)
    if isinstance(classes, str):
        return terminal.line("classes", classes)
    order = np.lexsort(classes.labels.reshape(len(classes.labels), -1).T[::-1])
    names = (_name(selection, label) for label in classes.labels[order])
    terminal.line("classes", terminal.shares(names, classes.counts[order]))
    if len(classes.counts) < 2 or len(selection) < 2 * batch_size:
        return terminal.line("mixing", "nothing to mix")
    if _MOST_SIMULATED_IN_ONE_CHUNK < len(selection) <= chunk_size:
        return terminal.line(
            "mixing", f"all examples are shuffled together at chunk size {chunk_size:,} (good)"
        )
    ratio, margin, warning = _simulate_epoch(selection, classes, batch_size, chunk_size)
    verdict = "good" if ratio - margin <= mixing_check.WELL_MIXED else "uneven, but too little for a warning"
    terminal.line(
        "mixing",
        f"class shares vary {ratio:.2f} times as much as by chance at chunk size {chunk_size:,} "
        f"({'poor' if warning else verdict})",
    )
    if warning:
        terminal.line("warning", warning)


def groups(selection: Selection, block: Block) -> dict[str, np.ndarray]:
    """A mask for each class of a block, by its name, if there are at least two and few enough to draw."""
    labels = block.get(LABELS)
    if labels is None or labels.ndim > 1 or not 1 < len(found := np.unique(labels)) <= _MOST_DRAWN_CLASSES:
        return {}
    return {_name(selection, label): labels == label for label in found}


def _name(selection: Selection, label: Any) -> str:
    names = selection.kind.classes
    return str(names[label] if names and label.ndim == 0 else label.tolist() if label.ndim else label)


def classes_of(selection: Selection) -> Classes | str:
    """The classes, or why there are none."""
    numbers = np.empty(len(selection), np.uint8)
    known: dict[int, int] = {}
    distinct: list[np.ndarray] = []
    for first, labels in _labels(selection):
        if labels is None:
            return "none"
        if labels[0].size > _WIDEST_LABEL:
            return f"none: a label has {labels[0].size:,} values"
        keys = labels if labels.ndim == 1 and labels.dtype.kind != "f" else label_keys(labels)
        found, places, which = np.unique(keys, return_index=True, return_inverse=True)
        distinct.append(labels[places[[key not in known for key in found.tolist()]]])
        own = np.array([known.setdefault(key, len(known)) for key in found.tolist()])
        if len(known) > _MOST_CLASSES // min(labels[0].size, 16):
            return f"none: the labels have more than {len(known) - 1:,} distinct values"
        numbers = numbers.astype(np.min_scalar_type(len(known) - 1), copy=False)
        numbers[first : first + len(labels)] = own[which]
    labels = np.concatenate(distinct)
    if (labels.dtype.kind == "f" or labels.ndim > 1) and len(labels) * _REPEATS > len(selection):
        return f"none: the labels have {len(labels):,} distinct values"
    return Classes(labels, splitting.totals(numbers), numbers)


def _labels(selection: Selection) -> Iterator[tuple[int, np.ndarray | None]]:
    """The labels in pieces of bounded size, each with the position of its first."""
    with tqdm(desc="labels", total=len(selection), leave=False, disable=None) as bar:
        for positions, targets in selection.targets():
            labels = targets.get(LABELS)
            step = len(positions) if labels is None else max(_STEP_VALUES // labels[0].size, 1)
            for start in range(0, len(positions), step):
                yield positions[start], None if labels is None else labels[start : start + step]
            bar.update(len(positions))


def _simulate_epoch(
    selection: Selection, classes: Classes, batch_size: int, chunk_size: int
) -> tuple[float, float, str]:
    """Follow a loader's first epoch, without reading anything.

    Returns the spread of class shares between its batches, divided by that of independent draws; three
    standard errors of that ratio; and the warning that the loader would give, if any.
    """
    epochs, start = Epochs(selection), Position(schedule_for(selection, batch_size, chunk_size))
    notices = Notices()
    watch = mixing_check.MixingCheck(epochs, notices)
    shares = classes.counts / len(selection)
    distance = batches = 0.0
    for load in epochs.loads(start):
        joined = np.concatenate([classes.numbers[as_index(block.positions)] for block in load.blocks])
        # A chunk is shuffled uniformly, so its first batches are a fair sample of it.
        drawn = joined[load.chunk.order()[: max(mixing_check.SAMPLE, batch_size)]]
        watch.check(start, classes.labels, drawn)
        if whole := len(drawn) // batch_size:
            distance += _distance(drawn[: whole * batch_size].reshape(whole, -1), shares) * len(joined)
            batches += whole
    ratio = math.sqrt(max(distance, 0) / len(selection) * batch_size / (1 - (shares**2).sum()))
    return ratio, 3 * ratio / math.sqrt(2 * batches), "".join(notices.pending)


def _distance(batches: np.ndarray, shares: np.ndarray) -> float:
    """The mean squared distance of these batches' class shares from `shares`."""
    count, size = batches.shape
    cells = np.unique(batches + len(shares) * np.arange(count)[:, None], return_counts=True)[1]
    return float(((cells / size) ** 2).sum() / count - 2 * shares[batches].mean() + (shares**2).sum())
