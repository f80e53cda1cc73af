"""From the command line to a call, and to the dataset that it opens."""

import argparse
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from loader.cli import choosing, profile, sources
from loader.cli.arguments import options_of
from loader.cli.call import SORTS, Call
from loader.cli.profile import Profile
from loader.errors import DataError, whole_number
from loader.series.readings import GAP_ADVICE


class Opened(NamedTuple):
    """`columns` is there if the call had to be chosen from them."""

    call: Call
    dataset: Any
    columns: Profile | None = None


def call_of(arguments: argparse.Namespace) -> Call:
    """The likeliest kind that takes all the options, with those that the user gave."""
    source, options = sources.source_of(arguments.sources), options_of(arguments)
    head = None if arguments.head is None else whole_number("--head", arguments.head, 0)
    columns = options.get("columns", ())
    pairs = dict(pair.partition("=")[::2] for pair in columns)
    coordinates = all("=" in pair for pair in columns)
    if arguments.kind:
        kinds: Sequence[str] = [arguments.kind]
    elif "csv" in options:
        kinds = sources.OF_COLUMNS
    else:
        named = choosing.named_columns({**options, "columns": pairs if coordinates else columns})
        kinds = sources.kinds_of(source, named)

    def strangers(kind: str) -> list[str]:
        wrong_form = not arguments.kind and len(kinds) > 1 and coordinates == (kind == "table")
        return [
            name for name in options if name not in SORTS[kind].keywords or (name == "columns" and wrong_form)
        ]

    kind = min(kinds, key=lambda kind: len(strangers(kind)))
    for name in strangers(kind):
        raise ValueError(f"--{name.replace('_', '-')} does not apply to {SORTS[kind].described}")
    if columns and kind != "table":
        options["columns"] = pairs
    if kind == "factors" and isinstance(source, dict):
        raise ValueError("a factor graph has its own labels, so its source takes none")
    call = Call(kind, source, options, head)
    if "label" in call.sort.keywords and "label" not in options and kind != "table" and _by_label(source):
        return call.adding("The folders' names give the labels.", label="label")
    return call


def _by_label(source: Any) -> bool:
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
    if not inspecting and choosing.needs_no_choice(readers):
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
