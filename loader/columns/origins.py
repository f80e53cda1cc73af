"""Where each example first came from. A store remembers it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from loader.columns import store, values
from loader.errors import DataError, RowError
from loader.fields.block import offsets_of
from loader.files.lru import METADATA
from loader.files.reader import Reader

# From ascending ids and some columns to their values, in parts.
Read = Callable[[np.ndarray, Sequence[str]], Iterable[pa.Table]]

_WINDOW = 2**14  # A store's origins are read, and cached, for so many examples at a time.


class Origins:
    """`files` names the original files, with `None` for data in memory. A store lists its own."""

    def __init__(self, readers: Sequence[Reader], saved: Sequence[store.Saved | None]) -> None:
        self._readers = readers
        self._is_store = np.array([found is not None for found in saved])
        names = [s.files if s else [r.name if r.file else None] for r, s in zip(readers, saved, strict=True)]
        self.files = [name for part in names for name in part]
        self._first_files = offsets_of([len(part) for part in names])
        self._first_ids = offsets_of([sum(reader.segments) for reader in readers])

    def of(self, ids: np.ndarray, read: Read) -> tuple[np.ndarray, np.ndarray]:
        """For each id, the position of its file in `files`, and its row there."""
        holders = np.searchsorted(self._first_ids, ids, "right") - 1
        files, rows = self._first_files[holders], ids - self._first_ids[holders]
        for file in np.unique(holders[self._is_store[holders]]).tolist():
            here = np.flatnonzero(holders == file)
            windows = rows[here] // _WINDOW
            for window in np.unique(windows).tolist():
                chosen = here[windows == window]
                load = partial(self._window, file, window * _WINDOW, read)
                found = METADATA.get(self._readers[file], ("origins", window), load)
                numbers, rows[chosen] = found[:, rows[chosen] % _WINDOW]
                files[chosen] += numbers
        return files, rows

    def _window(self, file: int, start: int, read: Read) -> tuple[np.ndarray, int]:
        """The file and row of a store's examples from `start` on, as (2, n), and the bytes of that."""
        reader, names = self._readers[file], [store.FILE, store.ROW]
        rows = np.arange(start, min(start + _WINDOW, sum(reader.segments)))
        table = pa.concat_tables(read(self._first_ids[file] + rows, names))
        try:
            found = np.array([values.numbers(table[name], name) for name in names]).astype(np.int64)
        except RowError as error:
            raise DataError(f"{reader.place(start + error.row)}: {error}") from None
        if found.min() < 0 or found[0].max() >= np.diff(self._first_files)[file]:
            raise DataError(f"{reader.name}: column {store.FILE!r} or {store.ROW!r} is damaged")
        return found, found.nbytes
