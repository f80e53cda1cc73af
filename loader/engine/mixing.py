"""Telling the user when batches are not mixed. It goes by the labels that chunks really have."""

import math
import warnings

import numpy as np

from loader.engine.options import Schedule
from loader.engine.survey import Survey, label_keys

WELL_MIXED = 1.25
# The most labels of a chunk that are looked at.
SAMPLE = 2**16
_FEWEST_MISPLACED = 12


def spread_of(labels: np.ndarray, survey: Survey, chances: np.ndarray | None, batch_size: int) -> float:
    """How far batches drawn from `labels` are from the view's class shares, over independent draws.

    It is 1 unless the difference is beyond doubt.
    """
    weights = survey.weights if chances is None else survey.weights * chances[survey.positions]
    known, classes = np.unique(survey.keys, return_inverse=True)
    if not 1 < len(known) <= len(classes) // 8 or not weights.any() or not len(labels):
        return 1
    shares = np.bincount(classes, weights) / weights.sum()
    keys = label_keys(labels)
    found = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    gaps = np.bincount(found[known[found] == keys], minlength=len(known)) / len(keys) - shares
    same = (shares**2).sum()
    noise = 1 / len(keys) + (weights**2).sum() / weights.sum() ** 2
    if same > 1 - 1e-9 or np.abs(gaps).sum() / 2 < _FEWEST_MISPLACED * noise:
        return 1
    distance = (gaps**2).sum() / (1 - same)
    # Five standard deviations for two classes. More classes average each other out.
    if distance < noise * (1 + 24 / math.sqrt(max(1 / same - 1, 1))):
        return 1
    return math.sqrt(1 + (batch_size - 1) * (distance - noise))


class Watch:
    """Any thread reports what it finds, and the trainer's thread warns, once.

    Attributes:
        done: whether there is no more need to look.
        pending: the warning that is still to be given.
    """

    def __init__(self) -> None:
        self.done = False
        self.pending = ""

    def report(self, spread: float, schedule: Schedule, sequential: bool) -> None:
        if spread <= WELL_MIXED or self.done:
            return
        cause, cure = "the classes lie in more places than a chunk can draw from", ""
        if sequential:
            cause = (
                "the classes lie apart in files or row groups that must be read front to back, and only "
                f"{schedule.cursors} of those can be open at once"
            )
            cure = ", write smaller row groups, or save() the dataset once and open that"
        self.done = True
        self.pending = (
            f"The batches are not well mixed: their class shares vary {spread:.1f} times as much as by "
            f"chance, because {cause}. Raise chunk_size (now {schedule.chunk_size:,}){cure}."
        )

    def warn(self) -> None:
        message, self.pending = self.pending, ""
        warnings.warn(message, stacklevel=3)
