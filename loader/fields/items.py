"""The items of a collection in a batch, and what batches that hold collections have in common."""

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import torch

from loader.fields.batch import Batch

# The names that a collection cannot have, since every batch with collections may have a field of that name.
TAKEN = frozenset([*Batch.__annotations__, "features", "jet_features", "collections", "links"])
# What `by_size` and `predict` call the axis of a jet's particles.
PARTICLES = "particles"


class Packed(Batch):
    """Items end to end, with the two values that variable-length attention takes."""

    offsets: torch.Tensor

    # A program that is compiled or exported must not depend on one batch's value.
    _outside_structure = frozenset(["longest"])

    @property
    def cu_seqlens(self) -> torch.Tensor:
        """`offsets` as int32."""
        return self.offsets.int()

    @cached_property
    def longest(self) -> int:
        """The most items that one example has or, in a fixed shape, can have.

        A loader sets it, so that no tensor is read for it.
        """
        return int(self.offsets.diff().max())


class Items(Batch):
    """One collection of B examples, padded to L items each: the longest's, and at least 1, or `max_length`.

    Attributes:
        features: float32 (B, L, F), 0 in padding.
        categories: int64 (B, L, K), 0 in padding; `None` without any.
        columns: the kept columns by name, each (B, L) in its own type, 0 in padding.
        links: by name, int64 (B, L): places along the L of the other collection; -1 for none and in padding.
        positions: int64 (B, L), each item's place in its stored list; -1 in padding.
        mask: bool (B, L), true for real items.
        edge_index: for `Edges`, int64 (B, 2, L), 0 in padding; otherwise `None`.
    """

    features: torch.Tensor
    categories: torch.Tensor | None = None
    links: dict[str, torch.Tensor]
    positions: torch.Tensor
    edge_index: torch.Tensor | None = None


class PackedItems(Items, Packed):
    """The n items that B examples have in one collection, example after example.

    Each (B, L) of `Items` is (n,) here. Links are rows among the other collection's items, and `edge_index`
    is (2, n). In a fixed shape, filler items follow the real ones, and belong to the last row.

    Attributes:
        offsets: int64 (B + 1,). Example i has the rows from `offsets[i]` up to `offsets[i + 1]`.
        example_index: int64 (n,), each item's example.
    """

    example_index: torch.Tensor


class WithCollections(Batch):
    """A batch that may hold collections. `batch.NAME` is short for `batch.collections["NAME"]`.

    Attributes:
        collections: the items of each collection, by name.
        links: the dataset's `links=` by name, each int64 (B, ...); -1 for none and in a filler row.
    """

    collections: Mapping[str, Items] = MappingProxyType({})
    links: Mapping[str, torch.Tensor] = MappingProxyType({})
    # The fields that have a value for each particle. A kept column is "columns.NAME".
    _per_particle: tuple[str, ...] = ()

    def __repr__(self) -> str:
        collections = "".join(f", {name}={items!r}" for name, items in self.collections.items())
        return f"{super().__repr__().removesuffix(')')}{collections})"

    def _collection_masks(self) -> dict[str, torch.Tensor]:
        return {name: items.mask for name, items in self.collections.items() if items.mask.ndim == 2}

    if not TYPE_CHECKING:  # Type checkers would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if name in self.collections:
                return self.collections[name]
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self
            )


def is_packed(batch: Batch) -> bool:
    """Whether a batch has its items end to end, as in the layout "packed" or in "fixed" under a budget."""
    return any(isinstance(part, Packed) for part in (batch, *getattr(batch, "collections", {}).values()))
