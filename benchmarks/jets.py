"""The jets that the benchmarks use, and a batcher in plain Python to compare with."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

import loader
from benchmarks.measure import ROOT

BATCH = 128
sys.path.insert(0, str(ROOT / "examples"))


def jet_files():
    """top.parquet and qcd.parquet in the folder $JETS, or else the shipped jets five times over."""
    folder = Path(os.environ.get("JETS", ROOT.parent / "shared" / "data" / "jets"))
    if (folder / "top.parquet").exists():
        return [str(folder / "top.parquet"), str(folder / "qcd.parquet")]
    return [loader.sample_jets().locate(0)[0]] * 5


def plain_trees(jets):
    """A dataset's trees as dicts."""
    trees = []
    for batch in loader.BatchLoader(jets, batch_size=1, device="cpu", shuffle=False):
        levels, children, n_inners, contents, n_level, labels = (tensor.numpy() for tensor in batch)
        real = np.arange(levels.shape[1]) < n_level[:, None]
        tree, content = np.full_like(children, -1), np.empty((len(children), contents.shape[2]), np.float32)
        content[levels[real]] = contents[real]
        for level, count in enumerate(n_inners[:-1]):
            tree[levels[level, :count]] = levels[level + 1, children[levels[level, :count]]]
        trees.append({"tree": tree, "content": content, "root_id": 0, "label": labels[0]})
    return trees


def plain_batch(trees):
    """TreeNiN's six tensors, by a breadth-first walk in Python."""
    from tests.trees.plain import padded_batch

    fields, order = padded_batch(trees)
    return (*map(torch.from_numpy, fields.values()), torch.tensor([int(trees[i]["label"]) for i in order]))
