"""The TreeNiN top tagger (Macaluso and Cranmer): a recursive network over a jet's clustering tree."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, relu

import loader


def network_in_network(hidden):
    return nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())


class TreeNiN(nn.Module):
    """Gives a logit for each jet of a "packed" or "fixed" batch."""

    def __init__(self, features=7, hidden=50):
        super().__init__()
        self.embed_inner = nn.Linear(features, hidden)
        self.embed_leaf = nn.Linear(features, hidden)
        self.merge = nn.Linear(3 * hidden, hidden)
        # Each node's value is refined once. The root's two children have a network each, and the deeper
        # nodes share one for inner nodes and one for leaves.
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
        sizes = sum(batch.leaf_sizes[:2]), sum(batch.leaf_sizes[2:])
        top, deep = relu(self.embed_leaf(batch.leaves)).split(sizes)
        leaves = torch.cat([top, self.refine_leaf(deep)])
        roots = loader.fold(batch, self.combine, leaves, relu(self.embed_inner(batch.inner)))
        return self.classify(roots).squeeze(1)

    def combine(self, own, children):
        if children.level == 0:
            pairs = [self.refine_left(children.left), self.refine_right(children.right)]
        else:
            pairs = [children.values.view(own.shape[0], -1)]  # Left and right, side by side.
        merged = relu(self.merge(torch.cat([*pairs, own], dim=1)))
        return self.refine_inner(merged) if children.level > 1 else merged


def weighted_loss(logits, batch):
    """Binary cross-entropy. A filler row has weight 0, so it does not count."""
    losses = binary_cross_entropy_with_logits(logits, batch.labels.float(), reduction="none")
    return (losses * batch.weights).sum() / batch.weights.sum().clamp(min=1e-12)
