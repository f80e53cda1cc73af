"""The batches of a table, and how they are cut from a chunk."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from loader.fields.batch import Batch, Request
from loader.fields.block import FEATURES, IDS, Block, gather_rows, offsets_of
from loader.fields.limits import check_batch_bytes
from loader.jit import brief_kernel, kernel, prefetch
from loader.kind import Build
from loader.kinds.tables.features import LENGTHS, ROUNDED

INDICES = "indices"
CATEGORIES = "categories"


class _Rows(Batch):
    categories: torch.Tensor | None = None
    lengths: Mapping[str, torch.Tensor] = MappingProxyType({})

    def __iter__(self) -> Iterator[Any]:
        return iter((self.features, self.labels))  # type: ignore[attr-defined]


class TableBatch(_Rows):
    """Rows of a table. It unpacks as `features, labels`.

    Attributes:
        features: float32 (B, C), or (B, ...) for an array of more dimensions; 0 in a filler row.
        categories: int64 (B, K), 0 for a missing or unknown value and in a filler row; `None` without any.
        lengths: for each column in `max_lengths`, int64 (B,): how many of its slots are not padding.
    """

    features: torch.Tensor


class SparseTableBatch(_Rows):
    """Rows of a table in the packed layout. It unpacks as `features, labels`.

    Attributes:
        row_offsets: int64 (B + 1,), where each row's entries start. A filler row has none.
        column_indices: int64 (entries,), ascending within a row.
        values: float32 (entries,).
        width: C, the number of columns.
        categories, lengths: as in `TableBatch`.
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


def builder(layout: str, width: int, shape: tuple[int, ...], sparse: bool, fill: float | None) -> Build:
    """`fill` takes the place of NaN."""
    if layout == "packed":
        return partial(_packed_from_sparse if sparse else _packed_from_dense, width, fill)
    return partial(_dense_from_sparse, width, fill) if sparse else partial(_dense, shape, fill)


def extended(build: Build, lists: Sequence[str], refuse: Callable[[int, int], None]) -> Build:
    """`build`, with categories and lengths. `refuse` gets the id and column of an integer that is rounded."""
    return partial(_extended, build, lists, refuse)


def _extended(
    build: Build, lists: Sequence[str], refuse: Callable[[int, int], None], chunk: Block, request: Request
) -> Batch:
    rows = request.rows
    if ROUNDED in chunk and np.count_nonzero(found := chunk[ROUNDED].take(rows)):
        row = rows[found.nonzero()].min()
        refuse(chunk[IDS][row], chunk[ROUNDED][row])
    batch = build(chunk, request)
    if CATEGORIES in chunk:
        vars(batch)[CATEGORIES] = _widened(chunk[CATEGORIES], request)
    if lists:
        vars(batch)[LENGTHS] = dict(
            zip(lists, map(np.copy, _widened(chunk[LENGTHS], request).T), strict=True)
        )
    return batch


def _widened(source: np.ndarray, request: Request) -> np.ndarray:
    """The batch's rows of a matrix of small integers, as int64."""
    wide = request.empty((len(request.rows), source.shape[1]), np.int64)
    _gather_wide(source, request.rows, request.real, wide)
    return wide


def filled(found: np.ndarray, fill: float | None) -> np.ndarray:
    """The same C-ordered array, with `fill` written over NaN."""
    if fill is not None:
        _fill(found.reshape(-1), np.float32(fill))
    return found


def _dense(shape: tuple[int, ...], fill: float | None, chunk: Block, request: Request) -> TableBatch:
    rows = request.rows
    features = request.empty((len(rows), *shape), np.float32)
    if features.size:
        gather_rows(chunk[FEATURES], rows, features if len(shape) == 1 else features.reshape(len(rows), -1))
    if request.real < len(rows):
        features[request.real :] = 0
    return TableBatch(features=filled(features, fill))


def _dense_from_sparse(width: int, fill: float | None, chunk: Block, request: Request) -> TableBatch:
    check_batch_bytes(
        len(request.rows) * width * 4,
        lambda: f"{len(request.rows):,} dense rows of {width:,} columns",
        'Use layout="packed" or a smaller batch_size.',
    )
    features = request.empty((len(request.rows), width), np.float32)
    _scatter(*chunk[FEATURES], chunk[INDICES].values, request.rows[: request.real], features)
    return TableBatch(features=filled(features, fill))


def _packed_from_sparse(width: int, fill: float | None, chunk: Block, request: Request) -> SparseTableBatch:
    values, offsets = chunk[FEATURES]
    lengths = offsets[request.rows + 1] - offsets[request.rows]
    lengths[request.real :] = 0
    starts = offsets_of(lengths)
    entries = np.arange(starts[-1]) + np.repeat(offsets[request.rows] - starts[:-1], lengths)
    indices = chunk[INDICES].values[entries].astype(np.int64)
    return SparseTableBatch(
        row_offsets=starts, column_indices=indices, values=filled(values[entries], fill), width=width
    )


def _packed_from_dense(width: int, fill: float | None, chunk: Block, request: Request) -> SparseTableBatch:
    dense = filled(chunk[FEATURES][request.rows[: request.real]], fill)
    rows, indices = np.nonzero(dense)
    starts = offsets_of(np.bincount(rows, minlength=len(request.rows)))
    return SparseTableBatch(
        row_offsets=starts, column_indices=indices.copy(), values=dense[rows, indices], width=width
    )


@brief_kernel
def _gather_wide(source: np.ndarray, rows: np.ndarray, real: int, wide: np.ndarray) -> None:
    flat, target, width = source.reshape(-1), wide.reshape(-1), source.shape[1]
    for i in range(real):
        prefetch(flat, rows[min(i + 24, real - 1)] * width)
        first = rows[i] * width
        for k in range(width):
            target[np.uintp(i * width + k)] = flat[np.uintp(first + k)]
    for i in range(real * width, len(target)):
        target[i] = 0


@brief_kernel
def _fill(found: np.ndarray, fill: np.float32) -> None:
    for i in range(len(found)):
        found[i] = fill if np.isnan(found[i]) else found[i]


@kernel
def _scatter(
    values: np.ndarray, offsets: np.ndarray, indices: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    out[:] = 0
    for i in range(len(rows)):
        for entry in range(offsets[rows[i]], offsets[rows[i] + 1]):
            out[i, indices[entry]] = values[entry]
