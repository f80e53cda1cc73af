"""From a `source` argument to graphs: dicts, JSON files, folders of CSV files, and wide tables."""

import json
import os
from collections.abc import Mapping
from typing import Any

from loader.errors import DataError, missing_name, warn
from loader.files.file import File
from loader.files.finding import Entry, find, labelled
from loader.files.reader import IN_MEMORY
from loader.kinds.series.checks import checked_numbers
from loader.kinds.series.folder import FILES, read_folder
from loader.kinds.series.graph import TIME_FIRST, Graph, checked, looks_time_first, unused_keys
from loader.kinds.series.readings import by_time
from loader.kinds.series.wide import FORMATS, Options, holds_dicts, read_wide

SUFFIXES = {*FORMATS, ".json", ".ini"}


def read_graphs(source: Any, options: Options) -> list[Graph]:
    """Every graph of a source, in order: at least one."""
    if options.graph is not None or options.csv is not None or options.names_columns:
        # An .ini file is looked for so that a graph's CSV folder is recognised, and refused.
        return read_wide(source, find(source, {*FORMATS, ".ini"}), options)
    if isinstance(source, list | tuple) and not source:
        raise DataError(f"{IN_MEMORY}: the list has no graph")
    missing, gaps = options.missing, options.missing is not None
    entries = find(source, SUFFIXES)
    if not isinstance(entries[0].data, File):
        return _from_memory(source, gaps) if holds_dicts(source) else read_wide(source, entries, options)
    if are_wide(source, entries):
        return read_wide(source, entries, options)
    graphs = []
    for path, label, found in _grouped(source, entries):
        fields = _read_json(found, gaps) if isinstance(found, File) else read_folder(path, found, missing)
        graphs.append(checked({**fields, "label": label}, path, path))
    if not graphs:
        raise DataError(f"{source}: found no JSON file, and no folder with properties.ini and data.csv")
    return graphs


def are_wide(source: Any, entries: list[Entry]) -> bool:
    """Whether the names of a source's files show them all to be tables or arrays."""
    named = {path for path, _ in labelled(source)}

    def is_wide(file: File) -> bool:
        if _role(file) == "data.csv":  # It is a table only if the user names it, outside a graph's folder.
            properties = os.path.join(os.path.dirname(file.name), "properties.ini")
            return file.name in named and not os.path.exists(properties)
        return file.suffix in FORMATS and _role(file) not in FILES

    return all(is_wide(entry.data) for entry in entries)


def _from_memory(source: Any, gaps: bool) -> list[Graph]:
    if isinstance(source, Mapping):
        dicts = {IN_MEMORY: source}
    elif all(isinstance(item, Mapping) for item in source):
        dicts = {f"{IN_MEMORY}, graph {number}": fields for number, fields in enumerate(source)}
    else:
        raise TypeError('a list of graphs must hold only dicts with "observations" and "edges"')
    graphs = [checked(fields, origin, gaps=gaps) for origin, fields in dicts.items()]
    if unused := sorted({name for fields in dicts.values() for name in unused_keys(fields)}):
        warn(
            f"{IN_MEMORY}: these keys are ignored: {', '.join(map(repr, unused))}. "
            "Targets come from horizon=, and the masks of gaps from missing=."
        )
    if doubtful := next(filter(looks_time_first, graphs), None):
        times, nodes, _ = doubtful.readings.shape
        warn(
            f"{doubtful.origin}: observations are taken as {nodes:,} nodes at {times:,} times, but the "
            f"edges reach only node {doubtful.edges.max()}. {TIME_FIRST}."
        )
    return graphs


def _role(file: File) -> str:
    """The file's name, spelled as in `FILES`."""
    return os.path.basename(file.name).lower().replace("_", "-").removesuffix(".gz")


def _grouped(source: Any, entries: list[Entry]) -> list[tuple[str, Any, File | dict[str, File]]]:
    """For each graph: its path, its label, and either its JSON file or its folder's files by role."""
    named = {path for path, _ in labelled(source)}
    folders = {os.path.dirname(file.name) for file, _, _ in entries if _role(file) in FILES}
    by_folder: dict[str, dict[str, File]] = {}
    graphs: list[tuple[str, Any, File | dict[str, File]]] = []
    for file, label, _ in entries:
        folder, role = os.path.dirname(file.name), _role(file)
        if role in FILES:
            earlier = by_folder.get(folder, {}).get(role)
            if earlier and earlier.name != file.name:
                raise DataError(f"{file.name}: {earlier.name} is also the folder's {role}; remove one")
            if earlier or folder not in by_folder:  # A folder that is listed twice is two graphs.
                by_folder[folder] = {}
                graphs.append((folder or os.curdir, label, by_folder[folder]))
            by_folder[folder][role] = file
        elif file.name in named and file.suffix in (".ini", *FORMATS):
            raise DataError(
                f"{file.name}: a graph is a JSON file, or a folder with properties.ini and data.csv. "
                "Tables of time by node must be opened apart from those"
            )
        elif file.name in named or (file.suffix == ".json" and folder not in folders):
            graphs.append((file.name, label, file))
    return graphs


def _read_json(file: File, gaps: bool) -> dict[str, Any]:
    """A graph's dict, from a file in PyTorch Geometric Temporal's layout."""
    import orjson

    with file.reading(), file.contents() as handle:
        try:
            parse = json.loads if gaps else orjson.loads  # orjson is faster, but refuses NaN.
            content = parse(handle.read().decode("utf-8-sig"))
        except ValueError as error:
            raise DataError(f"{file.name}: not JSON in UTF-8: {error}") from error
    if not isinstance(content, dict):
        raise DataError(f'{file.name}: expected a JSON object with "edges", and "FX" or "X"')
    folded = {name.upper(): value for name, value in content.items()}
    signals = [name for name in ("FX", "X") if name in folded]
    if not signals or "EDGES" not in folded:
        raise missing_name(file.name, "key", "edges" if signals else "FX", content)
    if len(signals) > 1:
        raise DataError(f'{file.name}: it has both "FX" and "X"; keep the one that is the series')
    weights = folded.get("WEIGHTS")
    return {
        "observations": by_time(folded[signals[0]], f"{file.name}: {signals[0]}", gaps),
        "edges": folded["EDGES"],
        "edge_attrs": None if weights is None else checked_numbers(weights, f"{file.name}: weights"),
    }
