"""Where each example first came from. A store remembers it."""

from collections.abc import Sequence

import numpy as np

from loader.columns import store, values
from loader.errors import DataError, RowError
from loader.fields.block import offsets_of, owner
from loader.files.cursor import Cursor
from loader.files.lru import METADATA
from loader.files.reader import Reader

_WINDOW = 2**14


class Origins:
    """`files` has the name of every first file, or `None` for data in memory."""

    def __init__(self, readers: Sequence[Reader], saved: Sequence[store.Saved | None]) -> None:
        self._readers = readers
        self._stores = [found is not None for found in saved]
        names = [s.files if s else [r.name if r.file else None] for r, s in zip(readers, saved, strict=True)]
        self.files = [name for part in names for name in part]
        self._first_files = offsets_of([len(part) for part in names])
        self._first_ids = offsets_of([sum(reader.segments) for reader in readers])

    def of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each id, the position of its file in `files`, and its row there."""
        holders = np.searchsorted(self._first_ids, ids, "right") - 1
        files, rows = self._first_files[holders], ids - self._first_ids[holders]
        for file in np.unique(holders).tolist() if any(self._stores) else ():
            here = np.flatnonzero(holders == file) if self._stores[file] else np.zeros(0, np.int64)
            windows = rows[here] // _WINDOW
            for window in np.unique(windows).tolist():
                chosen = here[windows == window]
                found = self._window(file, window)[:, rows[chosen] % _WINDOW]
                files[chosen], rows[chosen] = files[chosen] + found[0], found[1]
        return files, rows

    def _window(self, file: int, window: int) -> np.ndarray:
        """The file and row of a run of a store's examples, as (2, n)."""
        reader = self._readers[file]

        def read() -> tuple[np.ndarray, int]:
            firsts = offsets_of(reader.segments)
            start, stop = window * _WINDOW, min((window + 1) * _WINDOW, int(firsts[-1]))
            parts = []
            while start < stop:
                part = owner(firsts, start)
                rows = np.arange(start, min(stop, firsts[part + 1])) - firsts[part]
                table = Cursor(reader, part, [store.FILE, store.ROW], _WINDOW).take(rows)
                try:
                    parts.append([values.numbers(table[name], name) for name in (store.FILE, store.ROW)])
                except RowError as error:
                    raise DataError(f"{reader.place(start + error.row)}: {error}") from None
                start += len(rows)
            found = np.concatenate(parts, axis=1).astype(np.int64)
            if found.min() < 0 or found[0].max() >= np.diff(self._first_files)[file]:
                raise DataError(f"{reader.name}: column {store.FILE!r} or {store.ROW!r} is damaged")
            return found, found.nbytes

        return METADATA.get(reader, ("origins", window), read)
