"""`predict`: a function's outputs for every example, beside the file and row that it came from.

May import: errors, fields, kind, order, runtime, files, columns, dataset, stages.
"""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

import pyarrow as pa
import torch

from loader.columns.kind import ColumnKind
from loader.fields.batch import Batch, Request
from loader.fields.block import Block
from loader.kind import Build, Kind
from loader.order.position import Position
from loader.predicting import writing
from loader.predicting.results import FILE, Results
from loader.runtime.lifetime import Lifetime
from loader.stages import Stages


def predict(
    function: Callable[[Any], Mapping[str, torch.Tensor]],
    batches: Any,
    to: str | os.PathLike[str] | None = None,
) -> pa.Table | None:
    """Run `function(batch)`, without gradients, once for each example of a loader or of its `.validation`.

    Examples come as stored: not shuffled, resampled, augmented or transformed. The loader keeps its place.

    Args:
        function: returns a dict of tensors with a row an example. An output that is named after a
            collection, such as `"tracks.origin"` or `"particles.score"`, has a value for each of its items.
        batches: a `BatchLoader`, or its `validation`.
        to: a `.parquet` or `.root` file, which is written whole or not at all. On several ranks it is a
            folder, which gets a part from each.

    Returns:
        Without `to`, this rank's rows as an Arrow table, by ascending id. Its columns are `example_id`,
        `source_file`, `source_row`, the kept columns and the outputs. A per-item output is a list as long as
        the stored one, in its order, with a null for each item that was left out. With `to`, `None`.
    """
    if not callable(function) or not isinstance(theirs := getattr(batches, "_stages", None), Stages):
        raise TypeError(
            "predict takes a function and then a BatchLoader or its .validation, as in "
            f"predict(score, loader.BatchLoader(dataset)), not {function!r} and {batches!r}"
        )
    with closing(_tables(function, batches, theirs)) as tables:
        if to is None:
            return pa.concat_tables(tables)
        checked = _sparing_sources(tables, batches._planned.dataset._selection.kind, os.fspath(to))
        writing.write(checked, os.fspath(to), theirs.rank, theirs.world_size)
    return None


def _sparing_sources(tables: Iterator[pa.Table], kind: Kind, to: str) -> Iterator[pa.Table]:
    """Pass the tables on, but raise if `to` is a file of the dataset. Some kinds name theirs only by row."""

    def check(files: list[str | None]) -> None:
        if os.path.isfile(path := os.path.expanduser(to)) and any(
            file and os.path.isfile(file) and os.path.samefile(file, path) for file in files
        ):
            raise ValueError(f"{to} is a file of the dataset, which the result would replace; name a new one")

    check(kind.origins.files if isinstance(kind, ColumnKind) else [])
    for table in tables:
        check(table[FILE].unique().to_pylist())
        yield table


def _tables(function: Callable[[Any], Any], batches: Any, theirs: Stages) -> Generator[pa.Table]:
    """The result, some rows at a time. The stages are new ones, so the loader's own are not disturbed."""
    stages = Stages(theirs.options, theirs.transfer.device, theirs.rank, theirs.world_size)
    planned, dataset = batches._planned, batches._planned.dataset
    built_from: dict[int, tuple[Block, Request]] = {}  # By the number of the batch.

    def recording(build: Build) -> Build:
        def record_and_build(chunk: Block, request: Request) -> Batch:
            built_from[request.number] = chunk, request
            return build(chunk, request)

        return record_and_build

    if planned.training:
        planned = stages.plan(dataset, training=False, shape=planned.shape)
    feed, start = stages.feed(planned, dataset._with_places, recording), Position(planned.schedule)
    results, transfer = Results(dataset), stages.transfer
    with closing(Lifetime(stages.pool, [feed])), torch.no_grad():
        deliveries = feed.take(start)
        for number in range(planned.epochs.length(start)):
            transfer.pace()
            batch = transfer.receive(deliveries.get())
            chunk, request = built_from.pop(number)
            if results.is_due(chunk):
                yield results.table()
            stages.notices.warn()
            results.add(chunk, request, batch, function)
    yield results.table()
