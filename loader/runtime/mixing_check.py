"""The warning that batches are not well mixed, which is judged by the labels that chunks really have."""

import math
from typing import NamedTuple

import numpy as np

from loader.order.epochs import Epochs
from loader.order.position import Position, Schedule
from loader.order.survey import Survey, label_keys
from loader.runtime.notices import Notices

WELL_MIXED = 1.25
# The most labels of a chunk that are looked at.
SAMPLE = 2**16
_FEWEST_MISPLACED = 12


class _Shares(NamedTuple):
    """A view's classes by their keys, and their shares. `noise` is one over the survey's effective size."""

    keys: np.ndarray
    shares: np.ndarray
    noise: float

    @classmethod
    def of(cls, survey: Survey, chances: np.ndarray | None) -> "_Shares | None":
        """`None` unless the labels are classes, and there are several."""
        weights = survey.weights if chances is None else survey.weights * chances[survey.positions]
        keys, classes = np.unique(survey.keys, return_inverse=True)
        totals = np.bincount(classes, weights)
        if np.count_nonzero(totals) < 2 or len(keys) > len(classes) // 8:
            return None
        return cls(keys, totals / totals.sum(), (weights**2).sum() / totals.sum() ** 2)

    def spread(self, labels: np.ndarray, batch_size: int) -> float:
        """The spread of class shares in batches drawn from `labels`, over that of a multinomial sample.

        It is 1 unless the labels differ significantly from these shares.
        """
        keys, counts = np.unique(label_keys(labels), return_counts=True)
        _, mine, theirs = np.intersect1d(self.keys, keys, assume_unique=True, return_indices=True)
        gaps = -self.shares
        gaps[mine] += counts[theirs] / len(labels)
        same, noise = (self.shares**2).sum(), 1 / len(labels) + self.noise
        if same == 1 or np.abs(gaps).sum() / 2 < _FEWEST_MISPLACED * noise:
            return 1
        distance = (gaps**2).sum() / (1 - same)
        # Five standard deviations for two classes. More classes average each other out.
        if distance < noise * (1 + 24 / math.sqrt(max(1 / same - 1, 1))):
            return 1
        return math.sqrt(1 + (batch_size - 1) * (distance - noise))


class MixingCheck:
    """Compares each chunk's labels with the survey, on any thread."""

    def __init__(self, epochs: Epochs, notices: Notices) -> None:
        self._notices = notices
        self._epochs = epochs
        self._shares: _Shares | None = None
        self._done = False

    def check(self, position: Position, labels: np.ndarray, order: np.ndarray) -> None:
        """Check a chunk's labels, which `order` puts into batches."""
        epochs = self._epochs
        # What a resume leaves of an epoch need not have the classes in the view's shares.
        if self._done or position.earlier or not len(order) or not epochs.needs_survey(position):
            return
        chances = epochs.resampling and epochs.resampling.chances
        self._shares = shares = self._shares or _Shares.of(epochs.survey(position), chances)
        if shares is None:
            self._done = True
            return
        spread = shares.spread(labels[order[:SAMPLE]], position.schedule.batch_size)
        if spread > WELL_MIXED:
            self._done = True
            self._notices.add(
                "mixing",
                f"The batches are not well mixed: their class shares vary {spread:.1f} times as much as by "
                f"chance, because {self._cause_and_cure(position.schedule)}.",
            )

    def _cause_and_cure(self, schedule: Schedule) -> str:
        selection, larger = self._epochs.selection, f"Raise chunk_size (now {schedule.chunk_size:,})"
        streamed = np.count_nonzero(selection.sequential & (np.diff(selection.first_positions) > 0))
        if not streamed:
            return f"the classes lie in more places than a chunk can draw from. {larger}"
        cause = "the rows are sorted by class within a file or row group that must be read front to back"
        if streamed > schedule.cursors:
            cause = (
                f"the classes lie apart in {streamed:,} files or row groups that must be read front to back, "
                f"and only {schedule.cursors} of those can be open at once"
            )
        return f"{cause}. {larger}, write smaller row groups, or save() the dataset once and open that"
