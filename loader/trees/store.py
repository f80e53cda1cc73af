"""Saved trees: a folder with one Arrow IPC file in level form. docs/formats.md gives the layout."""

import glob
import json
import os
import uuid
from contextlib import closing, suppress
from typing import IO, Any

import pyarrow as pa
from tqdm.auto import tqdm

from loader.columns import values
from loader.engine.block import FEATURES, KEPT, LABELS, WEIGHTS, Block
from loader.engine.chunks import scan
from loader.engine.selection import Selection
from loader.errors import DataError
from loader.files.file import is_url
from loader.files.memory import to_arrow, to_lists
from loader.files.reader import Reader
from loader.trees.forest import LEAF, NODE_LABELS, NODES, level_block

VERSION = 1
LABEL, WEIGHT, NODE_LABEL = "example.label", "example.weight", f"tree.{NODE_LABELS}"

_FILE = "trees.arrow"
_METADATA_KEY = b"level-loader"
_PER_NODE = {name: f"tree.{name}" for name in (FEATURES, NODES, LEAF, NODE_LABELS)}
_ITEM_TYPES = {
    FEATURES: ("float", "int64"),
    NODES: ("int32",),
    LEAF: ("uint8",),
    NODE_LABELS: ("float", "int64"),
}


def write(selection: Selection, recipe: dict[str, Any], folder: str, overwrite: bool, progress: bool) -> None:
    """Write under a hidden name, which no reader looks at, and rename once everything is on the disk."""
    if not len(selection):
        raise ValueError("there are no trees to save")
    if is_url(folder):
        raise ValueError(f"{folder}: trees are saved to a local folder, which you can then upload")
    folder = os.path.expanduser(folder)
    os.makedirs(folder, exist_ok=True)
    present = glob.glob("*", root_dir=folder)
    if present == [_FILE] and not overwrite:
        raise FileExistsError(
            f"{folder} already holds saved trees; to replace them, pass overwrite=True or --overwrite"
        )
    if present not in ([], [_FILE]):
        raise FileExistsError(f"{folder} holds other files; trees are saved to a folder of their own")
    draft = os.path.join(folder, f".{uuid.uuid4().hex}.unfinished")
    try:
        with (
            open(draft, "xb") as sink,
            tqdm(total=len(selection), unit=" trees", disable=not progress) as bar,
        ):
            _write_batches(selection, recipe, sink, bar)
            sink.flush()
            os.fsync(sink.fileno())
        os.replace(draft, os.path.join(folder, _FILE))
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def _write_batches(selection: Selection, recipe: dict[str, Any], sink: IO[bytes], bar: Any) -> None:
    metadata = {_METADATA_KEY: json.dumps({"version": VERSION, "trees": len(selection), "made": recipe})}
    writer = None
    with closing(scan(selection)) as blocks:
        for block in blocks:
            batch = _record_batch(block, selection.kind.schema)
            writer = writer or pa.ipc.new_file(sink, batch.schema.with_metadata(metadata))
            writer.write_batch(batch)
            bar.update(len(batch))
    assert writer is not None
    writer.close()  # Only now is the footer written, without which the file does not open.


def _record_batch(block: Block, known: pa.Schema) -> pa.RecordBatch:
    columns = {column: to_lists(*block[name]) for name, column in _PER_NODE.items() if name in block}
    if LABELS in block:
        columns[LABEL] = to_arrow(block[LABELS])
    if WEIGHTS in block:
        columns[WEIGHT] = to_arrow(values.as_float32(block[WEIGHTS]))
    for entry, array in block.items():
        name = entry.removeprefix(KEPT)
        if entry.startswith(KEPT):  # Text needs its type said, since a block may have nulls alone.
            typed = array.dtype == object and name in known.names
            columns[name] = pa.array(array, known.field(name).type) if typed else to_arrow(array)
    return pa.record_batch(columns)


def recipe_of(reader: Reader) -> dict[str, Any] | None:
    """How a store's trees were made, once it is known to be whole. `None` if the file is no store."""
    text = (reader.schema.metadata or {}).get(_METADATA_KEY)
    if text is None:
        return None
    with reader.reading():
        metadata = json.loads(text)
        if metadata["version"] != VERSION:
            raise DataError(
                f"{reader.name}: the trees were saved in format version {metadata['version']!r}, and this "
                f"level-loader reads version {VERSION}. Upgrade level-loader."
            )
        if metadata["trees"] != sum(reader.segments):
            raise ValueError(f"it has {sum(reader.segments):,} trees, but was saved with {metadata['trees']}")
        for name in columns_of(reader):
            kind, entry = reader.field(name).type, name.removeprefix("tree.")
            shape = values.fixed_shape(kind.value_type)
            if (
                str(values.item_type(kind)) not in _ITEM_TYPES[entry]
                or shape is None
                or len(shape) != (entry == FEATURES)
                or 0 in shape
            ):
                raise ValueError(f"column {name!r} has the wrong type")
        return dict(metadata["made"])


def columns_of(reader: Reader) -> list[str]:
    return [column for name, column in _PER_NODE.items() if name != NODE_LABELS or reader.has(column)]


def kept_columns(reader: Reader) -> list[str]:
    return [name for name in reader.schema.names if name not in (*_PER_NODE.values(), LABEL, WEIGHT)]


def decode(table: pa.Table) -> Block:
    """Saved rows as a block, checked, and still pointing into the mapped file."""
    stored = {name: column for name, column in _PER_NODE.items() if column in table.column_names}
    found = {name: values.ragged(table[column], column) for name, column in stored.items()}
    features, offsets = found[FEATURES]
    for entry in found.values():
        values.refuse(entry.offsets[1:] != offsets[1:], "the saved tree is damaged")
        values.require_finite(entry.values, "a saved value", offsets)
    labels = found[NODE_LABELS].values if NODE_LABELS in found else None
    return level_block(features, found[NODES].values, found[LEAF].values, offsets, labels)
