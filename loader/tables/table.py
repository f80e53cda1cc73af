"""Tables: one row an example."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from loader.columns import store
from loader.columns.formulas import is_formula
from loader.columns.kind import name_list
from loader.dataset import Dataset
from loader.errors import whole_number
from loader.tables.features import ALLOW
from loader.tables.kind import HOLDS, TableKind


class Table(Dataset):
    """Rows of numbers, dense or sparse. Features are float32; labels and kept columns stay exact.

    Args:
        source: a path, glob, folder or URL, a list of them, or a dict from them to a label or to constant
            columns, for Parquet, Arrow, ROOT, HDF5, CSV, TSV, npy, npz, filetensor and sparse matrix files.
            Or a numpy array, scipy matrix, data frame, Arrow table or dict of columns, which must not be
            changed while in use.
        columns: the feature columns, in order. By default all but the labels, weight and kept columns.
        label: a column, a list of columns (labels are then (B, K)), or an array.
        weight: a column or an array.
        max_lengths: a dict from list columns to the length that they are padded with zeros or cut to.
        keep: columns to hand on in `batch.columns`.
        nan: what to do with NaN and null features. `None` refuses them, "allow" delivers NaN, and a number
            is filled in before scaling.
        define: new columns, as a dict from names to `pyarrow.compute` expressions or functions of columns.
        classes: `True`, or the list of names or values, to make int64 classes of the labels.
        csv: what CSV files cannot show by themselves, such as `{"header": False}`.
    """

    def __init__(
        self,
        source: Any,
        *,
        columns: str | Sequence[str] | None = None,
        label: Any = None,
        weight: Any = None,
        max_lengths: Mapping[str, int] | None = None,
        keep: str | Sequence[str] = (),
        nan: float | str | None = None,
        define: Mapping[str, Any] | None = None,
        classes: bool | Sequence[Any] | None = None,
        csv: Mapping[str, Any] | None = None,
    ) -> None:
        if nan not in (None, ALLOW) and (
            isinstance(nan, bool) or not isinstance(nan, Real) or not math.isfinite(nan)
        ):
            raise ValueError(f'nan must be None, "allow" or a finite number, not {nan!r}')
        if max_lengths is not None and not isinstance(max_lengths, Mapping):
            raise TypeError(f"max_lengths must be a dict from columns to lengths, not {max_lengths!r}")
        lengths = {
            name: whole_number(f"max_lengths[{name!r}]", n, 1) for name, n in (max_lengths or {}).items()
        }
        if isinstance(columns, Mapping):
            define = {**(define or {}), **{name: v for name, v in columns.items() if is_formula(v)}}
            columns = list(columns)
        names = None if columns is None else name_list(columns, "columns")
        shared = {"define": define, "classes": classes, "csv": csv}
        self._kind = TableKind(source, names, lengths, nan, label=label, weight=weight, keep=keep, **shared)
        super().__init__(self._kind)

    @property
    def feature_names(self) -> list[str]:
        """The name of each of the C features, such as "pt" or, in a list or array column, "jet_pt[2]"."""
        return [name for column in self._kind.feature_columns for name in column.feature_names()]

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, progress: bool = False
    ) -> None:
        """Write this view's features, decoded and unscaled, with its labels, weights and kept columns.

        `Table(folder)` opens them, and numbers them anew from 0; `locate` still gives the first file and row.
        The folder must be new or empty, or hold a saved table and `overwrite` be true. Whatever interrupts
        the write, the folder has the old table or the whole new one. `progress` shows a bar.
        """
        kind = self._kind
        store.write(self._selection, folder, HOLDS, kind.recipe(), kind.saved_columns, overwrite, progress)

    def _details(self) -> list[str]:
        sort = "sparse " * self._kind.sparse + "feature" + "s" * (self._kind.shape != (1,))
        return [self._kind.origin(), f"{' x '.join(map(str, self._kind.shape))} {sort}"]

    def _column_names(self) -> list[str]:
        return [column.name for column in self._kind.feature_columns]

    def _normalised(self, center: float, scale: float) -> "Table":
        """The same table with every value mapped to (value - center) / scale as it is read."""
        table = copy.copy(self)
        table._kind = copy.copy(self._kind)
        table._kind.normalisation = (center, scale)
        Dataset.__init__(table, table._kind)
        return table
