"""The data sets of the Unsupervised and Transfer Learning Challenge (UTLC)."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from loader.columns import values
from loader.errors import DataError, flag
from loader.fields.block import FEATURES
from loader.files.cursor import whole
from loader.files.file import File
from loader.files.formats import FLAT, open_file
from loader.kinds.tables.table import Table
from loader.runtime.passes import scan

_DENSE = ("ule", "avicenna", "sylvester", "harry", "rita")
_SPARSE = ("ule", "harry", "terry")
_DIVISORS = {"ule": 255.0, "harry": 0.69336046033925791, "terry": 300.0}
_PARTS = ("train", "valid", "test")
# The folder of each form, and the endings of its files. Any may be followed by ".gz".
_ENDINGS = {"filetensor": (".ft", ".tf"), "sparse": (".npy",)}


@dataclass(frozen=True)
class Utlc:
    """One UTLC set. It unpacks as `train, valid, test`.

    Attributes:
        train, valid, test: `Table`s. Those of "ule" have labels, as stored, where the files are there.
        transfer: the transfer labels, a numpy array with a row for each training example, or `None`.
    """

    train: Table
    valid: Table
    test: Table
    transfer: np.ndarray | None

    def __iter__(self) -> Any:
        return iter((self.train, self.valid, self.test))


def utlc(root: str | os.PathLike[str], name: str, sparse: bool = False, normalize: bool = True) -> Utlc:
    """Open a set of the Unsupervised and Transfer Learning Challenge, as a `Utlc`.

    Args:
        root: the folder that holds `filetensor/` and `sparse/`.
        name: "ule", "avicenna", "sylvester", "harry" or "rita", or with `sparse` "ule", "harry" or "terry".
        sparse: open the set's sparse form.
        normalize: apply the set's own normalisation, taken from the training part, to all three parts.
    """
    sparse, normalize = flag("sparse", sparse), flag("normalize", normalize)
    name, offered = name.lower(), _SPARSE if sparse else _DENSE
    if name not in offered:
        raise ValueError(f"the {'sparse' if sparse else 'dense'} UTLC sets are {offered}, not {name!r}")
    form = "sparse" if sparse else "filetensor"

    def paths(part: str, form: str) -> list[str]:
        stem = os.path.join(os.path.expanduser(root), form, f"{name}_{part}")
        return [stem + ending + gz for ending in _ENDINGS[form] for gz in ("", ".gz")]

    def find(part: str, *forms: str) -> str | None:
        return next((path for form in forms for path in paths(part, form) if os.path.exists(path)), None)

    tables: list[Table] = []
    for part in _PARTS:
        if (path := find(part, form)) is None:
            raise DataError(f"{paths(part, form)[0]}: no such file, with or without .gz")
        tables.append(Table(path, label=_array(find(f"{part}l", "filetensor")) if name == "ule" else None))
        if (shape := tables[-1]._kind.matrix.shape) != tables[0]._kind.matrix.shape:
            raise DataError(f"{path}: its rows have the shape {shape}, unlike the training part's")
    transfer = _array(path := find("transfer", form, "filetensor"))
    if transfer is not None and len(transfer) != len(tables[0]):
        raise DataError(
            f"{path}: it has {len(transfer):,} rows, but there are {len(tables[0]):,} training examples"
        )
    if normalize:
        center, scale = _normalisation(name, tables[0])
        for table in tables:
            table._kind.matrix.normalisation = center, scale or 1.0
    return Utlc(tables[0], tables[1], tables[2], transfer)


def _array(path: str | None) -> np.ndarray | None:
    if path is None:
        return None
    reader = open_file(File(path), None, FLAT)
    table = whole(reader)
    if reader.sparse_width is None:
        return values.numbers(table.column(0), path).copy()
    (found, offsets), indices = values.ragged(table["values"], path), values.ragged(table["indices"], path)
    dense = np.zeros((len(table), reader.sparse_width), found.dtype)
    dense[np.repeat(np.arange(len(table)), np.diff(offsets)), indices.values] = found
    return dense


def _normalisation(name: str, train: Table) -> tuple[float, float]:
    """One center and one scale for all values, from one pass over the training part."""
    if name in _DIVISORS:
        return 0.0, _DIVISORS[name]
    if not len(train):
        raise DataError(f"{train._kind.origin()}: the training part is empty")
    blocks = (block[FEATURES] for block in scan(train._selection))
    if name == "rita":
        return 0.0, max(float(block.max()) for block in blocks)
    moments = [(block.size, block.mean(dtype=np.float64), block.var(dtype=np.float64)) for block in blocks]
    sizes, means, variances = np.array(moments).T
    mean = float(np.average(means, weights=sizes))
    return mean, math.sqrt(np.average(variances + (means - mean) ** 2, weights=sizes))
