"""Small files of each format that we parse ourselves, and Parquet files, with damaged bytes."""

import json
import pickle
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

import loader
from tests.fuzz.checks import use
from tests.fuzz.damage import damaged_bytes, overwritten, pick
from tests.tables.writers import filetensor_bytes, write
from tests.trees.plain import random_trees


@cache
def clean_files(folder):
    trees = [{**tree, "tag": np.arange(len(tree["tree"]))} for tree in random_trees(0, 4, 5, width=4)]
    matrix = np.arange(24, dtype=np.float32).reshape(6, 4) % 3
    loader.Trees(trees, label=[0, 1, 0, 1], node_label="tag").save(folder / "clean")
    np.save(folder / "a.npy", matrix)
    np.savez(folder / "a.npz", x=matrix, y=matrix[:, 0])
    scipy.sparse.save_npz(folder / "sparse.npz", scipy.sparse.csr_matrix(matrix), compressed=False)
    events = [
        [[t["tree"].ravel().tolist()], [t["content"].round(1).tolist()], [1], [2]] for t in map(rooted, trees)
    ]
    files = {name: (loader.Table, (folder / name).read_bytes()) for name in ("a.npy", "a.npz", "sparse.npz")}
    return files | {
        "trees.arrow": (loader.Trees, (folder / "clean" / "trees.arrow").read_bytes()),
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


def file_bytes(rng, folder):
    name, (kind, data) = pick(rng, *clean_files(folder).items())
    write(folder / name, damaged_bytes(rng, data))
    options = {"features": pick(rng, None, None, None, "kinematic", "lund")} if kind is loader.Trees else {}
    use(rng, kind(folder / name, **options))


def parquet_files(rng, folder):
    """The label's statistics are asked of the footer, and pyarrow can abort there."""
    path, numbers = folder / "a.parquet", np.arange(9)
    label = pick(rng, numbers % 2, numbers > 3, list("aabbccabc"))
    rows = pa.table({"y": label, "x": numbers / 2, "name": list("abcdefghi")})
    pq.write_table(rows, path, row_group_size=5, store_schema=False, compression="none")
    path.write_bytes(overwritten(rng, path.read_bytes(), "little"))
    table = loader.Table(path, columns="x", label="y", keep="name")
    assert len(table) == 9
    use(rng, table)


TARGETS = [file_bytes, parquet_files]
