"""Finding the collections among a file's list columns, and the `collections=` that opens them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import loader
from loader.cli.call import Call, Nested
from loader.cli.profile import Column, split_name
from loader.cli.terminal import some
from loader.columns import values
from loader.columns.items.columns import VALID
from loader.columns.items.members import EDGE_INDEX
from loader.columns.names import JET_INDEX, member
from loader.errors import missing_name
from loader.fields.items import TAKEN
from loader.files.reader import Reader

Wanted = Mapping[str, int | None]  # The value of --collections: names, each with any `max_length`.

_NODE_COLUMNS = ("x", "pos", "node_feat", "node_attr")


@dataclass
class Group:
    """List columns that have equal lengths in every row.

    Attributes:
        columns: by the names that they have under the `prefix`.
        index: in a file of events, the index collection that ties the items to the jets.
    """

    prefix: str
    columns: dict[str, Column]
    index: str | None = None

    @property
    def first(self) -> Column:
        return next(iter(self.columns.values()))

    @property
    def is_evident(self) -> bool:
        """Whether these are clearly items. Unmasked lists of one length are more likely a feature vector."""
        return bool(self.first.mask or self.index or _is_ragged(self.first) or EDGE_INDEX in self.names)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns.values()]


def find(reader: Reader, columns: Iterable[Column]) -> dict[str, Group]:
    """Group the list columns by their prefixes and lengths. The keys are names for the collections."""
    lists = [(*split_name(reader, column.name), column) for column in columns if _holds_items(column)]
    sharing = Counter((prefix, column.digest) for prefix, _, column in lists)
    edges = next((column.digest for *_, column in lists if column.name == EDGE_INDEX), None)
    groups: dict[tuple[str, int], Group] = {}
    of_edges, alone = {}, []
    for prefix, short, column in lists:
        if column.name.startswith("edge_") and column.digest == edges:
            of_edges[column.name] = column
        elif sharing[prefix, column.digest] > 1 and (prefix or column.mask):
            groups.setdefault((prefix, column.digest), Group(prefix, {})).columns[short] = column
        elif column.name != column.mask:
            alone.append((f"{prefix}/{short}", column))
    for path, column in alone:
        # Arrays of one width may be anything, but ragged lists do not have equal lengths by chance.
        key = next((key for key in groups if _is_ragged(column) and key[1] == column.digest), None)
        group = groups.setdefault(key or (column.name, column.digest), Group("", {}))
        group.columns[path if reader.fitting(path) == [column.name] else column.name] = column
    return _named(groups.values(), of_edges)


def _named(groups: Iterable[Group], of_edges: dict[str, Column]) -> dict[str, Group]:
    named = {"edges": Group("", of_edges)} if of_edges else {}
    for group in groups:
        name = re.split(r"[/.]", group.prefix or group.first.name)[-1] or "items"
        if of_edges and "nodes" not in named and any(map(_NODE_COLUMNS.__contains__, group.names)):
            name = "nodes"
        while name in named or name in (*TAKEN, "particles"):
            name += "_items"
        named[name] = group
    return named


def _is_ragged(column: Column) -> bool:
    return column.lengths is not None and column.lengths[0] != column.lengths[1]


def _holds_items(column: Column) -> bool:
    """Whether it is a column of lists, each of whose items is a number, a text or a vector of one size."""
    if column.fault or not column.items or not values.is_list(column.type):
        return False
    item = values.plain(column.type).value_type
    if not values.is_list(item):
        return values.is_numeric(item) or values.is_text(item)
    even = column.widths is not None and column.widths[0] == column.widths[1]
    if column.name == EDGE_INDEX:
        even = column.lengths in ((0, 2), (2, 2)) and values.is_whole(item)
    return even and values.is_numeric(item) and values.fixed_shape(values.plain(item).value_type) is not None


def indexes(reader: Reader, jets: str) -> dict[str, str]:
    """In a file of events, each prefix and the index that ties it to the jets, as {"SV": "FatJetSVs"}."""
    prefixes = dict.fromkeys(split_name(reader, name)[0] for name in reader.names)
    spelt = ((prefix, jets + prefix + plural) for prefix in filter(None, prefixes) for plural in ("", "s"))
    return {prefix: index for prefix, index in spelt if member(reader, index, JET_INDEX)}


def _chosen(groups: Mapping[str, Group], wanted: Wanted) -> dict[str, Group]:
    """The groups that `--collections` names, or without names the evident ones. Edges need their nodes."""
    for name in wanted:
        if name not in groups:
            raise missing_name("--collections", "collection", name, groups)
    found = {name: groups[name] for name in wanted or groups if wanted or groups[name].is_evident}
    if "edges" in found and EDGE_INDEX in found["edges"].names:
        if "nodes" in groups:
            return {"nodes": groups["nodes"], **found}
        if wanted:
            raise ValueError(f"the edges have no nodes to join: no column is called {some(_NODE_COLUMNS)}")
        del found["edges"]
    return found


def added(call: Call, groups: Mapping[str, Group], wanted: Wanted, nan: Any) -> Call:
    """The call with the wanted groups as its collections."""
    if not (groups := _chosen(groups, wanted)):
        return call
    described = {name: _described(name, group, wanted.get(name), nan) for name, group in groups.items()}
    notes = []
    if any("keep" in each.options for each in described.values()):
        notes.append("Items' whole numbers and text are kept, and no features, since they may be targets.")
    if nan is None and any("nan" in each.options for each in described.values()):
        notes.append("Items' gaps arrive as NaN; --nan fills them.")
    lost = [repr(column.name) for group in groups.values() for column in _by_role(group)[2].values()]
    if lost:
        notes.append(f"Left out: {some(lost)} (items' whole numbers with gaps).")
    if any("where" in each.options for each in described.values()):
        notes.append("In the call, pc is pyarrow.compute.")
    return call.adding(*notes, collections=described)


def _by_role(group: Group) -> Sequence[dict[str, Column]]:
    """Its features, the columns to keep, and those that can be neither."""
    features, kept, lost = {}, {}, {}
    for short, column in group.columns.items():
        real = column.real or column
        if column.name in (column.mask, EDGE_INDEX):
            continue
        if values.is_whole(column.type) and real.gaps:
            lost[short] = column
        elif pa.types.is_floating(values.item_type(column.type)) and not real.infinite:
            features[short] = column
        else:
            kept[short] = column
    return features, kept, lost


def _described(name: str, group: Group, max_length: int | None, nan: Any) -> Nested:
    """The `Collection` or `Edges` call for a group."""
    features, kept, _ = _by_role(group)
    options: dict[str, Any] = {"columns": list(features), "keep": list(kept), "index": group.index}
    if any((column.real or column).gaps for column in features.values()):
        options["nan"] = "allow" if nan is None else nan
    if group.prefix not in ("", name):
        options["prefix"] = group.prefix
    for short, column in group.columns.items():
        if column.name == column.mask and not (group.prefix and short.casefold() == VALID):
            options["where"] = Nested("pc", pc.field, [short])
            if values.item_type(column.type) != pa.bool_():
                options["where"] = Nested("pc", pc.greater, [options["where"], 0])
    slots = values.fixed_shape(group.first.type) if EDGE_INDEX not in group.names else None
    options["max_length"] = slots[0] if slots and max_length is None else max_length
    options = {keyword: value for keyword, value in options.items() if value is not None and value != []}
    if EDGE_INDEX in group.names:
        return Nested("loader", loader.Edges, [EDGE_INDEX], {"between": "nodes", **options})
    return Nested("loader", loader.Collection, [], options)
