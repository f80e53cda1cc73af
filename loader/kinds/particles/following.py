"""Kept columns and labels that have a value for each particle, and follow it through every cut and sort."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.items.columns import ItemColumn, as_positions, flattened, lengths_of
from loader.columns.names import groups_of, members
from loader.columns.shards import Shards
from loader.errors import RowError, warn
from loader.fields.batch import HEADER
from loader.fields.block import LABELS, Block, Ragged, owner
from loader.fields.choosing import Chosen
from loader.fields.schema import Axis, Field, Role
from loader.files.memory import to_arrow
from loader.kinds.constituents import layouts
from loader.kinds.constituents.events import require_same_lengths
from loader.kinds.constituents.naming import Naming

# The names of the entries in a block, and of the columns in a store.
POSITIONS, _LABEL, _KEPT = "particle.positions", "particle.label", "particle.kept."
# The entry that has the length of each jet's stored list.
STORED = "particle.stored"


class Followers:
    """The columns among a dataset's `label` and `kept` that have a value for each particle.

    `saved` is what `recipe` gave when a store was written, and is empty for any other file.

    Attributes:
        columns: those columns, by the name of their entry in a block.
        label: the label, unless it is one of them.
        kept: the other kept columns.
        has_saved_positions: whether it is a store that says where its particles stood in the original files.
    """

    def __init__(
        self, kind: Shards, naming: Naming, label: Any, kept: list[str], saved: Mapping[str, Any]
    ) -> None:
        sources = _saved_sources(saved)
        if label is None and kind.entries[0].label is None:
            label = saved.get("label")
        wanted = [(_KEPT + name, name) for name in kept or saved.get("keep", ())]
        wanted += [(_LABEL, label)] if isinstance(label, str) and kind.entries[0].label is None else []
        self.columns = {
            entry: ItemColumn.of(name, kind.readers, [sources.get(name, name)] * len(kind.readers))
            for entry, name in wanted
            if name in sources or (not saved and _is_per_particle(kind, naming, name))
        }
        if _LABEL in self.columns:
            values.numeric_field(kind.readers[0], self.columns[_LABEL].sources[0], "labels")
        self.label = None if _LABEL in self.columns else label
        self.kept = [name for name in kept if _KEPT + name not in self.columns]
        self.has_saved_positions = bool(saved)

    @property
    def has_label(self) -> bool:
        return _LABEL in self.columns

    def needs(self, file: int) -> list[str]:
        sources = [column.sources[file] for column in self.columns.values()]
        return [*sources, POSITIONS] if self.has_saved_positions else sources

    def fields(self, axis: Axis) -> list[Field]:
        found = [Field(POSITIONS, Role.KEPT, np.int64, axis=axis, fill=-1, path=("positions",))]
        for entry, column in self.columns.items():
            path = (HEADER, LABELS) if entry == _LABEL else (HEADER, "columns", column.name)
            shape = values.fixed_shape(column.type) or ()
            found.append(Field(entry, Role.KEPT, None, shape, axis, path=path))
        return found if self.columns else []

    def decode(self, file: int, table: pa.Table, real: Chosen, momentum: str) -> Block:
        """The values of the `real` slots of the list column `momentum`, in their stored order."""
        found = {POSITIONS: real.positions}
        for entry, column in self.columns.items():
            items, offsets = flattened(table[column.sources[file]])
            require_same_lengths(momentum, real.stored, column.name, offsets)
            try:
                found[entry] = values.as_kept(
                    column.take(items, to_arrow(real.items)), column.name, column.type
                )
                if entry == _LABEL:
                    values.require_finite(found[entry], "the label")
                    whole = values.is_whole(column.type)
                    found[entry] = values.as_int64(found[entry], "the label") if whole else found[entry]
            except RowError as error:
                raise RowError(owner(real.offsets, error.row), str(error)) from None
        if self.has_saved_positions:
            lists = values.unwrapped(table[POSITIONS])
            sound = values.is_list(lists.type) and pa.types.is_integer(lists.type.value_type)
            values.refuse(
                (lengths_of(lists) != np.diff(real.stored)) | (not sound), f"{POSITIONS!r} is damaged"
            )
            found[POSITIONS] = as_positions(flattened(lists).values, POSITIONS)[real.items]
        block = {entry: Ragged(array, real.offsets) for entry, array in found.items()}
        return {**block, STORED: np.diff(real.stored)}

    def follow(self, block: Block, rows: np.ndarray, offsets: np.ndarray) -> Block:
        """The decoded entries for the particles that are left, which had these `rows` in the block."""
        found = {entry: Ragged(block[entry].values[rows], offsets) for entry in [POSITIONS, *self.columns]}
        return {**found, STORED: block[STORED]}

    def kept_entries(self) -> dict[str, tuple[str, pa.DataType]]:
        """Each kept column's entry and type, by its name."""
        return {
            column.name: (entry, column.type) for entry, column in self.columns.items() if entry != _LABEL
        }

    def recipe(self) -> dict[str, Any]:
        return {
            "keep": list(self.kept_entries()),
            "label": self.columns[_LABEL].name if self.has_label else None,
        }

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        types = {entry: column.type for entry, column in self.columns.items()}
        return {
            entry: pa.LargeListArray.from_arrays(
                to_arrow(block[entry].offsets),
                values.from_kept(block[entry].values, types.get(entry, pa.int64())),
            )
            for entry in ([POSITIONS, *types] if types else ())
        }


