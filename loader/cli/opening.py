"""From the command line to a call, and to the dataset that it opens."""

import argparse
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from loader.cli import choosing, collections, profile, sources
from loader.cli.arguments import options_of
from loader.cli.call import KINDS, Call
from loader.cli.collections import Group, Wanted
from loader.cli.profile import SAMPLED_ROWS, Profile
from loader.columns import store, values
from loader.columns.kind import ColumnKind
from loader.errors import DataError, whole_number
from loader.files.reader import Reader
from loader.kinds.particles.features import SETS
from loader.kinds.series.readings import GAP_ADVICE

_WITH_LISTED_COLUMNS = ("table", "series")


class Opened(NamedTuple):
    """A completed call and its dataset.

    Attributes:
        profile: set for a table whose columns were scanned.
        offer: for `inspect`, what `--collections` would open, if the files have any and it was not given.
    """

    call: Call
    dataset: Any
    profile: Profile | None = None
    offer: "Opened | None" = None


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
    # The likeliest kind among those that take the most of the options.
    kind = min(kinds, key=lambda kind: sum(not _suits(kind, *option) for option in options.items()))
    of_items = {"nan"} if "collections" in options else set()
    if unsuited := options.keys() - KINDS[kind].keywords - of_items:
        raise ValueError(f"--{min(unsuited).replace('_', '-')} does not apply to {KINDS[kind].described}")
    if kind == "factors" and isinstance(source, dict):
        raise ValueError("a factor graph has its own labels, so its source takes none")
    if kind in _WITH_LISTED_COLUMNS and isinstance(options.get("columns"), dict):
        options["columns"] = arguments.columns
    if kind == "particles" and not _suits(kind, "features", options.get("features", [])):
        options["features"] = [options["features"]]

    call = Call(kind, source, options, head)
    unnamed = kind in sources.JETS and options.keys().isdisjoint(["columns", "particles", "index"])
    if unnamed and (found := sources.event_options(source, options.get("jets"))):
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
    if keyword == "jet_features":  # Trees take them too, but only if another option asks for trees.
        return kind == "particles"
    if keyword == "columns":
        return isinstance(value, list) == (kind in _WITH_LISTED_COLUMNS)
    if keyword == "features":
        of_particles = isinstance(value, list) or value in SETS
        return of_particles if kind == "particles" else not of_particles or value == "kinematic"
    return True


def _is_partitioned_by_label(source: Any) -> bool:
    """Whether every source is a partition such as `label=1`."""
    paths = [source] if isinstance(source, str) else source
    return isinstance(paths, list) and all(re.search(r"(^|[/\\])label=-?\d+$", path) for path in paths)


def open_call(call: Call, inspecting: bool) -> Opened:
    """Add the options that the data needs, and run the call. Its `collections` come in as `Wanted`."""
    if call.kind == "series":
        return _open_series(call)
    options = dict(call.options)
    wanted = options.pop("collections", None)
    if call.kind == "table":
        return _open_table(replace(call, options=options), wanted, inspecting)
    nan = options.pop("nan", None)
    call = replace(call, options=options)
    dataset = call.open()
    kind = dataset._selection.kind
    if not isinstance(kind, ColumnKind) or (wanted is None and not inspecting):
        return Opened(call, dataset)

    if wanted is None:
        return Opened(
            call, dataset, offer=_offered(partial(_with_other_lists, call, kind, {}, nan, SAMPLED_ROWS))
        )
    completed = _with_other_lists(call, kind, wanted, nan, call.head)
    return Opened(completed, completed.open())


def _is_store(reader: Reader, wanted: Wanted | None) -> bool:
    if store.saved(reader) and wanted:
        raise ValueError("a store opens with the collections that it was saved with; leave out --collections")
    return bool(store.saved(reader))


def _with_other_lists(call: Call, kind: ColumnKind, wanted: Wanted, nan: Any, head: int | None) -> Call:
    """The call for jets or trees, with collections for the lists other than their particles or nodes.

    In a file of events, those are the lists that an index ties to the jets.
    """
    reader, jets = kind.readers[0], call.options.get("jets", "")
    if _is_store(reader, wanted):
        return call
    own = {profile.split_name(reader, name)[0] for name in reader.inputs(kind.needs(0))}
    indexes = collections.indexes(reader, jets) if call.options.get("index") else None
    lists = {f.name: profile.split_name(reader, f.name)[0] for f in reader.schema if values.is_list(f.type)}
    names = {
        name
        for name, prefix in lists.items()
        if prefix not in own and (indexes is None or prefix in indexes or prefix in wanted)
    }
    groups = collections.find(reader, profile.of_all(kind.readers, head, names).columns)
    for group in groups.values():
        group.index = (indexes or {}).get(group.prefix)
    return collections.added(call, groups, wanted, nan)


def _open_table(call: Call, wanted: Wanted | None, inspecting: bool) -> Opened:
    """Profile the columns, and choose options from that. If opening fails, `inspect` still shows them."""
    try:
        readers = choosing.readers_of(call)
    except DataError:  # A file of several tables has no default columns, but its items are in one of them.
        readers, wanted = choosing.readers_of(call, sources.item_columns(call.source)), wanted or {}
    saved = _is_store(readers[0], wanted)
    if not inspecting and choosing.is_saved_table(readers):
        return Opened(call, call.open())
    columns, first, offer = profile.of_all(readers, call.head), readers[0], None
    try:
        if not columns.rows:
            raise ValueError("the files hold no rows")
        named = set(map(first.resolve, choosing.named_columns(call.options)))
        free = [] if saved or first.sparse_width else [c for c in columns.columns if c.name not in named]
        groups = collections.find(first, free)
        with_items = partial(_with_collections, call, columns, groups, wanted or {})
        offer = _offered(with_items) if inspecting and wanted is None else None
        call = choosing.completed(call, columns) if wanted is None else with_items()
        return Opened(call, call.open(), columns, offer)
    except ValueError as error:
        if inspecting:
            columns.show()
        if offer:
            raise DataError(f"{error}. With --collections, its lists open as items.") from None
        raise


def _with_collections(call: Call, columns: Profile, groups: Mapping[str, Group], wanted: Wanted) -> Call:
    """The call for a table with collections. Those that are not wanted do not become features either."""
    call = collections.added(call, groups, wanted, call.options.get("nan"))
    taken = call.options.get("collections", ())
    items = {column for name, g in groups.items() if name in taken or g.is_evident for column in g.names}
    rest = [column for column in columns.columns if column.name not in items]
    return choosing.completed(call, replace(columns, columns=rest))


def _offered(complete: Callable[[], Call]) -> Opened | None:
    """Run the call that `complete` gives. `None` if it has no collections, or fails."""
    with suppress(ValueError):
        if "collections" in (call := complete()).options:
            return Opened(call, call.open())
    return None


def _open_series(call: Call) -> Opened:
    if "graph" not in call.options and sources.needs_empty_graph(call.source):
        call = call.adding("The files are read as wide tables, with no edges.", graph=[])
    try:
        return Opened(call, call.open())
    except DataError as error:
        if "missing" in call.options or GAP_ADVICE not in str(error):
            raise
    call = call.adding("Readings that are NaN or empty are taken for gaps.", missing=math.nan)
    return Opened(call, call.open())
