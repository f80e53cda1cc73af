"""The batches of a table, and how they are cut from a chunk."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from loader.engine.batch import Batch
from loader.engine.block import FEATURES, Block, gather_rows, offsets_of
from loader.engine.jit import kernel
from loader.engine.kind import Build, Request, Settings
from loader.engine.padding import check_batch_bytes

INDICES = "indices"


class TableBatch(Batch):
    """Rows of a table. It unpacks as `features, labels`.

    Attributes:
        features: float32 (B, C), or (B, ...) for an array of more dimensions; 0 in a filler row.
    """

    features: torch.Tensor

    def __iter__(self) -> Iterator[Any]:
        return iter((self.features, self.labels))


class SparseTableBatch(Batch):
    """Rows of a table in the packed layout. It unpacks as `features, labels`.

    Attributes:
        row_offsets: int64 (B + 1,), where each row's entries start. A filler row has none.
        column_indices: int64 (entries,), ascending within a row.
        values: float32 (entries,).
        width: C, the number of columns.
    """

    row_offsets: torch.Tensor
    column_indices: torch.Tensor
    values: torch.Tensor
    width: int

    @property
    def features(self) -> torch.Tensor:
        """A sparse CSR tensor, float32 (B, C), over the three above."""
        size = (len(self.row_offsets) - 1, self.width)
        return torch.sparse_csr_tensor(
            self.row_offsets, self.column_indices, self.values, size, check_invariants=False
        )

    def __iter__(self) -> Iterator[Any]:
        return iter((self.features, self.labels))


def builder(settings: Settings, width: int, shape: tuple[int, ...], sparse: bool) -> Build:
    if settings.layout == "packed":
        return partial(_packed_from_sparse if sparse else _packed_from_dense, width)
    return partial(_dense_from_sparse, width) if sparse else partial(_dense, shape)


def _dense(shape: tuple[int, ...], chunk: Block, request: Request) -> TableBatch:
    rows = request.rows
    features = request.empty((len(rows), *shape), np.float32)
    gather_rows(chunk[FEATURES], rows, features if len(shape) == 1 else features.reshape(len(rows), -1))
    if request.real < len(rows):
        features[request.real :] = 0
    return TableBatch(features=features)


def _dense_from_sparse(width: int, chunk: Block, request: Request) -> TableBatch:
    check_batch_bytes(
        len(request.rows) * width * 4,
        lambda: f"{len(request.rows):,} dense rows of {width:,} columns",
        'Use layout="packed" or a smaller batch_size.',
    )
    features = request.empty((len(request.rows), width), np.float32)
    _scatter(*chunk[FEATURES], chunk[INDICES].values, request.rows[: request.real], features)
    return TableBatch(features=features)


def _packed_from_sparse(width: int, chunk: Block, request: Request) -> SparseTableBatch:
    values, offsets = chunk[FEATURES]
    lengths = offsets[request.rows + 1] - offsets[request.rows]
    lengths[request.real :] = 0
    starts = offsets_of(lengths)
    entries = np.arange(starts[-1]) + np.repeat(offsets[request.rows] - starts[:-1], lengths)
    indices = chunk[INDICES].values[entries].astype(np.int64)
    return SparseTableBatch(row_offsets=starts, column_indices=indices, values=values[entries], width=width)


def _packed_from_dense(width: int, chunk: Block, request: Request) -> SparseTableBatch:
    dense = chunk[FEATURES][request.rows[: request.real]]
    rows, indices = np.nonzero(dense)
    starts = offsets_of(np.bincount(rows, minlength=len(request.rows)))
    return SparseTableBatch(
        row_offsets=starts, column_indices=indices.copy(), values=dense[rows, indices], width=width
    )


@kernel
def _scatter(
    values: np.ndarray, offsets: np.ndarray, indices: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    out[:] = 0
    for i in range(len(rows)):
        for entry in range(offsets[rows[i]], offsets[rows[i] + 1]):
            out[i, indices[entry]] = values[entry]
