"""Tables: one row an example."""

import copy
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from loader.columns import store
from loader.columns.formulas import is_formula
from loader.columns.kind import name_list
from loader.dataset import Dataset
from loader.errors import whole_number
from loader.files.memory import UNNAMED
from loader.kinds.tables import categories
from loader.kinds.tables import label_warnings as doubts
from loader.kinds.tables.features import ALLOW, CENTER
from loader.kinds.tables.kind import HOLDS, TableKind

_LARGEST = float(np.finfo(np.float32).max)


class Table(Dataset):
    """Rows of numbers and categories. Features are float32, dense or sparse; the rest stays exact.

    Args:
        source: a path, glob, folder or URL, a list of them, or a dict from them to a label or to constant
            columns, for Parquet, Arrow, ROOT, HDF5, CSV, TSV, npy, npz, filetensor and sparse matrix files.
            Or a numpy array, scipy matrix, data frame, Arrow table or dict of columns, which must not be
            changed while in use.
        columns: the feature columns, in order. By default all that have no other role.
        categorical: the columns of `batch.categories`, or a dict from them to their values, such as another
            table's `vocabulary`.
        label: a column, a list of columns (labels are then (B, K)), or an array.
        weight: a column or an array.
        max_lengths: a dict from list columns to the length that they are padded or cut to.
        pad_value: what they are padded with, 0 by default. It is never scaled.
        keep: columns to hand on in `batch.columns`.
        nan: what to do with NaN and null features. `None` refuses them, "allow" delivers NaN, "center"
            fills in the scaler's centre, and a number is filled in before scaling.
        define: new columns, as a dict from names to `pyarrow.compute` expressions or functions of columns.
        classes: `True`, or the list of names or values, to make int64 classes of the labels.
        csv: what CSV files cannot show by themselves, such as `{"header": False}`.
    """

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
    ) -> None:
        if nan not in (None, ALLOW, CENTER) and not _is_finite(nan):
            raise ValueError(f'nan must be None, "allow", "center" or a finite number, not {nan!r}')
        if pad_value is not None and not _is_finite(pad_value):
            raise ValueError(f"pad_value must be a finite number, not {pad_value!r}")
        if max_lengths is not None and not isinstance(max_lengths, Mapping):
            raise TypeError(f"max_lengths must be a dict from columns to lengths, not {max_lengths!r}")
        lengths = {
            name: whole_number(f"max_lengths[{name!r}]", n, 1) for name, n in (max_lengths or {}).items()
        }
        if isinstance(columns, Mapping):
            define = {**(define or {}), **{name: v for name, v in columns.items() if is_formula(v)}}
            columns = list(columns)
        names = None if columns is None else name_list(columns, "columns")
        wanted = None if categorical is None else categories.parse(categorical)
        padding = None if pad_value is None else float(pad_value)
        shared = {"label": label, "weight": weight, "keep": keep, "define": define, "classes": classes}
        self._kind = TableKind(source, names, lengths, nan, padding, wanted, csv=csv, **shared)
        super().__init__(self._kind)
        if names is None:
            doubts.of_copies(self._kind, "label", label)
            doubts.of_copies(self._kind, "weight", weight)
        if classes is None:
            doubts.of_float_one_hot(self._kind)

    @property
    def feature_names(self) -> list[str]:
        """The name of each of the C features, such as "pt" or, in a list or array column, "jet_pt[2]"."""
        return [name for column in self._kind.feature_columns for name in column.feature_names()]

    @property
    def vocabulary(self) -> dict[str, list[Any]]:
        """The values of each categorical column, as JSON data. Value i has the number i + 1 in batches."""
        return {category.name: list(category.listed) for category in self._kind.categories}

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, progress: bool = False
    ) -> None:
        """Write this view's features, decoded and unscaled, with all else that its batches hold.

        `Table(folder)` opens them, and numbers them anew from 0; `locate` still gives the first file and row.
        The folder must be new or empty, or hold a saved table and `overwrite` be true. Whatever interrupts
        the write, the folder has the old table or the whole new one. `progress` shows a bar.
        """
        selection = copy.copy(self._selection)
        selection.kind = kind = self._kind.for_saving()
        store.write(selection, folder, HOLDS, kind.recipe(), kind.saved_columns, overwrite, progress)

    def _details(self) -> list[str]:
        sort = "sparse " * self._kind.sparse + "feature" + "s" * (self._kind.shape != (1,))
        count = len(self._kind.categories)
        further = [f"{count} categorical column{'s' * (count != 1)}"] if count else []
        return [self._kind.origin(), f"{' x '.join(map(str, self._kind.shape))} {sort}", *further]

    def _column_names(self) -> list[str]:
        columns = self._kind.feature_columns
        return [] if [column.name for column in columns] == [UNNAMED] else self.feature_names

    def _normalised(self, center: float, scale: float) -> "Table":
        """The same table with every value mapped to (value - center) / scale as it is read."""
        table = copy.copy(self)
        table._kind = copy.copy(self._kind)
        table._kind.normalisation = (center, scale)
        Dataset.__init__(table, table._kind)
        return table


def _is_finite(value: Any) -> bool:
    """Whether this is a number that float32 can hold."""
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) <= _LARGEST
