"""From a `source` argument to graphs: dicts, JSON files and folders of CSV files."""

import os
from collections.abc import Mapping
from typing import Any

from loader.errors import DataError, missing_name
from loader.files.file import File
from loader.files.finding import Entry, find, labelled
from loader.files.reader import IN_MEMORY
from loader.series.folder import FILES, read_folder
from loader.series.graph import Graph, checked, reals

_FOLDER_SUFFIXES = (".ini", ".csv")


def read_graphs(source: Any) -> list[Graph]:
    """Every graph of a source, in order: at least one."""
    entries = find(source, (".json", *_FOLDER_SUFFIXES))
    if not isinstance(entries[0].data, File):
        return _from_memory(source)
    graphs = []
    for path, label, files in _grouped(entries, {path for path, _ in labelled(source)}):
        fields = _read_json(files) if isinstance(files, File) else read_folder(path, files)
        graphs.append(checked({**fields, "label": label}, path, path))
    if not graphs:
        raise DataError(f"{source}: found no JSON file, and no folder with properties.ini and data.csv")
    return graphs


def _from_memory(source: Any) -> list[Graph]:
    if isinstance(source, Mapping):
        return [checked(source, IN_MEMORY)]
    if not isinstance(source, list | tuple) or not all(isinstance(item, Mapping) for item in source):
        raise TypeError(
            'source must be paths, a dict with "observations" and "edges", or a list of such dicts, '
            f"not {source!r:.60}"
        )
    if not source:
        raise DataError(f"{IN_MEMORY}: the list has no graph")
    return [checked(fields, f"{IN_MEMORY}, graph {number}") for number, fields in enumerate(source)]


def _role(file: File) -> str:
    return os.path.basename(file.name).lower().replace("_", "-").removesuffix(".gz")


def _grouped(entries: list[Entry], named: set[str]) -> list[tuple[str, Any, File | dict[str, File]]]:
    """Each graph's path, label, and JSON file or folder's files by role. `named` are the paths as typed."""
    folders = {os.path.dirname(file.name) for file, _, _ in entries if _role(file) in FILES}
    filling: dict[str, dict[str, File]] = {}
    graphs: list[tuple[str, Any, File | dict[str, File]]] = []
    for file, label, _ in entries:
        folder, role = os.path.dirname(file.name), _role(file)
        if role in FILES:
            earlier = filling.get(folder, {}).get(role)
            if earlier and earlier.name != file.name:
                raise DataError(f"{file.name}: {earlier.name} is also the folder's {role}; remove one")
            if earlier or folder not in filling:  # A folder that is listed twice is two graphs.
                filling[folder] = {}
                graphs.append((folder or os.curdir, label, filling[folder]))
            filling[folder][role] = file
        elif file.name in named and file.suffix in _FOLDER_SUFFIXES:
            raise DataError(
                f"{file.name}: a graph is a JSON file, or a folder with properties.ini and data.csv"
            )
        elif file.name in named or (file.suffix == ".json" and folder not in folders):
            graphs.append((file.name, label, file))
    return graphs


def _read_json(file: File) -> dict[str, Any]:
    """PyTorch Geometric Temporal's layout."""
    import orjson

    with file.reading(), file.contents() as stream:
        try:
            content = orjson.loads(stream.read().decode("utf-8-sig"))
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
    series = reals(folded[signals[0]], f"{file.name}: {signals[0]}")
    if series.ndim not in (2, 3) or not series.size:
        raise DataError(f"{file.name}: {signals[0]} must have the shape (times, nodes), not {series.shape}")
    weights = folded.get("WEIGHTS")
    return {
        "observations": series.reshape(*series.shape[:2], -1).transpose(1, 0, 2),
        "edges": folded["EDGES"],
        "edge_attrs": None if weights is None else reals(weights, f"{file.name}: weights"),
    }
