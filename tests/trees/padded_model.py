"""The example's network on TreeNiN's own five tensors, one level at a time, as TreeNiN runs it."""

import torch
from torch.nn.functional import relu


def padded_logits(model, levels, children, n_inners, contents, n_level):
    below = None
    for level, inners, size in reversed(
        list(zip(range(len(levels)), n_inners.tolist(), n_level.tolist(), strict=True))
    ):
        leaves = relu(model.embed_leaf(contents[level, inners:size]))
        values = model.refine_leaf(leaves) if level > 1 else leaves
        if inners:
            slots = children[levels[level, :inners]]
            left, right = below[slots[:, 0]], below[slots[:, 1]]
            if level == 0:
                left, right = model.refine_left(left), model.refine_right(right)
            own = relu(model.embed_inner(contents[level, :inners]))
            merged = relu(model.merge(torch.cat([left, right, own], dim=1)))
            values = torch.cat([model.refine_inner(merged) if level > 1 else merged, values])
        below = values
    return model.classify(below).squeeze(1)
