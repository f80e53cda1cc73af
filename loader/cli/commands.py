"""The three commands, and their one-line errors."""

import argparse
import sys
import time
import warnings
from collections.abc import Sequence
from functools import cache

import torch
from tqdm.auto import tqdm

from loader.batch_loader import BatchLoader
from loader.cli import graphs, labels, particles, plots, profile, sizes, tables, trees
from loader.cli.arguments import parse
from loader.cli.call import Call
from loader.cli.opening import Opened, call_of, open_call
from loader.cli.slowdown import slowdown
from loader.cli.terminal import line, say, some, tell
from loader.columns.items.fields import ItemFields
from loader.columns.kind import ColumnKind
from loader.columns.store import FILE, ROW
from loader.errors import DataError, require, whole_number
from loader.fields.schema import CENTER
from loader.fitting import fit_scaler
from loader.kind import Kind
from loader.kinds.tables.kind import TableKind
from loader.stages import DEFAULT_BATCH_SIZE

# Each prints the lines that are particular to a kind, and returns a function that draws its plot.
_REPORTS = {
    "jets": trees.report,
    "particles": particles.report,
    "trees": trees.report,
    "table": tables.report,
    "series": graphs.report_series,
    "factors": graphs.report_factors,
}
_NAMES_SHOWN = 100
_STEP_MILLISECONDS = 0.01, 10_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = parse(argv)
    tell_once = cache(tell)  # A file may be opened more than once, and warn each time.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell_once(str(message))
            {"inspect": _inspect, "bench": _bench, "convert": _convert}[arguments.command](arguments)
    except (ValueError, OverflowError, OSError, ImportError) as error:
        tell(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _open(arguments: argparse.Namespace) -> Opened:
    call = call_of(arguments)
    if arguments.command == "convert" and not hasattr(call.info.dataset, "save"):
        raise ValueError(f"{call.info.described} is read once and held in memory, so it is not converted")
    opened = open_call(call, arguments.command == "inspect")
    if not len(opened.dataset):
        raise ValueError(f"the files hold no {call.info.examples}")
    if arguments.command != "inspect":
        for note in opened.call.notes:
            tell(note)
    return opened


def _convert(arguments: argparse.Namespace) -> None:
    call, dataset, *_ = _open(arguments)
    dataset.save(arguments.output, overwrite=arguments.overwrite, progress=sys.stderr.isatty())
    say(f"saved {len(dataset):,} {call.info.examples} to {arguments.output}")


def _bench(arguments: argparse.Namespace) -> None:
    """Time the loader alone, after a first small run that compiles or loads the kernels."""
    whole_number("the number of epochs", arguments.epochs, 1)
    step, (shortest, longest) = arguments.step, _STEP_MILLISECONDS
    if step is not None and not shortest <= step <= longest:
        raise ValueError(f"--step takes from {shortest} to {longest:,} milliseconds, not {step:g}")
    call, dataset, *_ = _open(arguments)
    say(repr(dataset))
    kind = dataset._selection.kind
    options = {name: getattr(arguments, name) for name in (*sizes.Batching._fields, "threads", "device")}
    options["layout"] = arguments.layout or kind.layouts[0]
    if _needs_scaler(kind):
        options["scaler"] = fit_scaler(dataset)
    try:
        warm_up = BatchLoader(dataset.head(2), **options)
    except RuntimeError as error:  # torch's error for an unknown device.
        raise ValueError(error) from None
    with warm_up:
        list(warm_up)
    with BatchLoader(dataset, **options) as batches:
        for epoch in range(1, arguments.epochs + 1):
            began = time.perf_counter()
            for _ in tqdm(batches, f"epoch {epoch}", leave=False, unit=" batches", disable=None):
                pass
            if batches.device.type == "cuda":
                torch.cuda.synchronize(batches.device)
            seconds = time.perf_counter() - began
            rate = len(dataset) / seconds
            say(f"epoch {epoch}: {rate:,.0f} {call.info.timed}/s to {batches.device}, in {seconds:.2f} s")
        if step:
            ratio = slowdown(batches, step / 1000, arguments.epochs)
            say(f"a step of {step:g} ms takes {ratio:.2f} times as long beside the loader as alone")


def _needs_scaler(kind: Kind) -> bool:
    """Whether some features have `nan="center"`, which fills gaps from the scaler."""
    parts = [kind, *kind.collections.each.values()] if isinstance(kind, ColumnKind) else []
    matrices = (part.matrix for part in parts if isinstance(part, TableKind | ItemFields))
    return any(matrix.nan == CENTER and matrix.width for matrix in matrices)


def _inspect(arguments: argparse.Namespace) -> None:
    for name in sizes.Batching._fields:
        if (value := getattr(arguments, name)) is not None:
            whole_number(f"the {name.replace('_', ' ')}", value, 1)
    batch_size = arguments.batch_size or DEFAULT_BATCH_SIZE
    batching = sizes.Batching(batch_size, arguments.chunk_size, arguments.budget)
    if arguments.plot:
        require("matplotlib", "plot")
    call, dataset, columns, offer = opened = _open(arguments)
    selection, kind = dataset._selection, dataset._selection.kind
    say(repr(dataset))
    if columns:
        line("columns", f"{len(columns.columns):,}")
        columns.show()
    else:
        line("columns", some([name for name in kind.schema.names if name not in (FILE, ROW)], _NAMES_SHOWN))
        if isinstance(kind, ColumnKind):
            profile.of_sample(kind.readers, [*kind.target_columns(0), *kind.keep, *kind.needs(0)]).show()
    labels.report(selection, batch_size, arguments.chunk_size or kind.chunk_size)
    draw = _REPORTS[call.kind](opened, batch_size)
    if isinstance(kind, ColumnKind) and dataset._has_sizes():
        block = sizes.sample_of(dataset, batch_size)
        sizes.report_collections(kind, block)
        sizes.report_fill(dataset, block, batching)
    if offer:
        _report_offer(offer, call, batching)
    for note in (*tables.advice(opened), *call.notes):
        line("note", note)
    line("open", str(call))
    _report_predicting(call, kind)
    if arguments.plot:
        usual = "levels.png" if _REPORTS[call.kind] is trees.report else f"{call.kind}.png"
        path = usual if arguments.plot is True else arguments.plot
        plots.save(draw, path)
        say(f"drew {path}")


def _report_predicting(call: Call, kind: Kind) -> None:
    """Print the code that scores these files. In it, `dataset`, `model` and `scaler` are the user's."""
    layout = "" if "padded" in kind.layouts else f", layout={kind.layouts[0]!r}"
    scaler = "" if call.kind == "factors" else ", scaler=scaler"
    line("recipe", "recipe = dataset.recipe  # JSON data, to save with the model")
    line("reopen", f"batches = loader.BatchLoader({call.reopening()}{layout}{scaler})")
    line("predict", "loader.predict(lambda batch: {'score': model(batch)}, batches, to='scores.parquet')")


def _report_offer(offer: Opened, usual: Call, batching: sizes.Batching) -> None:
    """Describe what `--collections` would open, where that differs from the `usual` call."""
    try:
        block = sizes.sample_of(offer.dataset, batching.batch_size)
    except DataError:  # The columns are no collections after all, and nobody asked for them.
        return
    say("")
    say("With --collections, lists of equal lengths are the items of an example:")
    sizes.report_collections(offer.dataset._kind, block)
    if usual.kind == "table":
        sizes.report_fill(offer.dataset, block, batching)
    for note in offer.call.notes:
        if note not in usual.notes:
            line("note", note)
    line("call", str(offer.call))
    say("")
