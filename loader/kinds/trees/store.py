"""Saved trees: a store of `columns.store`, whose own columns are the level form. See docs/formats.md.

Version 1 has only the metadata written here. Version 2 adds that of `columns.store`, and general trees.
"""

import json
from typing import Any

import pyarrow as pa

from loader.columns import values
from loader.columns.items.members import PREFIX
from loader.columns.jet_features import SAVED_PREFIX
from loader.columns.store import LABEL, RESERVED, WEIGHT
from loader.errors import DataError
from loader.fields.block import FEATURES, Block
from loader.files.memory import to_lists
from loader.files.reader import Reader
from loader.kinds.trees.forest import ARITY, LEAF, NODE_LABELS, NODES, level_block
from loader.kinds.trees.treebank import is_vocabulary

VERSION = 2
NODE_LABEL = f"tree.{NODE_LABELS}"

_METADATA_KEY = b"level-loader"
_PER_NODE = {name: f"tree.{name}" for name in (FEATURES, NODES, LEAF, ARITY, NODE_LABELS)}
_ITEM_TYPES = {
    FEATURES: ("float", "int64"),
    NODES: ("int32",),
    LEAF: ("uint8",),
    ARITY: ("int32",),
    NODE_LABELS: ("float", "int64"),
}


def metadata(trees: int, made: dict[str, Any], vocabulary: Any) -> dict[bytes, str]:
    description = {"version": VERSION, "trees": trees, "made": made, "vocabulary": vocabulary}
    return {_METADATA_KEY: json.dumps(description)}


def columns(block: Block) -> dict[str, pa.Array]:
    return {column: to_lists(*block[name]) for name, column in _PER_NODE.items() if name in block}


def opened(reader: Reader) -> "Saved | None":
    """A store's checked metadata, or `None` if the file is not a store of trees."""
    text = (reader.schema.metadata or {}).get(_METADATA_KEY)
    if text is None:
        return None
    with reader.reading():
        return Saved(reader, json.loads(text))


class Saved:
    """One store. `columns` hold its trees, and `form` describes their features as `lists.form_of` does."""

    def __init__(self, reader: Reader, metadata: dict[str, Any]) -> None:
        if metadata["version"] not in range(1, VERSION + 1):
            raise DataError(
                f"{reader.name}: the trees were saved in format version {metadata['version']!r}, and this "
                f"level-loader reads up to version {VERSION}. Upgrade level-loader."
            )
        if metadata["trees"] != sum(reader.segments):
            raise ValueError(f"it has {sum(reader.segments):,} trees, but was saved with {metadata['trees']}")
        self.made = dict(metadata["made"])
        self.vocabulary = metadata.get("vocabulary")
        if not _is_recipe(self.made) or not (self.vocabulary is None or is_vocabulary(self.vocabulary)):
            raise ValueError("the description of its trees is damaged")
        self.general = not reader.has(_PER_NODE[LEAF]) and reader.has(_PER_NODE[ARITY])
        entries = [FEATURES, NODES, ARITY if self.general else LEAF, *[NODE_LABELS] * reader.has(NODE_LABEL)]
        self.columns = [_PER_NODE[entry] for entry in entries]
        for entry, name in zip(entries, self.columns, strict=True):
            kind = reader.field(name).type
            shape = values.fixed_shape(kind.value_type)
            if (
                str(values.item_type(kind)) not in _ITEM_TYPES[entry]
                or shape is None
                or len(shape) != (entry == FEATURES)
                or 0 in shape
            ):
                raise ValueError(f"column {name!r} has the wrong type")
            if entry == FEATURES:
                self.form = (shape[0], "integers" if values.is_whole(kind) else "floats")
        own = {*self.columns, *(RESERVED if metadata["version"] > 1 else (LABEL, WEIGHT))}
        beside = (PREFIX, SAVED_PREFIX)
        self.kept = [name for name in reader.stored.names if name not in own and not name.startswith(beside)]


def _is_recipe(made: dict[str, Any]) -> bool:
    extra, leaf = made.get("extra", []), made.get("leaf", [])
    return (
        isinstance(made.get("features"), str | None)
        and all(isinstance(names, list) for names in (extra, leaf))
        and all(isinstance(name, str) and name in extra for name in extra + leaf)
    )


def decode(table: pa.Table) -> Block:
    """Saved rows as a block, checked, and still pointing into the table."""
    present = table.schema.names
    found = {name: values.ragged(table[key], key) for name, key in _PER_NODE.items() if key in present}
    offsets = found[FEATURES].offsets
    for entry in found.values():
        if entry.offsets.tobytes() != offsets.tobytes():  # numpy would give up the GIL to compare them.
            values.refuse(entry.offsets[1:] != offsets[1:], "the saved tree is damaged")
        values.require_finite(entry.values, "a saved value", offsets)
    return level_block({name: entry.values for name, entry in found.items()}, offsets)
