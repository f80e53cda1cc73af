"""The picture that `inspect --plot` draws."""

from typing import Any

import numpy as np

from loader.errors import require

_INNER, _LEAF, _PADDING = "#1f6fb2", "#e8912d", "#dddddd"


def draw(tree: dict[str, Any], counts: np.ndarray, slots: np.ndarray, path: str) -> None:
    """One tree, and a batch's (2, L) nodes in the padded layout and in these slots of the fixed one."""
    figure = require("matplotlib.figure", "plot").Figure(figsize=(11, 3.6), layout="constrained")
    single, padded, fixed = figure.subplots(1, 3, sharey=True)
    _draw_tree(single, tree)
    widest = counts.sum(axis=0).max()
    _draw_levels(padded, "padded", counts, np.stack([counts[0], widest - counts[0]]))
    _draw_levels(fixed, "fixed", counts, slots)
    fixed.legend(loc="upper right", frameon=False)
    single.set_ylabel("level")
    single.invert_yaxis()
    figure.savefig(path, dpi=110)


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
    axes.scatter(across, depth, s=10, c=np.where(is_leaf, _LEAF, _INNER), zorder=2)
    axes.set(title=f"one tree, {len(children)} nodes", xticks=[])


def _draw_levels(axes: Any, layout: str, counts: np.ndarray, slots: np.ndarray) -> None:
    levels = np.arange(counts.shape[1])
    axes.barh(np.arange(slots.shape[1]), slots.sum(axis=0), color=_PADDING, label="padding")
    axes.barh(levels, counts[0], color=_INNER, label="inner nodes")
    axes.barh(levels, counts[1], left=slots[0, : len(levels)], color=_LEAF, label="leaves")
    axes.set(title=f"a {layout} batch, {counts.sum() / slots.sum():.0%} full", xlabel="slot")
