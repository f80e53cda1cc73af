"""What `Jets` and `Particles` share: the files, ids and labels, and each jet's particles as stored."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import targets, values
from loader.columns.kind import ColumnKind
from loader.errors import warn
from loader.fields.block import Block
from loader.files.cursor import first_rows
from loader.files.reader import Reader
from loader.kinds.constituents import events, layouts
from loader.kinds.constituents.events import EventReader
from loader.kinds.constituents.naming import ATLAS, Naming, Value

# The entry of a block that has float64 rows (px, py, pz, E, and further values).
PARTICLES = "particles"
# Augmentation may add this one: for each particle that is left, its row in the block as it was read.
ORIGINS = "origins"

# In GeV, no particle at the LHC has such a pT.
_BEYOND_GEV = 7000
_FIRST_ROWS = 256
_LABEL_COLUMNS = ("label", "jet_label", "is_signal_new")
_JETCLASS_LABELS = [
    f"label_{name}" for name in ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
]


class JetKind(ColumnKind):
    """Examples are jets. A subclass sets `layouts_of_files`, and makes its own entries from their particles.

    `wanted` are the per-particle values to read, and `likely` other columns that the subclass may ask for.
    """

    noun = "jet"
    layouts_of_files: list[layouts.Layout]
    needs_origins = False  # Whether `stored` gives other entries with a row for each particle.

    def __init__(
        self, source: Any, naming: Naming, wanted: Sequence[Value], likely: Sequence[str] = (), **shared: Any
    ) -> None:
        self.naming = naming
        self._regression: bool | None = None
        named = [*naming.likely(wanted), *likely, *_LABEL_COLUMNS, *_JETCLASS_LABELS]
        super().__init__(source, *events.openers(naming), named=named, **shared)

    @abstractmethod
    def stored(self, file: int, table: pa.Table) -> Block:
        """The first half of `decode`: the entry `PARTICLES`, and whatever else `made_from` needs."""

    @abstractmethod
    def made_from(self, block: Block) -> Block:
        """The second half: the kind's own entries. The arrays of `block` must not be changed."""

    def decode_for_augmenting(self, file: int, table: pa.Table) -> Block:
        """What `stored` gives, with anything that depends on the momenta made relative to them."""
        return self.stored(file, table)

    def needs(self, file: int) -> Sequence[str]:
        return self.layouts_of_files[file].columns

    def decode(self, file: int, table: pa.Table) -> Block:
        return self.made_from(self.stored(file, table))

    def own_label(self, reader: Reader) -> targets.Target | None:
        by_format = [*["y"] * reader.has("X"), *["labels"] * self.is_atlas(reader)]
        for name in (*_LABEL_COLUMNS, *by_format):
            if reader.offers(name) and not values.is_list(reader.field(name).type):
                return targets.classes(reader, name)
        if sum(map(reader.has, _JETCLASS_LABELS)) > len(_JETCLASS_LABELS) // 2:
            return targets.one_hot(reader, _JETCLASS_LABELS)
        if reader is self.readers[0] and (unused := reader.unlisted.intersection(_LABEL_COLUMNS)):
            warn(f"The jets have no labels. To take them from {min(unused)!r}, pass label={min(unused)!r}.")
        return None

    def several_labels(self, reader: Reader, names: Sequence[str]) -> targets.Target:
        """One-hot columns, or regression targets if the first jets have a fraction or a value past 1."""
        one_hot = targets.one_hot(reader, names)
        if self._regression is None:
            first = first_rows(self.readers[0], names, _FIRST_ROWS)
            found = [values.unwrapped(column).drop_null() for column in first.columns]
            flat = np.concatenate([values.numbers(column, "label") for column in found], dtype=np.float64)
            self._regression = bool(((flat > 1) | (flat > np.floor(flat))).any())
        return targets.side_by_side(reader, names) if self._regression else one_hot

    def warn_of_mev(self, consequence: str) -> None:
        """Warn if an ATLAS file's first momenta are too large for GeV. Such files come in either unit."""
        reader, name = self.readers[0], self.layouts_of_files[0].columns[0]
        if self.is_atlas(reader):
            pt = values.unwrapped(first_rows(reader, [name], 16)[name]).flatten().to_numpy(False)
            if (pt > _BEYOND_GEV).any():
                warn(
                    f"{reader.name}: the momenta seem to be in MeV, but {consequence}. Pass "
                    'define={"fjet_clus_pt": lambda fjet_clus_pt: fjet_clus_pt / 1000, '
                    '"fjet_clus_E": lambda fjet_clus_E: fjet_clus_E / 1000}.'
                )

    def own_weight(self, reader: Reader) -> targets.Target | None:
        weighted = self.is_atlas(reader) and reader.offers("weights")
        return targets.column(reader, "weights", "weight") if weighted else None

    def is_atlas(self, reader: Reader) -> bool:
        """Whether the particles are those of ATLAS's top tagging files, and were found by their names."""
        named = self.naming.columns or self.naming.particles
        return not named and reader.has(*ATLAS.values()) and self.naming.momenta(reader) is ATLAS

    def first_places(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        files, rows = super().first_places(ids)
        segments = self._first_ids.searchsorted(ids, "right") - 1
        for segment in np.unique(segments).tolist():
            if isinstance(reader := self.readers[self.file_of(segment)].stored, EventReader):
                rows[segments == segment] = reader.events_of(rows[segments == segment])[0]
        return files, rows
