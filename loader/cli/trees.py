"""What `inspect` says and draws of trees. Sizes and padding are of a sample."""

from typing import Any

import numpy as np

from loader.cli.opening import Opened
from loader.cli.plots import BLUE, GREY, ORANGE, Draw
from loader.cli.sizes import shuffled_batches
from loader.cli.terminal import extent, line
from loader.fields.block import FEATURES
from loader.kinds.trees.capacities import SAMPLE_SIZE, Capacities
from loader.kinds.trees.copying import count_nodes, pick
from loader.kinds.trees.forest import INNER
from loader.runtime.passes import sample


def report(opened: Opened, batch_size: int) -> Draw:
    selection = opened.dataset._selection
    block = sample(selection, 0, max(SAMPLE_SIZE, batch_size))
    features, offsets = block[FEATURES]
    line("features", f"{features.shape[1]} a node, {features.dtype}")
    for name, found in (("nodes", np.diff(offsets)), ("depth", np.diff(block[INNER].offsets))):
        line(name, f"{extent(found)}, in {len(found):,} trees")
    batches = [count_nodes(pick(block, rows)) for rows in shuffled_batches(len(offsets) - 1, batch_size)]
    capacities = Capacities(block, batch_size)
    nodes = sum(counts.sum() for counts in batches)
    padded = nodes / sum(counts.shape[1] * counts.sum(axis=0).max() for counts in batches)
    fixed = nodes / sum(capacities.slots(counts).sum() for counts in batches)
    fills = {"padded": padded, "fixed": fixed, "packed": 1}
    offered = [f"{layout} {fill:.0%}" for layout, fill in fills.items() if layout in selection.kind.layouts]
    line("fill", f"{', '.join(offered)}, at batch size {batch_size}")
    return lambda figure: _draw(figure, opened.dataset[0], batches[0], capacities.slots(batches[0]))


def _draw(figure: Any, tree: dict[str, Any], counts: np.ndarray, slots: np.ndarray) -> None:
    """Draw one tree, and a batch in two layouts. `counts` and the fixed `slots` are (inner/leaf, levels)."""
    single, padded, fixed = figure.subplots(1, 3, sharey=True)
    _draw_tree(single, tree)
    widest = counts.sum(axis=0).max()
    _draw_levels(padded, "padded", counts, np.stack([counts[0], widest - counts[0]]))
    _draw_levels(fixed, "fixed", counts, slots)
    fixed.legend(loc="upper right", frameon=False)
    single.set_ylabel("level")
    single.invert_yaxis()


def _draw_tree(axes: Any, tree: dict[str, Any]) -> None:
    if "parents" in tree:
        children: list[list[int]] = [[] for _ in range(len(tree["parents"]) + 1)]
        for node, parent in enumerate(tree["parents"]):
            children[parent].append(node)
        stack = children.pop()  # The children of -1.
    else:
        children, stack = [pair * (pair[0] >= 0) for pair in tree["tree"].tolist()], [tree["root_id"]]
    depth, across, preorder = np.zeros(len(children)), np.zeros(len(children)), []
    while stack:
        preorder.append(node := stack.pop())
        depth[children[node]] = depth[node] + 1
        stack += children[node][::-1]
    is_leaf = np.array([not below for below in children])
    across[[node for node in preorder if is_leaf[node]]] = np.arange(is_leaf.sum())
    for node in (node for node in reversed(preorder) if not is_leaf[node]):
        across[node] = across[children[node]].mean()
        path = [end for child in children[node] for end in (node, child)]
        axes.plot(across[path], depth[path], color="#999999", linewidth=0.7, zorder=1)
    axes.scatter(across, depth, s=10, c=np.where(is_leaf, ORANGE, BLUE), zorder=2)
    axes.set(title=f"one tree, {len(children)} nodes", xticks=[])


def _draw_levels(axes: Any, layout: str, counts: np.ndarray, slots: np.ndarray) -> None:
    levels = np.arange(counts.shape[1])
    axes.barh(np.arange(slots.shape[1]), slots.sum(axis=0), color=GREY, label="padding")
    axes.barh(levels, counts[0], color=BLUE, label="inner nodes")
    axes.barh(levels, counts[1], left=slots[0, : len(levels)], color=ORANGE, label="leaves")
    axes.set(title=f"a {layout} batch, {counts.sum() / slots.sum():.0%} full", xlabel="slot")
