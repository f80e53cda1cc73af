"""Saved datasets: a folder with one uncompressed Arrow IPC file. docs/formats.md gives the layout."""

import glob
import json
import math
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from tqdm.auto import tqdm

from loader.columns import values
from loader.errors import DataError
from loader.fields.block import KEPT, LABELS, WEIGHTS, Block
from loader.files.file import is_url
from loader.files.memory import to_arrow
from loader.files.reader import Reader
from loader.order.selection import Selection
from loader.runtime.passes import scan

if TYPE_CHECKING:
    from loader.columns.kind import ColumnKind

VERSION = 1
LABEL, WEIGHT, FILE, ROW = "example.label", "example.weight", "example.file", "example.row"
RESERVED = frozenset([LABEL, WEIGHT, FILE, ROW])

_METADATA_KEY = b"level-loader.store"
COUNT = range(1, 2**63)
_FORM = {
    "holds": str,
    "made": dict,
    "keep": [str],
    "classes": (None, [str], [(int, float)]),
    "files": [(str, None)],
}


class Saved(NamedTuple):
    """What a store says of itself. `made` is the kind's own, and the column `FILE` indexes `files`."""

    holds: str
    made: dict[str, Any]
    keep: list[str]
    classes: list[Any] | None
    files: list[str | None]


def saved(reader: Reader) -> Saved | None:
    """The description of a store, once it is known to be whole. `None` if the file is no store."""
    text = (reader.schema.metadata or {}).get(_METADATA_KEY)
    if text is None:
        return None
    with reader.reading():
        found = json.loads(text)
        if found["version"] != VERSION:
            raise DataError(
                f"{reader.name}: it was saved in format version {found['version']!r}, and this level-loader "
                f"reads version {VERSION}. Upgrade level-loader."
            )
        if found["examples"] != sum(reader.segments):
            raise ValueError(
                f"it has {sum(reader.segments):,} examples, but was saved with {found['examples']}"
            )
        require_form(reader, found, _FORM)
        for name in (FILE, ROW):
            if not pa.types.is_integer(reader.field(name).type):
                raise ValueError(f"column {name!r} has the wrong type")
        return Saved(*(found[name] for name in Saved._fields))


def require_form(reader: Reader, description: Mapping[str, Any], forms: Mapping[str, Any]) -> None:
    """Refuse entries of another form. That is a type, a range, a value, a tuple of choices, or a list or
    dict around the form of its items. An entry may be absent."""
    for name, form in forms.items():
        if name in description and not _fits(description[name], form):
            raise DataError(f"{reader.name}: the store's description of {name!r} is damaged")


def _fits(value: Any, form: Any) -> bool:
    if isinstance(form, tuple):
        return any(_fits(value, choice) for choice in form)
    if isinstance(form, list):
        return isinstance(value, list) and all(_fits(item, form[0]) for item in value)
    if isinstance(form, dict):
        return isinstance(value, dict) and all(_fits(item, form[str]) for item in value.values())
    if isinstance(form, range):
        return type(value) is int and value in form
    if isinstance(form, type):
        return isinstance(value, form) and (not isinstance(value, float) or math.isfinite(value))
    return bool(value == form)


def write(
    selection: Selection,
    folder: str | os.PathLike[str],
    holds: str,
    made: dict[str, Any],
    own_columns: Callable[[Block], dict[str, pa.Array]],
    overwrite: bool,
    progress: bool,
    notes: Mapping[bytes, str] | None = None,
) -> None:
    """Save a view of a `ColumnKind` as `folder/{holds}.arrow`.

    `own_columns` turns the kind's entries of a block into columns, and `made` is JSON data for it to read
    back. Labels, classes, weights, kept columns and each example's origin are saved here. `notes` join
    the schema's metadata.
    """
    if not len(selection):
        raise ValueError("there are no examples to save")
    kind = cast("ColumnKind", selection.kind)
    classes = None if kind.classes is None else list(kind.classes)
    description = Saved(
        holds, made, [name for name in kind.keep if name not in RESERVED], classes, kind.first_files
    )
    text = json.dumps({"version": VERSION, "examples": len(selection), **description._asdict()})
    writer = None
    with (
        _replacing(os.fspath(folder), f"{holds}.arrow", overwrite) as sink,
        tqdm(total=len(selection), unit=" examples", disable=not progress) as bar,
        closing(scan(selection)) as blocks,
    ):
        for block in blocks:
            batch = pa.record_batch({**own_columns(block), **example_columns(kind, block)})
            if writer is None:
                schema = batch.schema.with_metadata({**(notes or {}), _METADATA_KEY: text})
                writer = pa.ipc.new_file(sink, schema)
            writer.write_batch(batch if batch.schema == schema else batch.cast(schema))
            bar.update(len(batch))
        assert writer is not None
        writer.close()  # Only now is the footer written, without which the file does not open.


def example_columns(kind: "ColumnKind", block: Block) -> dict[str, pa.Array]:
    columns = {}
    for name, stored in kind.keep.items():
        array = block[KEPT + name]  # numpy has no type for text that is all nulls, and no time zones.
        told = array.dtype == object or pa.types.is_timestamp(stored)
        columns[name] = pa.array(array, stored) if told else to_arrow(array)
    if LABELS in block:
        labels = block[LABELS]
        mixed = labels.dtype.kind == "f" and len(kind.forms) > 1  # Files may differ in precision.
        columns[LABEL] = to_arrow(labels.astype(np.float64) if mixed else labels)
    if WEIGHTS in block:
        columns[WEIGHT] = to_arrow(values.as_float32(block[WEIGHTS]))
    files, rows = kind.first_places(block["ids"])
    return {**columns, FILE: to_arrow(files.astype(np.int32)), ROW: to_arrow(rows)}


@contextmanager
def _replacing(folder: str, name: str, overwrite: bool) -> Iterator[IO[bytes]]:
    """Write under a hidden name, which no reader looks at, and rename once everything is on the disk."""
    if is_url(folder):
        raise ValueError(f"{folder}: a dataset is saved to a local folder, which you can then upload")
    folder = os.path.expanduser(folder)
    os.makedirs(folder, exist_ok=True)
    present = glob.glob("*", root_dir=folder)
    if present == [name] and not overwrite:
        raise FileExistsError(
            f"{folder} already holds a saved dataset; to replace it, pass overwrite=True or --overwrite"
        )
    if present not in ([], [name]):
        raise FileExistsError(f"{folder} holds other files; a dataset is saved to a folder of its own")
    draft = os.path.join(folder, f".{uuid.uuid4().hex}.unfinished")
    try:
        with open(draft, "xb") as sink:
            yield sink
            sink.flush()
            os.fsync(sink.fileno())
        os.replace(draft, os.path.join(folder, name))
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