def _saved_sources(saved: Mapping[str, Any]) -> dict[str, str]:
    """A store's column for each name."""
    sources = {name: _KEPT + name for name in saved.get("keep", ())}
    return {saved["label"]: _LABEL, **sources} if saved.get("label") else sources


def _is_per_particle(kind: Shards, naming: Naming, name: str) -> bool:
    """Whether a column shares the momenta's prefix or record. Any that only might be is warned of."""
    reader = kind.readers[0]
    if len(reader.fitting(name)) != 1 or not values.is_list(reader.field(name).type):
        return False
    layout = layouts.find(reader, naming, [])
    if not isinstance(layout, layouts.Lists) or isinstance(layout, layouts.Saved):
        return False
    momenta = layout.sources[: len(layout.coordinates)]
    length, slots = (_fixed_length(reader.field(column).type) for column in (name, momenta[0]))
    if length is not None and slots is not None and length != slots:
        return False
    stored = [column for column in kind.with_inputs(momenta) if reader.stored.has(column)]
    # A formula also goes by its inputs' prefix, unless its lists have a fixed size: those may be per jet.
    inputs = [name] if length else [column for column in kind.with_inputs([name]) if reader.has(column)]
    if any(_shares_prefix(kind, naming, stored or momenta, column, length is None) for column in inputs):
        return True
    if length is not None and length == slots:
        warn(
            f"Column {name!r} has as many values as a jet has slots, but not the prefix of {momenta[0]!r}. "
            "So it stays as stored, while the particles are sorted and cut. If it is per particle, define= "
            "it under a name with that prefix."
        )
    return False


def _shares_prefix(kind: Shards, naming: Naming, momenta: Sequence[str], name: str, ragged: bool) -> bool:
    """Where the momenta have neither prefix nor record, any `ragged` column outside a record does."""
    reader = kind.readers[0]
    column, groups = reader.resolve(name), groups_of(reader, momenta[0])
    if column in members(reader, naming.index) or groups & groups_of(reader, name):
        return True
    stems = {reader.resolve(momentum).casefold().rpartition("_")[0] for momentum in momenta}
    if len(stems) == 1 and (stem := stems.pop()):
        return column.casefold().startswith(f"{stem}_")
    return ragged and not groups and not groups_of(reader, name)


def _fixed_length(kind: pa.DataType) -> int | None:
    kind = values.plain(kind)
    return int(kind.list_size) if pa.types.is_fixed_size_list(kind) else None
