"""Where the classes lie in a view, from a seeded sample of its labels.

It asks the kind for nothing but labels, so it works alike for every format, label and cut.
"""

import hashlib
import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from loader.fields.block import LABELS
from loader.kind import has_own_targets
from loader.order.random import key, spread
from loader.order.selection import Selection

MIXED = -1

_SAMPLES = 2**16
# For a kind that must read whole examples to tell their labels.
_COSTLY_SAMPLES = 2**12
# Enough to tell a segment of one class out of two from a mixed one.
_SAMPLES_A_SEGMENT = 32
_MOST_SEGMENTS = 2**13
_WIDEST_LABEL = 1024
# A run of equal labels counts as a stretch of one class if chance would give it in one survey of so many.
_SIGNIFICANCE = 1000


class Survey(NamedTuple):
    """The sample, and the stretches of the view that it shows.

    Attributes:
        positions, keys, weights: each sampled example, its `label_keys`, and how many examples it stands for.
        starts, labels: each stretch's first position, and its class number or `MIXED`.
        classes: how many classes have stretches of their own.
    """

    positions: np.ndarray
    keys: np.ndarray
    weights: np.ndarray
    starts: np.ndarray
    labels: np.ndarray
    classes: int

    def class_of(self, firsts: Any, lasts: Any) -> np.ndarray:
        """The class of all examples from each first position to its last, or `MIXED`."""
        first, last = (np.searchsorted(self.starts, ends, "right") - 1 for ends in (firsts, lasts))
        return np.where(first == last, self.labels[first], MIXED)

    def digest(self) -> str:
        return hashlib.sha256(np.r_[self.starts, self.labels].astype("<i8").tobytes()).hexdigest()[:16]


NO_SURVEY = Survey(np.zeros(0, int), np.zeros(0), np.zeros(0), np.zeros(1, int), np.full(1, MIXED), 0)
_surveys: WeakKeyDictionary[Selection, Survey] = WeakKeyDictionary()


def survey_of(selection: Selection) -> Survey:
    """A view's survey, which is taken only once."""
    if selection not in _surveys:
        _surveys[selection] = _survey(selection)
    return _surveys[selection]


def label_keys(labels: np.ndarray) -> np.ndarray:
    """A uint64 hash of each example's label. It does not depend on the labels' numeric type."""
    keys = np.zeros(len(labels), np.uint64)
    for column in labels.reshape(len(labels), -1).T:
        keys ^= column.astype(np.float64).view(np.uint64)
        keys ^= keys >> np.uint64(31)
        keys *= np.uint64(0x9E3779B97F4A7C15)
    return keys


def _survey(selection: Selection) -> Survey:
    kind, firsts = selection.kind, selection.first_positions
    cheap = has_own_targets(kind)
    wanted = _SAMPLES if cheap else _COSTLY_SAMPLES
    filled = np.flatnonzero(np.diff(firsts))
    samples: list[tuple[np.ndarray, ...]] = []
    for segment in filled[spread(len(filled), _MOST_SEGMENTS, key("segments"))].tolist():
        size = int(firsts[segment + 1] - firsts[segment])
        count = min(max(wanted * size // len(selection), _SAMPLES_A_SEGMENT), size)
        reach = size if cheap or not selection.sequential[segment] else count
        positions = firsts[segment] + spread(reach, count, key("survey", segment))
        rows = selection.ids(positions) - selection.first_ids[segment]
        if not samples and not _could_be_classes(kind.targets(segment, rows[:1]).get(LABELS)):
            return NO_SURVEY
        # What lies between two samples goes to the nearer, and never across the end of a segment.
        starts = np.r_[firsts[segment] if samples else 0, (positions[:-1] + positions[1:] + 1) // 2]
        keys = label_keys(kind.targets(segment, rows)[LABELS])
        samples.append((positions, keys, np.full(count, size / count), starts))
    if not samples:
        return NO_SURVEY
    positions, keys, weights, starts = map(np.concatenate, zip(*samples, strict=True))
    labels = _pure_classes(keys)
    changes = np.flatnonzero(np.diff(labels, prepend=MIXED - 1))
    classes = len(np.unique(labels[labels != MIXED]))
    return Survey(positions, keys, weights, starts[changes], labels[changes], classes)


def _could_be_classes(labels: Any) -> bool:
    return isinstance(labels, np.ndarray) and labels.dtype.kind in "biuf" and labels.size <= _WIDEST_LABEL


def _pure_classes(keys: np.ndarray) -> np.ndarray:
    """Each sample's class number if it lies in a run of its class too long to be chance, or else `MIXED`."""
    _, classes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    lengths = np.diff(starts, append=len(keys))
    surprise = (lengths - 1) * np.log(len(keys) / sizes[classes[starts]])
    return np.where(np.repeat(surprise > math.log(_SIGNIFICANCE * len(keys)), lengths), classes, MIXED)
