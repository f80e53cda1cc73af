"""Damage inputs at random: the only outcomes allowed are batches or a DataError.

The long form, with every array access checked:

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=build/checked python -m tests.fuzz 20000
"""

import json
import pickle
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import scipy.sparse

import loader
from tests.factors.fuzz import fuzz as fuzz_factors
from tests.tables.writers import filetensor_bytes, write
from tests.trees.plain import jet_table, random_particles, random_trees

ODD_INTEGERS = [-2, -1, 0, 1, 2, 3, 7, 255, 2**15, 2**31 - 1, -(2**31)]
ODD_FLOATS = [0.0, -0.0, 1e-320, 1e-160, 1e-30, 1.0, -1.0, 9e29, 1e300, np.inf, np.nan]


def clean_files(folder):
    trees = [{**tree, "tag": np.arange(len(tree["tree"]))} for tree in random_trees(0, 4, 5, width=4)]
    matrix = np.arange(24, dtype=np.float32).reshape(6, 4) % 3
    loader.Trees(trees, label=[0, 1, 0, 1], node_label="tag").save(folder / "store")
    np.save(folder / "a.npy", matrix)
    np.savez(folder / "a.npz", x=matrix, y=matrix[:, 0])
    scipy.sparse.save_npz(folder / "sparse.npz", scipy.sparse.csr_matrix(matrix), compressed=False)
    events = [
        [[t["tree"].ravel().tolist()], [t["content"].round(1).tolist()], [1], [2]] for t in map(rooted, trees)
    ]
    files = {name: (loader.Table, (folder / name).read_bytes()) for name in ("a.npy", "a.npz", "sparse.npz")}
    return files | {
        "trees.arrow": (loader.Trees, (folder / "store" / "trees.arrow").read_bytes()),
        "trees.pkl": (loader.Trees, pickle.dumps((trees, [0, 1, 0, 1]), 2)),
        "trees.dat": (loader.Trees, "\n".join(map(json.dumps, events)).encode()),
        "sparse.pkl": (loader.Table, pickle.dumps(scipy.sparse.csr_matrix(matrix), 4)),
        "a.ft": (loader.Table, filetensor_bytes(matrix)),
        "a.ft.gz": (loader.Table, filetensor_bytes(matrix.astype(np.int16))),
        "a.csv": (loader.Table, b'a,"b"\r\n1,2.5\r\n3,4\r\n\r\n5,6\r\n'),
    }


def rooted(tree):
    """The same tree with its root in row 0."""
    swap = np.arange(len(tree["tree"]))
    swap[[0, tree["root_id"]]] = swap[[tree["root_id"], 0]]
    return {
        "tree": np.where(tree["tree"] < 0, -1, swap[tree["tree"]])[swap],
        "content": tree["content"][swap],
    }


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at, how = int(rng.integers(len(data) + 1)), rng.integers(10)
        if how == 0:
            del data[at : None if rng.random() < 0.5 else at + 4]
        elif how < 4:
            data[at & ~3 : (at & ~3) + 4] = int(rng.choice(ODD_INTEGERS)).to_bytes(4, "little", signed=True)
        elif at < len(data):
            data[at] ^= 1 << rng.integers(8)
    return bytes(data)


def odd_dataset(rng, folder, files):
    """Its name, and a function that opens it."""
    name = rng.choice([*files, "dicts", "dicts", "particles"])
    features = rng.choice(["kinematic", "lund", "momentum"])
    if name == "particles":
        jets = [jet.astype(np.float64) for jet in random_particles(rng.integers(2**31), 3, 40)]
        for jet in jets:
            jet[rng.random(jet.shape) < rng.random() / 2] = rng.choice(ODD_FLOATS)
        options = {"algorithm": rng.choice(["kt", "ca", "antikt"]), "radius": rng.choice([None, 1e-3, 0.5])}
        return name, lambda: loader.Jets(jet_table(jets), features=features, **options)
    options = {"features": features} if rng.random() < 0.3 else {}
    if name == "dicts":
        trees = random_trees(rng.integers(2**31), 3, 6, width=4)
        for _ in range(rng.integers(1, 4)):
            pairs = trees[1]["tree"]
            pairs[rng.integers(len(pairs)), rng.choice([0, 1, slice(2)])] = rng.choice(ODD_INTEGERS)
        trees[1]["root_id"] = rng.choice([trees[1]["root_id"]] * 20 + ODD_INTEGERS)
        return name, lambda: loader.Trees(trees, **options)
    kind, data = files[name]
    write(folder / name, damaged(rng, data))
    return name, lambda: kind(folder / name, **(options if kind is loader.Trees else {}))


def fuzz(folder, seed, rounds):
    """How often each sort of input was read, and how often refused."""
    rng, files, outcomes = np.random.default_rng(seed), clean_files(folder), Counter()
    for _ in range(rounds):
        name, open_it = odd_dataset(rng, folder, files)
        try:
            dataset = open_it()
            for layout in ("padded", "packed", "fixed"):
                for batch in loader.BatchLoader(
                    dataset, batch_size=3, layout=layout, threads=0, device="cpu"
                ):
                    assert all(tensor.isfinite().all() for tensor in batch._tensors()), name
            if len(dataset):
                assert dataset[-1]["id"] == len(dataset) - 1
            outcomes[f"{name} read"] += 1
        except loader.DataError as error:
            assert not isinstance(error.__cause__, MemoryError), f"{name} asked for more than its size"
            outcomes[f"{name} refused"] += 1
    return outcomes


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rounds, seed = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        print(json.dumps(dict(sorted(fuzz(Path(one), seed, rounds).items()))))
        print(fuzz_factors(Path(other), seed, rounds // 5))
