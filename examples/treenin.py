"""The TreeNiN top tagger (Macaluso and Cranmer): a recursive network over a jet's clustering tree."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, relu


def network_in_network(hidden):
    return nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())


class TreeNiN(nn.Module):
    """Gives a logit for each jet of a "packed" or "fixed" batch. Padding needs no masks on the way up."""

    def __init__(self, features=7, hidden=50):
        super().__init__()
        self.embed_inner = nn.Linear(features, hidden)
        self.embed_leaf = nn.Linear(features, hidden)
        self.merge = nn.Linear(3 * hidden, hidden)
        # Each node's value is refined once: the root's two children in ways of their own, the rest by sort.
        self.refine_left = network_in_network(hidden)
        self.refine_right = network_in_network(hidden)
        self.refine_inner = network_in_network(hidden)
        self.refine_leaf = network_in_network(hidden)
        self.classify = nn.Sequential(*network_in_network(hidden), nn.Linear(hidden, 1))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, batch):
        # All that does not depend on the level below is done for every level at once.
        inner = relu(self.embed_inner(batch.inner)).split(batch.inner_sizes)
        children = batch.children.split(batch.inner_sizes)
        top, deep = batch.leaf_sizes[:2], batch.leaf_sizes[2:]
        top_leaves, deep_leaves = relu(self.embed_leaf(batch.leaves)).split([sum(top), sum(deep)])
        leaves = [*top_leaves.split(top), *(self.refine_leaf(deep_leaves).split(deep) if deep else ())]

        values = leaves[-1]  # The deepest level has leaves only.
        for level in reversed(range(len(leaves) - 1)):
            pairs = values.index_select(0, children[level].flatten()).view(len(inner[level]), -1)
            if level == 0:
                left, right = pairs.chunk(2, dim=1)
                pairs = torch.cat([self.refine_left(left), self.refine_right(right)], dim=1)
            merged = relu(self.merge(torch.cat([pairs, inner[level]], dim=1)))
            values = torch.cat([self.refine_inner(merged) if level > 1 else merged, leaves[level]])
        return self.classify(values.index_select(0, batch.roots)).squeeze(1)


def weighted_loss(logits, batch):
    """Binary cross-entropy. A filler row has weight 0, so it does not count."""
    losses = binary_cross_entropy_with_logits(logits, batch.labels.float(), reduction="none")
    return (losses * batch.weights).sum() / batch.weights.sum().clamp(min=1e-12)
