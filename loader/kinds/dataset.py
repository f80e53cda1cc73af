"""What the datasets of tables, particles and trees share."""

import os
from functools import partial
from typing import Any

from loader.columns import saving
from loader.columns.items.collections import CollectionInfo
from loader.columns.items.fields import STORED, entry
from loader.columns.items.members import POSITIONS
from loader.columns.jet_features import JET_FEATURES
from loader.columns.kind import ColumnKind, Decode
from loader.dataset import Dataset, ItemPlaces, Numbering, numberings_of
from loader.fields.scaling import Scaling
from loader.runtime.source import Source
from loader.scaling import Part


class ColumnDataset(Dataset):
    """A dataset that is read from named columns."""

    def __init__(self, kind: ColumnKind) -> None:
        super().__init__(kind)
        self._kind = kind

    @property
    def collections(self) -> dict[str, CollectionInfo]:
        """For each collection, its `feature_names` and the `vocabulary` of its categorical columns."""
        return self._kind.collections.info()

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, progress: bool = False
    ) -> None:
        """Write this view, decoded and unscaled, with its labels, weights, kept columns and collections.

        A saved `Table` opens as `Table(folder)`. Saved `Jets` and `Trees` open as `Trees(folder)`, already
        built. Saved `Particles` open as `Particles(folder)`, and `Jets(folder)` clusters them. Ids start anew
        from 0, while `locate` still gives the first file and row.

        The folder must be new or empty, or hold a store and `overwrite` be true. Whatever interrupts the
        write, the folder has the old store or the whole new one. `progress` shows a bar.
        """
        saving.save(self._kind, self._selection, os.fspath(folder), overwrite, progress)

    def _details(self) -> list[str]:
        return [f"collections={list(self.collections)}"] if self._kind.collections.each else []

    def _parts_to_scale(self) -> dict[str, Part]:
        entries = self._kind.collections.features()
        parts = {name: Part(entries[name], info.feature_names) for name, info in self.collections.items()}
        if self._kind.jet_features.names:
            parts[JET_FEATURES] = Part(JET_FEATURES, self._kind.jet_features.feature_names())
        return parts

    def _source(self, scaler: Scaling | None, training: bool) -> Source:
        beside = partial(self._kind.decode_beside, finish=True, scaler=scaler)
        return super()._source(scaler, training)._replace(start=partial(self._kind.cursor, beside=beside))

    def _decoding_with(self, source: Source, decode: Decode) -> Source:
        """The same source, with the kind's own entries from `decode`, which has to scale them too."""
        start: Any = source.start
        return source._replace(start=partial(start, decode=decode), scale=None)

    def _item_places(self) -> dict[str, ItemPlaces]:
        return {
            name: ItemPlaces(entry(name, POSITIONS), entry(name, STORED), {})
            for name in self._kind.collections.each
        }

    def _numberings(self) -> list[Numbering]:
        found = super()._numberings()
        for name, info in self.collections.items():
            each = numberings_of(info.vocabulary, f"collections[{name!r}].vocabulary")
            found += [numbering._replace(what=f"{numbering.what} in {name!r}") for numbering in each]
        return found
