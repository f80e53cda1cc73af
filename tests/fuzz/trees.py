"""Damaged trees: as dicts, list columns, treebank text and stores."""

import re

import numpy as np
import pyarrow as pa

import loader
from tests.fuzz.checks import use
from tests.fuzz.damage import (
    ODD_INTEGERS,
    WIDE_INTEGERS,
    damaged_json,
    damaged_store,
    damaged_table,
    damaged_text,
    pick,
    some,
)
from tests.trees.plain import nested, nested_from_packed, random_general_trees, random_trees

LAYOUTS = ("packed", "fixed")
TREEBANKS = (
    "( (S (NP (DT the) (JJ old) (NN dog))\n  (VP (VBD slept))) )\n(NP (DT an) (NN emu))\n(X y)\n",
    "(3 (2 It) (4 (2 's) (4 good)))\n(1 (1 no) (2 .))\n",
)


def listed_trees(rng):
    """Binary or general trees as plain lists, with a per-node and a per-example column."""
    trees = pick(rng, random_trees, random_general_trees)(rng.integers(2**31), 3, 6, width=4)
    return [
        {name: np.asarray(value).tolist() for name, value in tree.items()}
        | {"tag": list(range(len(tree["content"]))), "label": number % 2}
        for number, tree in enumerate(trees)
    ]


def _signed(numbers):
    return np.vectorize(lambda number: (int(number) + 2**63) % 2**64 - 2**63, "q")(np.array(numbers, object))


def assert_delivered(batches, trees):
    for batch in batches:
        for row, number in enumerate(batch.ids[batch.mask].tolist()):
            tree = trees[number]
            content = np.reshape(tree["content"], (len(tree["content"]), -1)).astype(
                batch.leaves.numpy().dtype
            )
            # An unsigned -1 wraps around.
            whole = {
                name: _signed(tree[name]).tolist() for name in tree.keys() & {"tree", "parents", "root_id"}
            }
            assert nested_from_packed(batch, row) == nested({**tree, **whole, "content": content})


def binary_links(rng, folder):
    trees = random_trees(rng.integers(2**31), 3, 6, width=4)
    for _ in range(rng.integers(3)):
        pairs = trees[1]["tree"]
        pairs[rng.integers(len(pairs)), pick(rng, 0, 1, slice(2))] = pick(rng, *ODD_INTEGERS)
    trees[1]["root_id"] = pick(rng, *[trees[1]["root_id"]] * 20, *ODD_INTEGERS)
    use(rng, loader.Trees(trees, features=pick(rng, None, None, "kinematic", "lund", "momentum")))


def parent_links(rng, folder):
    trees = random_general_trees(rng.integers(2**31), 3, 8)
    for _ in range(rng.integers(1, 3)):
        parents = trees[1]["parents"]
        parents[rng.integers(len(parents))] = pick(rng, *WIDE_INTEGERS, *[*range(len(parents))] * 6)
    assert_delivered(use(rng, loader.Trees(trees), LAYOUTS), trees)


def tree_dicts(rng, folder):
    trees = listed_trees(rng)
    at = rng.integers(len(trees))
    trees[at] = damaged_json(rng, trees[at])
    use(rng, loader.Trees(trees, **some(rng, node_label=["tag"], extra=["tag"])), LAYOUTS)


def tree_columns(rng, folder):
    table = damaged_table(rng, pa.Table.from_pylist(listed_trees(rng)))
    trees = loader.Trees(table, **some(rng, node_label=["tag"]))
    assert_delivered(use(rng, trees, LAYOUTS), table.to_pylist())
    use(rng, loader.Trees(table, extra="tag"), LAYOUTS)


def treebank_text(rng, folder):
    text = damaged_text(rng, pick(rng, *TREEBANKS))
    (folder / "bank.mrg").write_bytes(text.encode())
    trees = loader.Trees(folder / "bank.mrg")
    use(rng, trees, LAYOUTS)
    words = [trees.vocabulary["words"][word] for tree in trees for word in tree["content"][:, 0] if word]
    assert words == re.findall(r"([^\s()]+)\s*\)", text, re.ASCII)


def saved_trees(rng, folder):
    if rng.random() < 0.3:
        (folder / "bank.mrg").write_text(pick(rng, *TREEBANKS))
        trees = loader.Trees(folder / "bank.mrg")
    else:
        trees = loader.Trees(
            listed_trees(rng), **some(rng, node_label=["tag"], keep=["label"], classes=[True])
        )
    path = damaged_store(rng, trees, folder)
    opened = loader.Trees(path, features=pick(rng, None, None, None, np.negative, "lund"))
    use(rng, opened, LAYOUTS)
    opened.save(folder / "again", overwrite=True)
    if opened.vocabulary is not None:
        assert all(isinstance(word, str) for word in opened.vocabulary["words"])


TARGETS = [binary_links, parent_links, tree_dicts, tree_columns, treebank_text, saved_trees]
