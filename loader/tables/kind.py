"""How a table's rows are read, scaled and saved."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import targets
from loader.columns.kind import BLOCK_BYTES, CHUNK_BYTES, ColumnKind
from loader.engine.block import FEATURES, Block, Ragged, offsets_of
from loader.engine.kind import Build, Scaling, Settings
from loader.engine.padding import check_batch_bytes
from loader.errors import DataError, missing_name
from loader.files.formats import FLAT, NESTED
from loader.files.memory import from_object, to_arrow, to_lists
from loader.files.reader import Reader
from loader.tables import batches, features
from loader.tables.batches import INDICES
from loader.tables.choosing import default_features
from loader.tables.features import Nan

HOLDS = "table"

# Ids, labels, weights and the order take about this many bytes a row.
_BYTES_BESIDE = 16
# The default sizes for a sparse matrix assume this many entries a row at most.
_SPARSE_ENTRIES = 1024
_PADDING = "padding"


class TableKind(ColumnKind):
    layouts = ("padded", "packed", "fixed")
    normalisation: tuple[float, float] | None = None
    _chunk_rows = 1

    def __init__(
        self, source: Any, names: list[str] | None, max_lengths: dict[str, int], nan: Nan, **shared: Any
    ) -> None:
        super().__init__(
            source, {**NESTED, **FLAT}, from_object, named=[*(names or ()), *max_lengths], **shared
        )
        first = self.readers[0]
        made = self.agreed(
            "how they were saved", [s.made if s and s.holds == HOLDS else {} for s in self.saved]
        )
        self._nan = made.get("nan") if nan is None else nan
        widths = [made.get("sparse_width", reader.sparse_width) for reader in self.readers]
        sparse_width = self.agreed("the number of sparse columns", widths)
        self.sparse = sparse_width is not None
        if not self.sparse:
            if names is None:
                names = default_features(self, max_lengths, made.get("columns"))
            saved_lengths = {name: n for name, n in made.get("max_lengths", {}).items() if name in names}
            self.feature_columns = self._dense_columns(names, {**saved_lengths, **max_lengths})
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
            block[FEATURES], block[INDICES] = features.sparse(table, self._width, self._nan)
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

    def recipe(self) -> dict[str, Any]:
        """What a store needs to give the same features, as JSON data."""
        nan = self._nan if self._nan is None or isinstance(self._nan, str) else float(self._nan)
        if self.sparse:
            return {"nan": nan, "sparse_width": self._width}
        lengths = {column.name: column.shape[0] for column in self.feature_columns if column.padded}
        return {
            "nan": nan,
            "columns": [column.name for column in self.feature_columns],
            "max_lengths": lengths,
        }

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        """The features as columns again. Padding is left out, so that it is still known for what it is."""
        if self.sparse:
            indices, offsets = block[INDICES]
            return {
                "values": to_lists(*block[FEATURES]),
                "indices": to_lists(indices.astype(np.int64), offsets),
            }
        found, start = {}, 0
        for column in self.feature_columns:
            stretch = np.s_[:, start : start + column.width]
            part = block[FEATURES][stretch].reshape(-1, *column.shape)
            if column.padded:
                real = ~block[_PADDING][stretch].reshape(len(part), column.shape[0], -1)[:, :, 0]
                found[column.name] = to_lists(part[real], offsets_of(real.sum(axis=1)))
            else:
                found[column.name] = to_arrow(part)
            start += column.width
        return found

    def _dense_columns(self, names: list[str], max_lengths: dict[str, int]) -> list[features.Column]:
        for name in max_lengths:
            if name not in names:
                raise missing_name("max_lengths", "feature column", name, names)
        surveys = [features.survey(reader, names, max_lengths) for reader in self.forms]
        for name, columns in zip(names, zip(*surveys, strict=True), strict=True):
            self.agreed(f"the shape of {name!r}", [column.shape for column in columns], self.forms)
        return surveys[0]
