"""The batches of a table."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from loader.fields.block import offsets_of
from loader.fields.items import WithCollections


class _Rows(WithCollections):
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

    def _item_masks(self) -> dict[str, torch.Tensor]:
        return self._collection_masks()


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


def sparse_rows(features: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays of a `SparseTableBatch` with these dense features."""
    dense = features.reshape(len(features), features[0].size)
    rows, indices = np.nonzero(dense)
    starts = offsets_of(np.bincount(rows, minlength=len(dense)))
    return {"row_offsets": starts, "column_indices": indices.copy(), "values": dense[rows, indices]}
