"""What every dataset can do. A dataset is a kind of data and a selection of its examples."""

import copy
import operator
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from loader import cuts, views
from loader.engine.batch import Batch
from loader.engine.block import KEPT, LABELS, LAST, WEIGHTS, owner
from loader.engine.chance import key
from loader.engine.chunks import is_header
from loader.engine.kind import Kind
from loader.engine.selection import Selection
from loader.engine.single import single_batch
from loader.errors import DataError, missing_name, whole_number
from loader.scaling import scaler_for


class Dataset:
    """Examples with ids. `Dataset(kind)` opens a `Kind` of your own.

    An id is an example's row number in the dataset as opened. Methods that choose examples return
    views, which share the data and keep the ids.
    """

    def __init__(self, kind: Kind) -> None:
        self._selection = Selection(kind)

    def __len__(self) -> int:
        return len(self._selection)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Example `index` of this view, unscaled: its fields, `id`, `label`, `weight` and kept columns."""
        selection = self._selection
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} examples")
        position = operator.index(index) % len(self)
        ids = selection.ids(range(position, position + 1))
        segment = owner(selection.first_ids, ids[0])
        block = selection.kind.cursor(segment)(ids - selection.first_ids[segment])()
        factor = 1 if selection.weights is None else selection.weights[position]
        return {
            **{name.removeprefix(KEPT): values[0] for name, values in block.items() if name.startswith(KEPT)},
            **copy.deepcopy(
                selection.kind.example({k: v for k, v in block.items() if not is_header(k) and k != LAST})
            ),
            "id": int(ids[0]),
            "label": block[LABELS][0].copy() if LABELS in block else None,
            "weight": float(block.get(WEIGHTS, [1])[0] * factor),
        }

    def __repr__(self) -> str:
        total = int(self._selection.first_ids[-1])
        count = f"{len(self):,}" if len(self) == total else f"{len(self):,} of {total:,}"
        phrases = [f"{count} example{'s' * (total != 1)}", *self._details()]
        return f"<{type(self).__name__}: {', '.join(phrases)}>"

    @property
    def ids(self) -> np.ndarray:
        """The ids in this view: int64 (len,), ascending."""
        return self._selection.ids(range(len(self)))

    def locate(self, ids: Any) -> Any:
        """The `(file, row)` of an id, or a list of them for an array or tensor of ids.

        Rows count from 0 in each file. The file is `None` for data in memory.
        """
        wanted = np.asarray(ids.tolist() if hasattr(ids, "tolist") else ids)
        firsts = self._selection.first_ids
        places = []
        for number in map(operator.index, wanted.reshape(-1).tolist()):
            if not 0 <= number < firsts[-1]:
                hint = "; -1 marks a filler row, so pass batch.ids[batch.mask]" if number == -1 else ""
                raise IndexError(f"there is no id {number} among {firsts[-1]} examples{hint}")
            segment = owner(firsts, number)
            places.append(self._selection.kind.locate(segment, number - int(firsts[segment])))
        return places if wanted.ndim else places[0]

    def split(self, *fractions: float, seed: int = 0, by: str | None = None) -> tuple[Self, ...]:
        """Disjoint random views, one a fraction, which cover this one if the fractions sum to 1.

        Class shares are kept where labels are classes. Examples with the same value in the column
        `by` stay together; the sizes are then approximate.
        """
        views.check_fractions(fractions)
        seed = whole_number("seed", seed)
        classes = self._classes_or_one(self._targets())
        if by is None or not len(self):
            parts = views.parts_of(classes, fractions, seed)
        else:
            parts = views.parts_by_group(self._column(by), classes, fractions, seed)
        return tuple(self._view(self._selection.subset(parts == p)) for p in range(len(fractions)))

    def head(self, n: int, per_class: bool = False) -> Self:
        """A view of the first `n` examples, or of the first `n` of each class."""
        n = whole_number("n", n, 0)
        if per_class:
            return self._view(self._selection.subset(views.first_of_each(self._classes("head"), n)))
        return self._view(self._selection.head(n))

    def where(self, expression: pc.Expression) -> Self:
        """A view of the examples for which a `pyarrow.compute` expression is true.

        For example `pc.field("jet_pt") > 600`. Only the columns that it names are read.
        """
        return self._view(self._selection.subset(cuts.passing(self._selection, expression)))

    def balanced(self, seed: int = 0) -> Self:
        """A view with as many random examples of each class as the rarest class has."""
        classes = self._classes("balanced")
        count = int(np.bincount(classes).min()) if len(self) else 0
        chosen = views.at_random(classes, count, key(whole_number("seed", seed), "balanced"))
        return self._view(self._selection.subset(chosen))

    def reweighted(self, column: str, bins: int | Sequence[float] | np.ndarray) -> Self:
        """A view whose weights make the histogram of `column` flat within each class.

        `bins` is a number of equal bins, or their edges. Existing weights are taken into account, and
        each class keeps its total. Examples outside the edges get weight 0, with a warning.
        """
        if not len(self):
            return self
        values = self._column(column).astype(np.float64)
        self._refuse(~np.isfinite(values), f"column {column!r} is not finite")
        edges = np.histogram_bin_edges(values, bins)
        if len(edges) < 2:
            raise ValueError(f"bins must be a number or at least two edges, not {bins!r}")
        outside = int(((values < edges[0]) | (values > edges[-1])).sum())
        if outside:
            warnings.warn(
                f"{outside:,} of {len(self):,} examples have {column} outside [{edges[0]:g}, {edges[-1]:g}] "
                "and get weight 0. Cut them with where(), or widen the bins.",
                stacklevel=2,
            )
        targets = self._targets()
        weights = targets.get(WEIGHTS, np.ones(len(self))).astype(np.float64)
        if self._selection.weights is not None:
            weights *= self._selection.weights
        factors = views.flattening(values, edges, self._classes_or_one(targets), weights)
        return self._view(self._selection.weighted(factors))

    def batch(self, layout: str = "padded", scaler: Any = None, like: Batch | None = None) -> Any:
        """All of a small dataset as one batch on the CPU, by ascending id, made without threads.

        `like` is a batch of the fixed layout whose shape to take. Data that does not fit it raises.
        """
        return single_batch(self._selection, layout, scaler_for(scaler, self._column_names()), like)

    def _details(self) -> list[str]:
        """Phrases for `repr`, after the number of examples."""
        return []

    def _column_names(self) -> list[str]:
        """The columns that the features come from, in order, where they have names."""
        return []

    def _view(self, selection: Selection) -> Self:
        view = copy.copy(self)
        view._selection = selection
        return view

    def _targets(self) -> dict[str, np.ndarray]:
        parts = [self._selection.kind.targets(segment, rows) for segment, rows in self._selection.segments()]
        return {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}

    def _classes_or_one(self, targets: dict[str, np.ndarray]) -> np.ndarray:
        """Each example's class number; all 0 unless the labels are classes."""
        return (
            views.class_numbers(targets[LABELS]) if _has_classes(targets) else np.zeros(len(self), np.int32)
        )

    def _classes(self, method: str) -> np.ndarray:
        targets = self._targets()
        if len(self) and not _has_classes(targets):
            raise ValueError(f"{method} needs class labels (integers or Booleans), and this dataset has none")
        return self._classes_or_one(targets)

    def _column(self, name: str) -> np.ndarray:
        kind = self._selection.kind
        if name not in kind.schema.names:
            raise missing_name(repr(self), "per-example column", name, kind.schema.names)
        parts = [
            kind.columns(segment, rows, [name]).column(0) for segment, rows in self._selection.segments()
        ]
        self._refuse(
            np.concatenate([part.is_null().to_numpy() for part in parts]), f"column {name!r} is null"
        )
        return np.concatenate([part.to_numpy() for part in parts])

    def _refuse(self, faulty: np.ndarray, cause: str) -> None:
        if faulty.any():
            file, row = self.locate(self._selection.ids(np.flatnonzero(faulty))[0])
            raise DataError(f"{file or 'data in memory'}, row {row}: {cause}")


def _has_classes(targets: dict[str, np.ndarray]) -> bool:
    return LABELS in targets and targets[LABELS].dtype.kind in "biu"
