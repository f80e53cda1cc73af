"""Slow, obvious versions of what the kernels do, and random inputs for both."""

import numpy as np
import pyarrow as pa

MOMENTA = ["part_px", "part_py", "part_pz", "part_energy"]
PADDED_FIELDS = ["levels", "children", "n_inners", "contents", "n_level"]


def random_tree(rng, leaves, width=3, chain=False):
    """A tree with its rows in random order, so that the root can be anywhere."""
    children, open_ends = [[-1, -1]], [0]
    for _ in range(leaves - 1):
        node = open_ends.pop(-1 if chain else rng.integers(len(open_ends)))
        children[node] = [len(children), len(children) + 1]
        open_ends += children[node]
        children += [[-1, -1], [-1, -1]]
    row = rng.permutation(len(children))
    tree = np.empty((len(children), 2), np.int64)
    tree[row] = np.where(np.array(children) < 0, -1, row[np.array(children)])
    return {
        "tree": tree,
        "content": rng.normal(size=(len(tree), width)).astype(np.float32),
        "root_id": int(row[0]),
    }


def random_trees(seed, count, most_leaves=12, **options):
    rng = np.random.default_rng(seed)
    return [random_tree(rng, rng.integers(1, most_leaves + 1), **options) for _ in range(count)]


def random_general_tree(rng, nodes, width=3, reach=None):
    """Rows in random order. Each node hangs from one of the `reach` before it, so 1 makes a chain."""
    above = np.array([-1, *(rng.integers(max(node - (reach or node), 0), node) for node in range(1, nodes))])
    row = rng.permutation(nodes)
    parents = np.empty(nodes, np.int64)
    parents[row] = np.where(above < 0, -1, row[above])
    return {"parents": parents, "content": rng.normal(size=(nodes, width)).astype(np.float32)}


def random_general_trees(seed, count, most_nodes=15, **options):
    rng = np.random.default_rng(seed)
    return [
        random_general_tree(rng, rng.integers(1, most_nodes + 1), reach=rng.choice([0, 0, 1, 3]), **options)
        for _ in range(count)
    ]


def root_and_children(tree):
    """Of a tree in either form: the root's row, and a list of rows for each node."""
    if "tree" in tree:
        return tree["root_id"], [
            [row for row in pair if row >= 0] for pair in np.asarray(tree["tree"]).tolist()
        ]
    parents = list(tree["parents"])
    rows = range(len(parents))
    return parents.index(-1), [[row for row in rows if parents[row] == node] for node in rows]


def padded_batch(trees):
    """The padded layout by a breadth-first walk, and the order in which it has the trees."""
    order = sorted(range(len(trees)), key=lambda i: len(trees[i]["tree"]) == 1)
    pairs, level = [], []
    for tree in (trees[i] for i in order):
        base = len(pairs)
        level.append(base + tree["root_id"])
        pairs += [[base + a, base + b] if a >= 0 else None for a, b in np.asarray(tree["tree"]).tolist()]
    content = np.concatenate([trees[i]["content"] for i in order])
    rows, children = [], np.full((len(pairs), 2), -1)
    while level:
        rows.append(level)
        below = [child for node in level for child in pairs[node] or ()]
        level = [node for node in below if pairs[node]] + [node for node in below if not pairs[node]]
        slot = {node: i for i, node in enumerate(level)}
        for node in rows[-1]:
            if pairs[node]:
                children[node] = [slot[child] for child in pairs[node]]
    levels = np.zeros((len(rows), max(map(len, rows))), np.int64)
    contents = np.zeros((*levels.shape, content.shape[1]), content.dtype)
    for k, nodes in enumerate(rows):
        levels[k, : len(nodes)], contents[k, : len(nodes)] = nodes, content[nodes]
    n_inners = np.array([sum(bool(pairs[node]) for node in nodes) for nodes in rows])
    fields = (levels, children, n_inners, contents, np.array([len(nodes) for nodes in rows]))
    return dict(zip(PADDED_FIELDS, fields, strict=True)), order


def nested(tree):
    """A tree as (content, *children) tuples, which do not depend on how its rows are numbered."""
    root, children = root_and_children(tree)

    def visit(node):
        return (np.asarray(tree["content"][node]).tolist(), *map(visit, children[node]))

    return visit(root)


def nested_from_packed(batch, example):
    """The same for one example of a packed or fixed batch. Every node on the way must be real."""

    def visit(level, slot):
        inner = slot < batch.inner_sizes[level]
        row = (
            sum(batch.inner_sizes[:level]) + slot
            if inner
            else sum(batch.leaf_sizes[:level]) + slot - batch.inner_sizes[level]
        )
        assert (batch.inner_mask if inner else batch.leaf_mask)[row]
        if not inner:
            return (batch.leaves[row].tolist(),)
        if hasattr(batch, "children"):
            below = batch.children[row].tolist()
        else:
            sizes = np.add(batch.inner_sizes, batch.leaf_sizes).tolist()
            children, parents = batch.edges.split(sizes[1:], dim=1)[level]
            below = children[parents == slot].tolist()
            assert (batch.parents.split(sizes)[level + 1] == slot).nonzero()[:, 0].tolist() == sorted(below)
        return (batch.inner[row].tolist(), *(visit(level + 1, child) for child in below))

    return visit(0, int(batch.roots[example]))


def random_particles(seed, jets, most=30, spread=0.4):
    """Float32 (n, 4) momenta for each jet, with some mass and some near the seam in azimuth."""
    rng = np.random.default_rng(seed)
    result = []
    for count in rng.integers(1, most + 1, jets):
        pt = rng.exponential(20, count) + 0.1
        eta, phi = (
            rng.uniform(-2, 2) + rng.normal(0, spread, count),
            rng.uniform(-4, 4) + rng.normal(0, spread, count),
        )
        energy = np.hypot(pt * np.cosh(eta), rng.choice([0, 0.14, 0.94], count))
        result.append(
            np.stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), energy], axis=1).astype(
                np.float32
            )
        )
    return result


def jet_table(particles, **columns):
    lists = {
        name: [np.asarray(jet).reshape(-1, 4)[:, k] for jet in particles] for k, name in enumerate(MOMENTA)
    }
    return pa.table({**lists, **columns})
