"""Ready-made trees: dicts, pickles, list columns, TreeNiN's .dat files and treebanks."""

import gzip
import json

import numpy as np
import pyarrow as pa

from tests.compare.inputs import formats

TREES = 60


def binary_tree(rng, leaves):
    """Four-momenta that add up, with the root in row 0."""
    children, content = [], []

    def grow(count):
        row = len(children)
        children.append([-1, -1])
        momentum = rng.normal([20, 10, 5], 5)
        content.append(np.r_[momentum, np.linalg.norm(momentum) + 0.1])
        if count > 1:
            left = int(rng.integers(1, count))
            children[row] = [grow(left), grow(count - left)]
            content[row] = content[children[row][0]] + content[children[row][1]]
        return row

    grow(leaves)
    return {"tree": np.array(children), "content": np.array(content), "root_id": 0}


def general_tree(rng, nodes, tokens):
    parents = np.array([-1, *(rng.integers(0, row) for row in range(1, nodes))])
    return {
        "parents": parents,
        "content": rng.integers(0, 50, nodes) if tokens else rng.normal(size=(nodes, 2)),
    }


def with_columns(rng, trees):
    return [
        tree
        | {"charge": rng.normal(size=len(tree["content"])), "tag": rng.integers(0, 5, len(tree["content"]))}
        | {
            "label": 2 * number // TREES,
            "x": rng.normal(),
            "w": rng.uniform(0.2, 3),
            "event": number * 7 % 23,
        }
        for number, tree in enumerate(trees)
    ]


def as_table(trees):
    return pa.Table.from_pylist(
        [{name: np.asarray(v).tolist() for name, v in tree.items()} for tree in trees]
    )


def bracketed(rng, depth, binary):
    tag = str(rng.integers(0, 5)) if binary else rng.choice(["S", "NP", "VP"])
    if depth == 0 or rng.random() < 0.25:
        return f"({tag} word{rng.integers(0, 30)})"
    children = [bracketed(rng, depth - 1, binary) for _ in range(2 if binary else rng.integers(1, 4))]
    return f"({tag} {' '.join(children)})"


def dat_line(rng, tree):
    leaves = tree["tree"][:, 0] < 0
    charges = [int(rng.integers(-1, 2)) if leaf else "inner" for leaf in leaves]
    sizes = [charge if charge == "inner" else abs(charge) for charge in charges]
    members = [tree["tree"].ravel().tolist(), tree["content"].ravel().tolist(), tree["w"], tree["x"]]
    return json.dumps([[member] for member in [*members, charges, sizes, sizes]])


def write(folder):
    rng = np.random.default_rng(0)
    binary = with_columns(rng, [binary_tree(rng, leaves) for leaves in rng.integers(1, 10, TREES)])
    formats.dump(folder / "binary.memory", binary)
    formats.dump(folder / "binary.pkl", binary)
    formats.parquet(folder / "binary.parquet", as_table(binary))
    formats.arrow(folder / "binary.arrow", as_table(binary))
    bare = [{name: tree[name] for name in tree if name != "label"} for tree in binary]
    labels = [tree["label"] for tree in binary]
    formats.dump(folder / "pairs.pkl", list(zip(bare, labels, strict=True)))
    formats.dump(folder / "columns.pkl", (bare, labels))

    general = with_columns(rng, [general_tree(rng, nodes, False) for nodes in rng.integers(1, 12, TREES)])
    formats.dump(folder / "general.memory", general)
    formats.parquet(folder / "general.parquet", as_table(general))
    tokens = with_columns(rng, [general_tree(rng, nodes, True) for nodes in rng.integers(1, 12, TREES)])
    formats.in_every_container(folder / "tokens", as_table(tokens))

    lines = [dat_line(rng, tree) for tree in binary]
    (folder / "first.dat").write_text("\n".join(lines[:35]) + "\n")
    (folder / "second.dat.gz").write_bytes(gzip.compress("\r\n".join(lines[35:]).encode()))
    (folder / "sentiment.txt").write_text("\n".join(bracketed(rng, 4, True) for _ in range(TREES)))
    (folder / "syntax.mrg").write_text("\n".join(f"( {bracketed(rng, 3, False)} )" for _ in range(TREES)))
