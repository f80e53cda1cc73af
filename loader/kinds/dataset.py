"""What the datasets of tables, particles and trees share."""

import os

from loader.columns import saving
from loader.columns.kind import ColumnKind
from loader.dataset import Dataset


class ColumnDataset(Dataset):
    """A dataset that is read from named columns."""

    def __init__(self, kind: ColumnKind) -> None:
        super().__init__(kind)
        self._kind = kind

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, progress: bool = False
    ) -> None:
        """Write this view, decoded and unscaled, with its labels, weights and kept columns.

        A saved `Table` opens as `Table(folder)`. Saved `Jets` and `Trees` open as `Trees(folder)`, already
        built. Saved `Particles` open as `Particles(folder)`, and `Jets(folder)` clusters them. Ids start anew
        from 0, while `locate` still gives the first file and row.

        The folder must be new or empty, or hold a store and `overwrite` be true. Whatever interrupts the
        write, the folder has the old store or the whole new one. `progress` shows a bar.
        """
        saving.save(self._kind, self._selection, os.fspath(folder), overwrite, progress)
