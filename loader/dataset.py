"""What every dataset can do. A dataset is a kind of data and a selection of its examples."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow.compute as pc

from loader.columns.names import name_list, one_name
from loader.errors import flag, layout_name, missing_name, whole_number
from loader.fields.batch import Batch
from loader.fields.block import Block
from loader.fields.scaling import Scaling
from loader.kind import Kind, has_sizes
from loader.order.draw import MAX_DRAWN, Resampling
from loader.order.random import key
from loader.order.selection import Selection
from loader.recipe import Numbering, Recipe, check_validation, warn_of_conventions
from loader.runtime.passes import single_batch
from loader.runtime.source import Source
from loader.scaling import Part, Scaler, scaler_for
from loader.views import cuts, lookup, per_example, splitting, weighting


class ItemPlaces(NamedTuple):
    """The entries of a block that say where the items of one axis were stored.

    Attributes:
        positions, lengths: each item's place in its stored list, and the length of each example's list.
        kept: for each of the dataset's kept columns that is on this axis, its entry and Arrow type.
        doubt: a warning, if the places may not be those in the file that `locate` gives.
    """

    positions: str
    lengths: str
    kept: Mapping[str, tuple[str, Any]]
    doubt: str = ""


class Dataset:
    """Examples with ids. `Dataset(kind)` opens a `Kind` of your own.

    An id is an example's row number in the dataset as opened. Methods that choose examples return
    views, which share the data and keep the ids.
    """

    _resampling: Resampling | None = None
    _drawn: int | None = None  # The size given to `resampled`.
    _time_first = False  # Whether a batch's first axis is time, and its second the examples.

    def __init__(self, kind: Kind) -> None:
        if not hasattr(kind, "segment_sizes"):
            raise TypeError(
                f"Dataset takes an instance of a Kind that sets segment_sizes, not {type(kind).__name__}. "
                "For files, arrays and data frames, use loader.Table."
            )
        self._selection = Selection(kind)

    def __len__(self) -> int:
        return len(self._selection)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Example `index` of this view, unscaled: its fields, `id`, `label`, `weight` and kept columns."""
        return lookup.example(self._selection, lookup.position_of(index, len(self)))

    def __repr__(self) -> str:
        total = int(self._selection.first_ids[-1])
        count = f"{len(self):,}" if len(self) == total else f"{len(self):,} of {total:,}"
        phrases = [f"{count} example{'s' * (total != 1)}", *self._details()]
        if self._resampling is not None:
            phrases.append(f"resampled to {self._resampling.size:,}")
        return f"<{type(self).__name__}: {', '.join(phrases)}>"

    @property
    def ids(self) -> np.ndarray:
        """The ids in this view: int64 (len,), ascending."""
        return self._selection.ids(range(len(self)))

    @property
    def labels(self) -> np.ndarray | None:
        """Every example's label, in the order of `ids`, or `None` without labels. Each use reads them."""
        if len(self):
            return per_example.labels(self._selection)
        some = per_example.labels(Selection(self._selection.kind).head(1))
        return None if some is None else some[:0]

    @property
    def classes(self) -> list[Any] | None:
        """The names of the classes, so that label i is `classes[i]`, or `None` if they have no names."""
        names = self._selection.kind.classes
        return None if names is None else list(names)

    @property
    def recipe(self) -> dict[str, Any] | None:
        """How the dataset was opened, as plain JSON data for `reopen`. It is `None` for a kind of your own.

        It has the columns, types, classes and vocabularies. It names formulas, functions and cuts on items
        without storing them, and has no scaler or view.
        """
        recipe = self._recipe()
        return None if recipe is None else recipe.as_json()

    def locate(self, ids: Any) -> Any:
        """The `(file, row)` of an id, or a list of them for an array or tensor of ids.

        Rows count from 0 in each file. The file is `None` for data in memory.
        """
        return lookup.locate(self._selection, ids)

    def select(self, ids: Any) -> Self:
        """The view of these ids, given in any order. Each must be in this view, and be given once."""
        return self._view(self._selection.subset(lookup.mask_of(self._choosable(), ids)))

    def split(self, *fractions: float, seed: int = 0, by: str | None = None) -> tuple[Self, ...]:
        """Disjoint random views, one for each fraction. They cover this view if the fractions sum to 1.

        Class shares are kept where labels are classes. Examples with the same value in the column
        `by` stay together; the sizes are then approximate.
        """
        splitting.check_fractions(fractions)
        parts = self._parts(fractions, seed, by)
        return tuple(self._view(self._selection.subset(parts == p)) for p in range(len(fractions)))

    def folds(self, k: int, seed: int = 0, by: str | None = None) -> list[tuple[Self, Self]]:
        """k pairs of views, `(train, validation)`. Each example is in one validation part.

        Class shares are kept, and groups of the column `by` stay together, as in `split`.
        """
        if not 2 <= whole_number("k", k) <= min(len(self), 2**16 - 1):
            raise ValueError(f"k must be from 2 to the number of examples, {len(self):,}, not {k}")
        parts, subset = self._parts([1 / k] * k, seed, by), self._selection.subset
        if len(splitting.totals(parts).nonzero()[0]) < k:
            raise ValueError(f"column {by!r} has fewer than {k} distinct values, so a fold would be empty")
        return [(self._view(subset(parts != p)), self._view(subset(parts == p))) for p in range(k)]

    def head(self, n: int, per_class: bool = False) -> Self:
        """A view of the first `n` examples, or of the first `n` of each class."""
        n = whole_number("n", n, 0)
        selection = self._choosable()
        if flag("per_class", per_class):
            return self._view(selection.subset(splitting.first_of_each(self._class_targets("head")[0], n)))
        return self._view(selection.head(n))

    def where(self, expression: pc.Expression) -> Self:
        """A view of the examples for which a `pyarrow.compute` expression is true.

        For example `pc.field("jet_pt") > 600`. Only the columns that it names are read.
        """
        return self._view(self._selection.subset(cuts.passing(self._choosable(), expression)))

    def balanced(self, seed: int = 0, by: str | None = None) -> Self:
        """A view with as many random examples of each class as the rarest class has.

        With `by="weight"` it keeps every example, and scales the weights so that all classes have the
        same total. The total of all stays as it is.
        """
        selection, rng_key = self._choosable(), key(whole_number("seed", seed), "balanced")
        if by is not None and str(by) != "weight":
            raise ValueError(f'by must be None or "weight", not {by!r}')
        classes, weights = self._class_targets("balanced", weights=by is not None)
        if by is not None:
            return self._view(selection.weighted(weighting.balancing(classes, weights)))
        chosen = splitting.at_random(classes, int(splitting.totals(classes).min(initial=len(self))), rng_key)
        return self._view(selection.subset(chosen))

    def reweighted(
        self, columns: str | Sequence[str] | None = None, bins: Any = None, *, column: str | None = None
    ) -> Self:
        """A view whose weights make the histogram of one column, or of several, flat within each class.

        `bins` is a number of equal bins, or their edges. For several columns it is a list with one of those
        for each, or one number for all. Existing weights are taken into account, and each class keeps its
        total. Examples outside the edges get weight 0, with a warning. `column` is the same as `columns`.
        """
        selection, named = self._choosable(), column if columns is None else columns
        if named is None or bins is None:
            raise TypeError('reweighted takes columns and bins, as in reweighted("jet_pt", 20)')
        names = name_list(named, "columns")
        if isinstance(named, str) or not hasattr(bins, "__len__") or isinstance(bins, str):
            bins = [bins] * len(names)
        if not names or len(bins) != len(names):
            raise ValueError(f"bins must have an entry for each of the columns {names}, not {bins!r}")
        if not len(self):
            return self
        self._check_columns(names)
        return self._view(selection.weighted(weighting.flattening(selection, names, bins)))

    def resampled(self, size: int | None = None) -> Self:
        """A view whose training epochs draw `size` examples, in proportion to their absolute weights.

        `size` is `len` by default. Each example comes its expected number of times, rounded up or down, and
        its weight becomes its sign. Call this last: a split would put copies of one example on both sides.
        """
        selection = self._choosable()
        count = len(self) if size is None else whole_number("size", size, 1)
        if count > MAX_DRAWN:
            raise ValueError(f"an epoch can draw at most {MAX_DRAWN:,} examples, not {count:,}")
        weights = per_example.targets(selection, classes=False, weights=True).weights
        chances = np.ones(len(self), np.float32) if weights is None else np.abs(weights)
        if count and not 0 < chances.sum(dtype=np.float64) < np.inf:
            raise ValueError("resampled needs finite weights, and at least one example whose weight is not 0")
        view = self._view(selection)
        view._resampling, view._drawn = Resampling(count, chances), size
        return view

    def batch(self, layout: str = "padded", scaler: Any = None, like: Batch | None = None) -> Any:
        """All of a small dataset as one batch on the CPU, by ascending id, made without threads.

        `layout` and `scaler` are as for `BatchLoader`. `like` is a batch of the fixed layout whose shape to
        take, whatever `layout` says. Data that does not fit it raises.
        """
        if like is not None and getattr(like, "layout", None) != "fixed":
            raise ValueError('like must be a batch of the layout "fixed"')
        layout = layout if like is None else "fixed"
        self._check_layout(layout)
        scaler = self._matched(scaler)
        return single_batch(self._source(scaler, training=False), layout, scaler, like)

    def _details(self) -> list[str]:
        """Phrases for `repr`, after the number of examples."""
        return []

    def _column_names(self) -> list[str]:
        """The columns that the features come from, in order, where they have names."""
        return []

    def _parts_to_scale(self) -> dict[str, Part]:
        """The fields other than "features" that can be scaled, by their names in `Scaler.collections`."""
        return {}

    def _matched(self, scaler: Any) -> Scaler | None:
        """A user's `scaler=` as a `Scaler`, matched by name to this dataset's features."""
        return None if scaler is None else scaler_for(scaler, self._column_names(), self._parts_to_scale())

    def _rows_by_node(self, blocks: Iterable[Block]) -> tuple[np.ndarray, list[str] | None]:
        """The (T, N, d) values that a scaler for each node is fitted on, and the nodes' names."""
        raise ValueError(f"per_node is for a GraphSeries, not for a {type(self).__name__}")

    def _source(self, scaler: Scaling | None, training: bool) -> Source:
        """How this view's blocks are read. Only training is resampled or augmented."""
        kind = self._selection.kind
        scale = None if scaler is None else lambda block: kind.scale(block, scaler)
        return Source(self._selection, scale=scale, resampled=training and self._resampling is not None)

    def _item_places(self) -> dict[str, ItemPlaces]:
        """The `ItemPlaces` of each axis for which `predict` takes per-item outputs, by its name."""
        return {}

    def _with_places(self, source: Source) -> Source:
        """`source`, changed so that its blocks have the entries that `_item_places` names."""
        return source

    def _recipe(self) -> Recipe | None:
        return None

    def _recipe_of(self, kind: str, options: dict[str, Any], types: dict[str, str]) -> Recipe:
        numberings = {numbering.what: list(numbering.values) for numbering in self._numberings()}
        return Recipe(kind, options, types, numberings, self._conventions())

    def _numberings(self) -> list[Numbering]:
        """The lists whose order a trained model depends on, such as those of features and classes."""
        features = Numbering("features", "columns", self._column_names(), names=True)
        return [features, Numbering("classes", "classes", self.classes or ())]

    def _conventions(self) -> dict[str, str]:
        """Other properties of the files that affect the features' values. A change gets a warning."""
        return {}

    def _check_validation(self, validation: "Dataset") -> None:
        if validation._selection.kind is not self._selection.kind:
            check_validation(self._numberings(), validation._numberings())
            warn_of_conventions(self._conventions(), validation._conventions(), "The validation data")

    def _check_layout(self, layout: str) -> None:
        if layout not in (layouts := self._selection.kind.layouts):
            raise ValueError(f"{type(self).__name__} has the layouts {layouts}, not {layout_name(layout)}")

    def _has_sizes(self) -> bool:
        """Whether examples have sizes that a budget can count."""
        return has_sizes(self._selection.kind)

    def _check_columns(self, names: Sequence[str]) -> None:
        known = self._selection.kind.schema.names
        for name in names:
            if name not in known:
                raise missing_name(repr(self), "per-example column", name, known)

    def _choosable(self) -> Selection:
        """The selection, to make another view from. A resampled dataset refuses."""
        if self._resampling is not None:
            raise ValueError(
                "a resampled dataset has no further views, since copies of one example could end up on both "
                "sides of a split. Call resampled() last."
            )
        return self._selection

    def _view(self, selection: Selection) -> Self:
        view = copy.copy(self)
        view._selection, view._resampling = selection, None
        return view

    def _set_aside(self, fraction: float, seed: int) -> tuple[Self, Self]:
        """Split into training and validation views. Only training stays resampled."""
        rest, part = self._view(self._selection).split(1 - fraction, fraction, seed=seed)
        return rest if self._resampling is None else rest.resampled(self._drawn), part

    def _parts(self, fractions: Sequence[float], seed: int, by: str | None) -> np.ndarray:
        """Each example's part in a random split."""
        selection, seed = self._choosable(), whole_number("seed", seed)

        def classes() -> np.ndarray:
            found = per_example.targets(selection).classes
            return np.zeros(len(self), np.int32) if found is None else found

        by = one_name(by, "by")
        if by is None or not len(self):
            return splitting.parts_of(classes(), fractions, seed)
        self._check_columns([by])
        values = (values for _, (values,) in per_example.columns(selection, [by]))
        return splitting.parts_by_group(splitting.numbered(values, len(self)), classes, fractions, seed)

    def _class_targets(self, method: str, weights: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        classes, found = per_example.targets(self._selection, weights=weights)
        if classes is None:
            raise ValueError(f"{method} needs class labels (integers or Booleans), and this dataset has none")
        return classes, found
