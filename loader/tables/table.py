"""Tables: one row an example."""

import copy
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import targets
from loader.columns.kind import BLOCK_BYTES, CHUNK_BYTES, ColumnKind, name_list
from loader.dataset import Dataset
from loader.engine.block import FEATURES, Block, Ragged
from loader.engine.kind import Build, Scaling, Settings
from loader.engine.padding import check_batch_bytes
from loader.errors import DataError, missing_name, whole_number
from loader.files.formats import FLAT, NESTED
from loader.files.memory import from_object
from loader.files.reader import Reader
from loader.tables import batches, features
from loader.tables.batches import INDICES
from loader.tables.features import ALLOW, Nan

# Ids, labels, weights and the order take about this many bytes a row.
_BYTES_BESIDE = 16
# The default sizes for a sparse matrix assume this many entries a row at most.
_SPARSE_ENTRIES = 1024
_PADDING = "padding"


class Table(Dataset):
    """Rows of numbers, dense or sparse. Features are float32; labels and kept columns stay exact.

    Args:
        source: a path, glob, folder or URL, a list of them, or a dict from them to a label, for Parquet,
            Arrow, ROOT, HDF5, CSV, TSV, npy, npz, filetensor and sparse matrix files. Or a numpy array, scipy
            matrix, data frame, Arrow table or dict of columns, which must not be changed while in use.
        columns: the feature columns, in order. By default all but the labels, weight and kept columns.
        label: a column, a list of columns (labels are then (B, K)), or an array.
        weight: a column or an array.
        max_lengths: a dict from list columns to the length that they are padded with zeros or cut to.
        keep: columns to hand on in `batch.columns`.
        nan: what to do with NaN and null features. `None` refuses them, "allow" delivers NaN, and a number
            is filled in before scaling.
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
        self._kind = _TableKind(source, {**NESTED, **FLAT}, from_object, label, weight, keep)
        self._kind.configure(None if columns is None else name_list(columns, "columns"), lengths, nan)
        super().__init__(self._kind)

    @property
    def feature_names(self) -> list[str]:
        """The name of each of the C features, such as "pt" or, in a list or array column, "jet_pt[2]"."""
        return [name for column in self._kind.feature_columns for name in column.feature_names()]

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


class _TableKind(ColumnKind):
    layouts = ("padded", "packed", "fixed")
    normalisation: tuple[float, float] | None = None
    _chunk_rows = 1

    def configure(self, names: list[str] | None, max_lengths: dict[str, int], nan: Nan) -> None:
        self._nan = nan
        first = self.readers[0]
        sparse_width = self.agreed(
            "the number of sparse columns", [reader.sparse_width for reader in self.readers]
        )
        self.sparse = sparse_width is not None
        if not self.sparse:
            self.feature_columns = self._dense_columns(
                self._all_features() if names is None else names, max_lengths
            )
        elif names is not None or max_lengths:
            raise ValueError(
                "a sparse matrix has no named columns, so columns= and max_lengths= do not apply"
            )
        else:
            self.feature_columns = [features.Column(FEATURES, (sparse_width,))]
        self._width = sum(column.width for column in self.feature_columns)
        if not self._width:
            raise DataError(f"{first.name}: no column is left to be a feature")
        if not self.sparse:
            cure = "Name fewer columns, or shorter max_lengths."
            check_batch_bytes(
                self._width * 4, lambda: f"{first.name}: a row of {self._width:,} features", cure
            )
        only = self.feature_columns[0].shape if len(self.feature_columns) == 1 else ()
        self.shape = only or (self._width,)
        row_bytes = _BYTES_BESIDE + (
            8 * min(self._width, _SPARSE_ENTRIES) if self.sparse else 4 * self._width
        )
        # Each column of a block costs a few Python calls, so many columns need long blocks all the same.
        self.block_size = max(BLOCK_BYTES // row_bytes, min(len(self.feature_columns), 1024))
        self._chunk_rows = max(CHUNK_BYTES // row_bytes, 1)
        self.fit_sizes()

    def own_chunk_size(self) -> int:
        return self._chunk_rows

    def several_labels(self, reader: Reader, names: Sequence[str]) -> targets.Target:
        return targets.side_by_side(reader, names)

    def needs(self, file: int) -> Sequence[str]:
        return ["values", "indices"] if self.sparse else [column.name for column in self.feature_columns]

    def decode(self, file: int, table: pa.Table) -> Block:
        block: Block = {}
        if self.sparse:
            block[FEATURES], block[INDICES] = features.sparse(table, self._nan)
            found = block[FEATURES].values
        else:
            found, padding = features.dense(table, self.feature_columns, self._nan)
            block = {FEATURES: found} if padding is None else {FEATURES: found, _PADDING: padding}
        if self.normalisation:
            found[...] = (found.astype(np.float64) - self.normalisation[0]) / self.normalisation[1]
        return block

    def builder(self, settings: Settings) -> Build:
        if settings.scaler is not None:  # A scaler that does not fit is refused now, not in the first loop.
            nothing = Ragged(np.empty(0, np.float32), np.zeros(1, np.int64))
            empty = nothing if self.sparse else np.empty((0, self._width), np.float32)
            self.scale({FEATURES: empty, INDICES: nothing}, settings.scaler)
        return batches.builder(settings, self._width, self.shape, self.sparse)

    def scale(self, block: Block, scaler: Scaling) -> Block:
        if self.sparse:
            scaled = scaler.transform(self._matrix(block)).data
            return {**block, FEATURES: Ragged(scaled, block[FEATURES].offsets)}
        block = super().scale(block, scaler)
        if _PADDING in block:
            block[FEATURES][block.pop(_PADDING)] = 0
        return block

    def scaler_rows(self, blocks: Iterable[Block]) -> Any:
        if self.sparse:
            import scipy.sparse

            return scipy.sparse.vstack([self._matrix(block) for block in blocks]).astype(np.float64)
        return super().scaler_rows(
            {FEATURES: np.where(b.get(_PADDING, False), np.nan, b[FEATURES])} for b in blocks
        )

    def example(self, block: Block) -> dict[str, Any]:
        return {FEATURES: self._matrix(block) if self.sparse else block[FEATURES].reshape(self.shape)}

    def _matrix(self, block: Block) -> Any:
        import scipy.sparse

        found, offsets = block[FEATURES]
        return scipy.sparse.csr_matrix(
            (found, block[INDICES].values, offsets), (len(offsets) - 1, self._width)
        )

    def _all_features(self) -> list[str]:
        """Every column that has no other role. The files must agree on them, in any order."""
        per_file = []
        for file, reader in enumerate(self.readers):
            taken = {
                reader.field(name).name for name in (*self.target_columns(file), *self.keep)
            } | reader.incidental
            per_file.append([name for name in reader.schema.names if name not in taken])
            odd = {name.casefold() for name in per_file[-1]} ^ {name.casefold() for name in per_file[0]}
            if odd:
                raise DataError(
                    f"{reader.name}: its columns disagree with those of {self.readers[0].name}: only one has "
                    f"{', '.join(sorted(odd))}. Name the features with columns=."
                )
        if self.labels[0] and not self.labels[0].columns and "label" in map(str.casefold, per_file[0]):
            warnings.warn(
                "The column 'label' is among the features. Name the features with columns=.", stacklevel=4
            )
        return per_file[0]

    def _dense_columns(self, names: list[str], max_lengths: dict[str, int]) -> list[features.Column]:
        for name in max_lengths:
            if name not in names:
                raise missing_name("max_lengths", "feature column", name, names)
        surveys = [features.survey(reader, names, max_lengths) for reader in self.readers]
        for name, columns in zip(names, zip(*surveys, strict=True), strict=True):
            self.agreed(f"the shape of {name!r}", [column.shape for column in columns])
        return surveys[0]
