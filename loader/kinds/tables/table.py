"""Tables: one row an example."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from loader.columns import categories
from loader.columns.features import check_nan, is_finite
from loader.columns.formulas import is_formula
from loader.columns.items.description import Collection
from loader.columns.names import name_list
from loader.errors import whole_number
from loader.fields.scaling import Scaling
from loader.files.memory import UNNAMED
from loader.kinds.dataset import ColumnDataset
from loader.kinds.tables import label_warnings
from loader.kinds.tables.kind import TableKind
from loader.recipe import Numbering, numberings_of
from loader.runtime.source import Source


class Table(ColumnDataset):
    """Rows of numbers and categories. Features are float32, dense or sparse; the rest stays exact.

    Args:
        source: a path, glob, folder or URL, a list of them, or a dict from them to a label or to constant
            columns, for Parquet, Arrow, ROOT, HDF5, CSV, TSV, npy, npz, filetensor and sparse matrix files.
            Or a numpy array, scipy matrix, data frame, Arrow table, dict of columns or list of dicts, which
            must not be changed while in use.
        columns: the feature columns, in order. By default all that have no other role or, with
            `collections`, only those of `max_lengths`.
        categorical: the columns of `batch.categories`, or a dict from them to their values, such as another
            table's `vocabulary`.
        label: a column, a list of K columns for labels of shape (B, K), or an array.
        weight: a column or an array.
        max_lengths: a dict from list columns to the length that they are padded or cut to.
        pad_value: what they are padded with, 0 by default. It is never scaled.
        keep: columns to hand on in `batch.columns`.
        nan: what to do with NaN and null features. `None` refuses them, "allow" delivers NaN, "center"
            fills in the scaler's centre, and a number is filled in before scaling.
        define: new columns, as a dict from names to `pyarrow.compute` expressions or functions of columns.
        classes: `True`, or the list of names or values, to make int64 classes of the labels.
        csv: what CSV files cannot show by themselves, such as `{"header": False}`.
        collections: a dict from names to a `Collection` or `Edges`: further items of each example.
        links: a dict from per-example columns to the collection whose positions they hold, for `batch.links`.
    """

    _kind: TableKind

    def __init__(
        self,
        source: Any,
        *,
        columns: str | Sequence[str] | None = None,
        categorical: str | Sequence[str] | Mapping[str, Sequence[Any] | None] | None = None,
        label: Any = None,
        weight: Any = None,
        max_lengths: Mapping[str, int] | None = None,
        pad_value: float | None = None,
        keep: str | Sequence[str] = (),
        nan: float | str | None = None,
        define: Mapping[str, Any] | None = None,
        classes: bool | Sequence[Any] | None = None,
        csv: Mapping[str, Any] | None = None,
        collections: Mapping[str, Collection] | None = None,
        links: Mapping[str, str] | None = None,
    ) -> None:
        nan = check_nan(nan)
        if pad_value is not None and not is_finite(pad_value):
            raise ValueError(f"pad_value must be a finite number, not {pad_value!r}")
        if max_lengths is not None and not isinstance(max_lengths, Mapping):
            raise TypeError(f"max_lengths must be a dict from columns to lengths, not {max_lengths!r}")
        lengths = {
            name: whole_number(f"max_lengths[{name!r}]", n, 1) for name, n in (max_lengths or {}).items()
        }
        if isinstance(columns, Mapping) and isinstance(define or {}, Mapping):
            define = {**(define or {}), **{name: v for name, v in columns.items() if is_formula(v)}}
            columns = list(columns)
        names = None if columns is None else name_list(columns, "columns")
        wanted = None if categorical is None else categories.parse(categorical)
        padding = None if pad_value is None else float(pad_value)
        shared = {"label": label, "weight": weight, "keep": keep, "define": define, "classes": classes}
        shared |= {"collections": collections, "links": links}
        super().__init__(TableKind(source, names, lengths, nan, padding, wanted, csv=csv, **shared))
        if names is None and not collections:
            label_warnings.of_copies(self._kind, "label", label)
            label_warnings.of_copies(self._kind, "weight", weight)
        if classes is None:
            label_warnings.of_float_one_hot(self._kind)

    @property
    def feature_names(self) -> list[str]:
        """The name of each of the C features, such as "pt" or, in a list or array column, "jet_pt[2]"."""
        return self._kind.matrix.names()

    @property
    def vocabulary(self) -> dict[str, list[Any]]:
        """The values of each categorical column, as JSON data. Value i has the number i + 1 in batches."""
        return categories.listed(self._kind.categories)

    def _details(self) -> list[str]:
        shape, count = self._kind.matrix.shape, len(self._kind.categories)
        noun = ("sparse feature" if self._kind.sparse else "feature") + "s" * (shape != (1,))
        phrases = [self._kind.origin(), f"{' x '.join(map(str, shape))} {noun}"]
        phrases += [f"{count} categorical column{'s' * (count != 1)}"] if count else []
        return phrases + super()._details()

    def _column_names(self) -> list[str]:
        return [] if [c.name for c in self._kind.matrix.columns] == [UNNAMED] else self.feature_names

    def _has_sizes(self) -> bool:
        return bool(self._kind.collections.each)

    def _numberings(self) -> list[Numbering]:
        shape = Numbering("features' dimensions", "columns", self._kind.matrix.shape, names=True)
        return [*super()._numberings(), shape, *numberings_of(self.vocabulary)]

    def _conventions(self) -> dict[str, str]:
        return super()._conventions() | {"its normalisation": str(self._kind.matrix.normalisation)}

    def _own_options(self) -> tuple[str, dict[str, Any]]:
        made, by_name = self._kind.recipe(), not self._kind.sparse and self._kind.matrix.needs != [UNNAMED]
        own = {name: made.get(name) for name in ("max_lengths", "pad_value", "nan")}
        columns = made["columns"] if by_name else None
        return "Table", {"columns": columns, "categorical": self.vocabulary, **own}

    def _source(self, scaler: Scaling | None, training: bool) -> Source:
        """Blocks are scaled as they are decoded, while their columns are still there in float64."""
        decode = partial(self._kind.decode_for_batches, scaler)
        return self._decoding_with(super()._source(scaler, training), decode)
