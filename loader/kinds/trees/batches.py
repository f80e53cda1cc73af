"""The batches of trees, as users see them."""

from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from loader.errors import layout_name
from loader.fields.items import WithCollections


def wrong_layout(caller: str, wanted: str, layout: str) -> ValueError:
    """The error for a batch of trees whose layout `caller` cannot use."""
    return ValueError(
        f"{caller} needs a batch in the layout {wanted}, but this one is {layout_name(layout)}. "
        'Pass layout="packed" where the batch is made.'
    )


class PaddedTreeBatch(WithCollections):
    """Trees level by level, with each of the L levels padded to the W slots of the widest.

    Level 0 holds the roots, example i in slot i. Each level has its inner nodes first, then its leaves.
    It unpacks as `levels, children, n_inners, contents, n_level, labels`.

    Attributes:
        levels: int64 (L, W), each slot's node number: its row in its tree plus the sizes of the trees before.
        children: int64 (nodes, 2), by node number, the children's slots in the next level; -1 for a leaf.
        n_inners: int64 (L,), the inner nodes in each level.
        n_level: int64 (L,), all nodes in each level.
        contents: (L, W, F), float32 or int64, 0 in padding.
        inner_sizes, leaf_sizes: tuples of L ints on the host, the inner nodes and the leaves in each level.
        node_labels: (L, W), 0 in padding; `None` without `node_label`.
        node_mask: bool (L, W), true for real nodes; `None` without `node_label`.
        jet_features: float32 (B, K), 0 in a filler row; `None` without `jet_features`.
    """

    levels: torch.Tensor
    children: torch.Tensor
    n_inners: torch.Tensor
    n_level: torch.Tensor
    contents: torch.Tensor
    inner_sizes: tuple[int, ...]
    leaf_sizes: tuple[int, ...]
    node_labels: torch.Tensor | None = None
    node_mask: torch.Tensor | None = None
    jet_features: torch.Tensor | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.levels, self.children, self.n_inners, self.contents, self.n_level, self.labels))

    def as_graph(self) -> NoReturn:
        """Raises: only a "packed" batch can be made a graph."""
        raise wrong_layout("as_graph", '"packed"', self.layout)


class LevelBatch(WithCollections):
    """Trees level by level: without padding ("packed"), or padded to recurring sizes ("fixed").

    A level's slots are its inner slots followed by its leaf slots.

    Attributes:
        inner_sizes, leaf_sizes: tuples of ints on the host, the inner and the leaf slots in each level.
        inner: (sum(inner_sizes), F), float32 or int64, level after level; 0 in padding.
        leaves: (sum(leaf_sizes), F), likewise.
        roots: int64 (B,), each example's slot in level 0.
        inner_mask, leaf_mask: bool (len(inner),) and (len(leaves),), true for real nodes.
        inner_labels, leaf_labels: shaped as the masks, 0 in padding; `None` without `node_label`.
        jet_features: float32 (B, K), 0 in a filler row; `None` without `jet_features`.
    """

    inner_sizes: tuple[int, ...]
    leaf_sizes: tuple[int, ...]
    inner: torch.Tensor
    leaves: torch.Tensor
    roots: torch.Tensor
    inner_mask: torch.Tensor
    leaf_mask: torch.Tensor
    inner_labels: torch.Tensor | None = None
    leaf_labels: torch.Tensor | None = None
    jet_features: torch.Tensor | None = None

    def as_graph(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A packed batch as one graph: `(features, edge_index, example_index)`, for torch_geometric.

        Nodes are the slots of level after level. `features` is (n, F), `example_index` int64 (n,), and
        `edge_index` int64 (2, n - B), with an edge from each child to its parent. A filler row has one node.
        """
        if self.layout != "packed":
            raise wrong_layout("as_graph", '"packed"', self.layout)
        levels = zip(self.inner.split(self.inner_sizes), self.leaves.split(self.leaf_sizes), strict=True)
        features = torch.cat([part for level in levels for part in level])
        examples, parents, first = [self.roots.argsort()], [self.roots[:0]], 0
        for slots in self._parent_slots():
            parents.append(first + slots)
            first += len(examples[-1])
            examples.append(examples[-1][slots])
        children = torch.arange(len(self.roots), len(features), device=features.device)
        return features, torch.stack([children, torch.cat(parents)]), torch.cat(examples)

    def _parent_slots(self) -> list[torch.Tensor]:
        """For each level below the roots, the slot of each node's parent in the level before."""
        raise NotImplementedError


class PackedTreeBatch(LevelBatch):
    """Binary trees. No real node points at padding.

    Attributes:
        children: int64 (len(inner), 2), slots in the next level.
    """

    children: torch.Tensor

    def _parent_slots(self) -> list[torch.Tensor]:
        return [pairs.flatten().argsort() // 2 for pairs in self.children.split(self.inner_sizes)[:-1]]


class GeneralTreeBatch(LevelBatch):
    """Trees of any shape. Padding has parents in padding, and every inner slot has a child.

    Attributes:
        parents: int64 (len(inner) + len(leaves),), for the slots of level after level, the parent's slot in
            the level before; -1 in level 0.
        edges: int64 (2, slots below level 0). For level after level, its children's slots (-1 for padding)
            and their parents' slots, parent after parent and siblings in their order.
    """

    parents: torch.Tensor
    edges: torch.Tensor

    def _parent_slots(self) -> list[torch.Tensor]:
        sizes = [inner + leaves for inner, leaves in zip(self.inner_sizes, self.leaf_sizes, strict=True)]
        return list(self.parents.split(sizes)[1:])
