"""The files of one graph: where they are, their bytes, and the counts in `graph.meta`."""

import os
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from loader.errors import DataError
from loader.files.file import File, blamed_on, is_url, read_exactly
from loader.files.finding import is_path, labelled, matches
from loader.files.remote import remote

META = "graph.meta"

_MAX_META_BYTES = 2**16
_SEPARATORS = re.compile(r"""[\s,;|"']+""")
_COUNT = re.compile(r"(\d{1,18})(\.0*)?", re.ASCII)


class Counts(NamedTuple):
    """The counts in `graph.meta`. They may be wrong: check them against a file's size before allocating."""

    weights: int
    variables: int
    factors: int
    edges: int


class Folder(NamedTuple):
    """The files of a graph. They all exist, and none has been read."""

    meta: File
    weights: File
    variables: File
    factors: File
    domains: File | None


def find_graph(source: Any) -> Folder:
    """The graph that a folder, a `graph.meta` or a pattern names, locally or by URL."""
    found = labelled(source)
    if not all(is_path(path) and label is None for path, label in found):
        raise TypeError(f"source must be a graph's folder or its {META}, not {type(source).__name__}")
    places = [place for path, _ in found for place in ([path] if is_url(path) else matches(path))]
    if len(places) > 1:
        raise DataError(f"{source}: a FactorGraph is one graph, and this names {len(places)} paths")
    place = places[0]
    if os.path.isfile(place) and os.path.basename(place) != META:
        raise DataError(f"{place}: give the graph's folder or its {META}, not another file")
    meta, weights, variables, factors = (
        File(_member(place, name)) for name in (META, "graph.weights", "graph.variables", "graph.factors")
    )
    domains = _member(place, "graph.domains")
    return Folder(meta, weights, variables, factors, File(domains) if _exists(domains) else None)


def _member(place: str, name: str) -> str:
    if not is_url(place):
        return os.path.join(place if os.path.isdir(place) else os.path.dirname(place), name)
    path, mark, query = place.partition("?") if urlsplit(place).query else (place, "", "")
    return f"{path.removesuffix('/' + META).rstrip('/')}/{name}{mark}{query}"


def _exists(name: str) -> bool:
    """False only if the file is known to be absent, since a graph would be misread without its domains."""
    if not is_url(name):
        return os.path.lexists(name)
    with blamed_on(name):
        system, path = remote(name)
        try:
            system.info(path)
        except FileNotFoundError as error:  # fsspec raises this for every failed HTTP request.
            return name.startswith("http") and getattr(error.__cause__, "status", None) != 404
    return True


def read_counts(file: File) -> Counts:
    """The one line that starts with four whole numbers. Titles, and the paths that follow, are ignored."""
    if file.size > _MAX_META_BYTES:
        raise DataError(f"{file.name}: expected one line of counts, but the file has {file.size:,} bytes")
    text = read_bytes(file).decode("utf-8-sig", "replace")
    if "\0" in text:
        raise DataError(f"{file.name}: the file is not UTF-8 text; save it as UTF-8")
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip()}
    if not lines:
        raise DataError(f"{file.name}: the file is empty")
    found: dict[Counts, int] = {}
    for number, line in lines.items():
        cells = [_COUNT.fullmatch(cell) for cell in _SEPARATORS.split(line) if cell][:4]
        if len(cells) == 4 and all(cells):
            found.setdefault(Counts(*(int(cell[1]) for cell in cells if cell)), number)
    if not found:
        number = next((number for number, line in lines.items() if re.search(r"\d", line)), min(lines))
        raise DataError(
            f"{file.name}, line {number}: expected four whole numbers, weights,variables,factors,edges; "
            f"found {lines[number][:80]!r}"
        )
    if len(found) > 1:
        first, second, *_ = found.values()
        raise DataError(f"{file.name}, line {second}: other counts than in line {first}; keep one line")
    return next(iter(found))


def read_bytes(file: File) -> bytes:
    with file.reading(), file.open() as handle:
        return read_exactly(handle, file.size)


def fault(file: File, record: Any, cause: str) -> DataError:
    """The error for a record, which counts from 0 in file order."""
    return DataError(f"{file.name}, record {record}: {cause}")
