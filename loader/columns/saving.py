"""Writing a view as a store, whole or not at all."""

import glob
import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import IO, Any

import pyarrow as pa
from tqdm.auto import tqdm

from loader.columns import store, values
from loader.columns.kind import ColumnKind
from loader.fields.block import IDS, KEPT, LABELS, WEIGHTS, Block
from loader.files.file import is_url
from loader.files.memory import to_arrow
from loader.files.replacing import replacing
from loader.order.selection import Selection
from loader.runtime.passes import scan


def save(
    kind: ColumnKind, selection: Selection, folder: str, overwrite: bool, progress: bool, recipe: Any
) -> None:
    """Write the kind's own columns, and labels, weights, kept columns and origins, to one Arrow file."""
    if not len(selection):
        raise ValueError(f"there are no {'trees' if kind.holds == 'trees' else 'examples'} to save")
    made, metadata = kind.description(len(selection))
    kept = [name for name in kind.keep if name not in store.RESERVED]
    classes = None if kind.classes is None else list(kind.classes)
    saved = store.Saved(kind.holds, made, kept, classes, kind.origins.files, kind.collections.recipe())
    metadata |= saved.metadata(len(selection))
    metadata[store.RECIPE_KEY] = json.dumps(recipe)
    writer = None
    with (
        _replacing(folder, f"{kind.holds}.arrow", overwrite) as sink,
        tqdm(total=len(selection), unit=" examples", disable=not progress) as bar,
        closing(scan(selection, start=partial(kind.cursor, decode=kind.decode_for_saving))) as blocks,
    ):
        for block in blocks:
            batch = pa.record_batch({**kind.saved_columns(block), **_example_columns(kind, block)})
            if writer is None:
                schema = batch.schema.with_metadata(metadata)
                writer = pa.ipc.new_file(sink, schema)
            writer.write_batch(batch if batch.schema == schema else batch.cast(schema))
            bar.update(len(batch))
        assert writer is not None
        writer.close()  # Only now is the footer written, without which the file does not open.


def _example_columns(kind: ColumnKind, block: Block) -> dict[str, pa.Array]:
    columns = kind.jet_features.saved_columns(block)
    columns |= {name: values.from_kept(block[KEPT + name], stored) for name, stored in kind.keep.items()}
    if LABELS in block:
        columns[store.LABEL] = to_arrow(block[LABELS])
    if WEIGHTS in block:
        columns[store.WEIGHT] = to_arrow(values.as_float32(block[WEIGHTS]))
    files, rows = kind.first_places(block[IDS])
    columns |= kind.collections.saved_columns(block)
    return {**columns, store.FILE: to_arrow(files.astype("int32")), store.ROW: to_arrow(rows)}


@contextmanager
def _replacing(folder: str, name: str, overwrite: bool) -> Iterator[IO[bytes]]:
    """The file to write a store to, in a folder of its own."""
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
    with replacing(os.path.join(folder, name)) as draft, open(draft, "xb") as sink:
        yield sink
