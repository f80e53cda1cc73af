"""Where the baskets of a TTree's numerical branches lie, so that the tree need not be parsed again."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import require
from loader.fields.block import offsets_of


class Form(NamedTuple):
    """How numbers are stored. `header` is the bytes before each list, and `None` if there are no lists."""

    dtype: np.dtype
    header: int | None


class Layout(NamedTuple):
    """A branch's form, and a row for each basket: its first entry, its position in the file and its bytes.

    A last row has the number of entries. A writer that was interrupted leaves its last baskets embedded in
    the tree's description, and these have position 0.
    """

    form: Form
    baskets: np.ndarray

    @property
    def edges(self) -> np.ndarray:
        return self.baskets[:, 0]

    @property
    def has_embedded(self) -> bool:
        return len(self.baskets) > 1 and not self.baskets[-2, 1]


class Index:
    """The layouts of a tree's branches, compressed to about 3 bytes a basket."""

    def __init__(self, branches: Sequence[Any]) -> None:
        layouts = list(map(_layout, branches))
        self._forms = [layout and layout.form for layout in layouts]
        self._offsets = offsets_of([len(layout.baskets) if layout else 0 for layout in layouts])
        rows = np.concatenate([np.zeros((1, 3), np.int64), *(layout.baskets for layout in layouts if layout)])
        # The differences are small, so most planes of their bytes are nearly constant.
        planes = np.diff(rows, axis=0).view(np.uint8).T.tobytes()
        self._packed = pa.compress(planes, "zstd", asbytes=True)
        self.nbytes = len(self._packed) + 16 * len(layouts) + 1000

    def layouts(self, positions: Mapping[str, int]) -> dict[str, Layout | None]:
        """Those of the branches at these positions. A branch that only uproot can read has none."""
        count = int(self._offsets[-1])
        planes = np.frombuffer(pa.decompress(self._packed, 24 * count, "zstd"), np.uint8).reshape(24, count)
        rows = planes.T.copy().view(np.int64).cumsum(axis=0)
        return {
            name: (form := self._forms[i]) and Layout(form, rows[slice(*self._offsets[i : i + 2])].copy())
            for name, i in positions.items()
        }


def _layout(branch: Any) -> Layout | None:
    """If uproot raises here, it does so again when the branch is used."""
    try:
        form = _form(branch.interpretation)
        if form is None:
            return None
        baskets = np.zeros((branch.num_baskets + 1, 3), np.int64)
        baskets[:, 0] = branch.entry_offsets
        free = branch.num_baskets - len(branch.embedded_baskets)
        baskets[:free, 1] = branch.member("fBasketSeek")[:free]
        baskets[:free, 2] = branch.member("fBasketBytes")[:free]
    except Exception:
        return None
    return None if baskets[0, 0] or (np.diff(baskets[:, 0]) < 0).any() else Layout(form, baskets)


def _form(interpretation: Any) -> Form | None:
    uproot = require("uproot", "root")
    jagged = type(interpretation) is uproot.AsJagged
    item = interpretation.content if jagged else interpretation
    if type(item) is not uproot.AsDtype or item.to_dtype.base.kind not in "biuf":
        return None
    if item.from_dtype != item.to_dtype.newbyteorder(">") or not item.to_dtype.itemsize:
        return None
    return _shared_form(item.to_dtype, interpretation.header_bytes if jagged else None)


_shared_form = cache(Form)
