"""From the command line to a call, and to the dataset that it opens."""

import argparse
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from loader.cli import choosing, profile, sources
from loader.cli.arguments import options_of
from loader.cli.call import KINDS, Call
from loader.cli.profile import Profile
from loader.errors import DataError, whole_number
from loader.kinds.particles.features import SETS
from loader.kinds.series.readings import GAP_ADVICE


class Opened(NamedTuple):
    """A completed call and its dataset. `profile` is set for a table whose columns were scanned."""

    call: Call
    dataset: Any
    profile: Profile | None = None


def call_of(arguments: argparse.Namespace) -> Call:
    """The kind, with the options that the user gave and those that the files' names imply."""
    source, options = sources.source_of(arguments.sources), options_of(arguments)
    head = None if arguments.head is None else whole_number("--head", arguments.head, 0)
    if "columns" in options and arguments.kind != "table" and all("=" in c for c in options["columns"]):
        options["columns"] = dict(pair.partition("=")[::2] for pair in options["columns"])
    if arguments.kind:
        kinds: Sequence[str] = [arguments.kind]
    elif options.keys() & {"jets", "particles", "index"}:
        kinds = sources.JETS
    elif "csv" in options:
        kinds = sources.OF_COLUMNS
    else:
        kinds = sources.kinds_of(source, choosing.named_columns(options))
    kind = min(kinds, key=lambda kind: sum(not _suits(kind, *option) for option in options.items()))
    for name in sorted(options.keys() - KINDS[kind].keywords):
        raise ValueError(f"--{name.replace('_', '-')} does not apply to {KINDS[kind].described}")
    if kind == "factors" and isinstance(source, dict):
        raise ValueError("a factor graph has its own labels, so its source takes none")
    if kind == "table" and isinstance(options.get("columns"), dict):
        options["columns"] = arguments.columns
    if kind == "particles" and not _suits(kind, "features", options.get("features", [])):
        options["features"] = [options["features"]]

    call = Call(kind, source, options, head)
    unnamed = kind in sources.JETS and options.keys().isdisjoint(["columns", "particles", "index"])
    if unnamed and (found := sources.collections(source, options.get("jets"))):
        call = call.adding(
            "The rows are events; --jets, --particles and --index name the collections.", **found
        )
    if kind in (*sources.JETS, "trees") and "label" not in options and _is_partitioned_by_label(source):
        call = call.adding("The folders' names give the labels.", label="label")
    return call


def _suits(kind: str, keyword: str, value: Any) -> bool:
    """Whether a kind takes this option. For `columns` and `features`, that depends on the value too."""
    if keyword not in KINDS[kind].keywords:
        return False
    if keyword == "columns":
        return isinstance(value, list) == (kind == "table")
    if keyword == "features":
        of_particles = isinstance(value, list) or value in SETS
        return of_particles if kind == "particles" else not of_particles or value == "kinematic"
    return True


def _is_partitioned_by_label(source: Any) -> bool:
    """Whether every source is a partition such as `label=1`."""
    paths = [source] if isinstance(source, str) else source
    return isinstance(paths, list) and all(re.search(r"(^|[/\\])label=-?\d+$", path) for path in paths)


def open_call(call: Call, inspecting: bool) -> Opened:
    """Complete the call, and run it. If a table then fails, `inspect` still shows its columns."""
    if call.kind == "series":
        return _open_series(call)
    if call.kind != "table":
        return Opened(call, call.open())
    readers = choosing.readers_of(call)
    if not inspecting and choosing.is_saved_table(readers):
        return Opened(call, call.open())
    columns = profile.of_all(readers, call.head)
    try:
        if not columns.rows:
            raise ValueError("the files hold no rows")
        call = choosing.completed(call, columns)
        return Opened(call, call.open(), columns)
    except ValueError:
        if inspecting:
            columns.show()
        raise


def _open_series(call: Call) -> Opened:
    if "graph" not in call.options and sources.is_wide(call.source):
        call = call.adding("The graph has no edges; --graph names a file of them.", graph=[])
    try:
        return Opened(call, call.open())
    except DataError as error:
        if "missing" in call.options or GAP_ADVICE not in str(error):
            raise
    call = call.adding("Readings that are NaN or empty are taken for gaps.", missing=math.nan)
    return Opened(call, call.open())
