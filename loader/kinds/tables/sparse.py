"""The features of a sparse matrix: for each row, a run of values and their column numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.feature_columns import Column
from loader.columns.features import Features
from loader.errors import DataError, RowError
from loader.fields.batch import Batch, Request
from loader.fields.block import FEATURES, Block, Ragged, owner
from loader.fields.collating import Collator, check_like
from loader.fields.limits import check_batch_bytes
from loader.fields.scaling import Scaling, fill_gaps
from loader.fields.schema import CENTER, Axis, Field, Gaps, Role, Schema
from loader.files.memory import to_lists
from loader.files.reader import Reader
from loader.jit import kernel
from loader.kind import Build, Settings
from loader.kinds.tables.batches import SparseTableBatch, TableBatch

VALUES, INDICES = "values", "column_indices"

_ENTRIES = Axis("entries", offsets="row_offsets")
_FIELDS = Field(INDICES, Role.KEPT, np.int64, axis=_ENTRIES), Field(VALUES, Role.FEATURE, axis=_ENTRIES)


class SparseFeatures(Features):
    """Its `fields` are those of the dense batches, which are made from its entries."""

    def __init__(self, forms: Sequence[Reader], width: int, nan: Gaps) -> None:
        super().__init__([Column(FEATURES, (width,))], nan)
        self.needs = ["values", "indices"]
        for reader in forms:
            for name in self.needs:
                kind = values.plain(values.numeric_field(reader, name, "a sparse matrix").type)
                flat = values.is_list(kind) and values.fixed_shape(kind.value_type) == ()
                if not flat or (name == "indices" and not pa.types.is_integer(kind.value_type)):
                    raise DataError(f"{reader.name}: column {name!r} has the wrong type")

    def decode(self, table: pa.Table, exact: bool = False) -> Block:
        (found, offsets), indices = (values.ragged(table[name], name) for name in self.needs)
        values.refuse(
            indices.offsets[1:] != offsets[1:], "the row's values and column numbers differ in length"
        )
        outside = (indices.values < 0) | (indices.values >= self.width)
        values.refuse(outside, "a column number is out of range", offsets)
        cause = "the matrix has an integer that float32 cannot hold exactly; convert it to floats"
        values.refuse(values.inexact(found), cause, offsets)
        found = values.as_float32(found).copy()
        if fault := self._first_fault(found):
            raise RowError(owner(offsets, fault[0]), f"column {indices.values[fault[0]]} {fault[1]}")
        return {VALUES: Ragged(self._normalised(found), offsets), INDICES: indices}

    def finished(self, table: pa.Table, scaler: Scaling | None) -> Block:
        block = self.decode(table)
        found = fill_gaps(block[VALUES].values, self.nan)
        if scaler is not None:
            found = fill_gaps(scaler.transform(self._matrix(block)).data, 0 if self.nan == CENTER else None)
        return {**block, VALUES: Ragged(found, block[VALUES].offsets)}

    def builder(self, dense: Schema, settings: Settings) -> Build:
        if settings.scaler is not None:  # One that centres is refused now, and not in the first loop.
            nothing = Ragged(np.empty(0, np.float32), np.zeros(1, np.int64))
            settings.scaler.transform(self._matrix({VALUES: nothing, INDICES: nothing}))
        if settings.like is not None:
            check_like(dense, settings.like)
        if settings.layout != "packed":
            return self._dense_batch
        collator = Collator(replace(dense, fields=_FIELDS), "packed", None, str)
        return lambda chunk, request: SparseTableBatch(**collator.arrays(chunk, request), width=self.width)

    def scaler_rows(self, blocks: Iterable[Block]) -> Any:
        import scipy.sparse

        matrix = scipy.sparse.vstack([self._matrix(block) for block in blocks]).astype(np.float64)
        fill_gaps(matrix.data, 0)
        return matrix

    def example(self, block: Block) -> Any:
        fill_gaps(block[VALUES].values, self.nan)
        return self._matrix(block)

    def recipe(self) -> dict[str, Any]:
        return {"sparse_width": self.width}

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        indices, offsets = block[INDICES]
        return {"values": to_lists(*block[VALUES]), "indices": to_lists(indices.astype(np.int64), offsets)}

    def _matrix(self, block: Block) -> Any:
        import scipy.sparse

        found, offsets = block[VALUES]
        return scipy.sparse.csr_matrix(
            (found, block[INDICES].values, offsets), (len(offsets) - 1, self.width)
        )

    def _dense_batch(self, chunk: Block, request: Request) -> Batch:
        size = len(request.rows)
        cure = 'Use layout="packed" or a smaller batch_size.'
        check_batch_bytes(
            size * self.width * 4, lambda: f"{size:,} dense rows of {self.width:,} columns", cure
        )
        features = request.empty((size, self.width), np.float32)
        _scatter(*chunk[VALUES], chunk[INDICES].values, request.rows[: request.real], features)
        return TableBatch(features=features)


@kernel
def _scatter(
    values: np.ndarray, offsets: np.ndarray, indices: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    out[:] = 0
    for i in range(len(rows)):
        for entry in range(offsets[rows[i]], offsets[rows[i] + 1]):
            out[i, indices[entry]] = values[entry]
