"""What the SOURCE arguments name, and which kinds of data those files could be."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from loader.cli.profile import is_mask
from loader.columns import store, values
from loader.columns.names import MARKS
from loader.errors import DataError
from loader.files import pickles
from loader.files.csv.dialect import is_table
from loader.files.file import File, NoSuchMember
from loader.files.finding import Entry, find
from loader.files.formats import FLAT, NESTED, PICKLE_SUFFIXES, open_file
from loader.files.reader import Reader
from loader.kinds.constituents import layouts
from loader.kinds.constituents.naming import LIKELY, Naming
from loader.kinds.factors.folder import META
from loader.kinds.series import sources as series
from loader.kinds.trees import store as tree_store
from loader.kinds.trees import treebank
from loader.kinds.trees.dicts import CONTENT, PARENTS, TREE

JETS = ("jets", "particles")
OF_COLUMNS = ("table", "series", *JETS)
_JET_COLLECTIONS = ("FatJet", "Jet")
_MARKERS = {META: "factors", "properties.ini": "series"}
# A folder's kind is judged from its files in the first of these sets of suffixes that it has any of.
_SEARCHES = ({*NESTED, *PICKLE_SUFFIXES, ".dat"}, FLAT.keys(), {".json"}, treebank.SUFFIXES)
_SUFFIXES = {".meta", ".ini"}.union(*_SEARCHES)
# The start of a pickled list, tuple or dict: an optional protocol and frame header, then its opcode.
_PICKLED_CONTAINER = re.compile(rb"(\x80.(\x95.{8})?)?[(\]}]", re.DOTALL)
_HEAD_BYTES = 2**16


def source_of(arguments: Sequence[str]) -> Any:
    """One path, a list of them, or a dict from them to their labels."""
    labelled = [pair for pair in map(_with_label, arguments) if pair]
    if not labelled:
        return arguments[0] if len(arguments) == 1 else list(arguments)
    if len(labelled) < len(arguments):
        raise ValueError("give a label, as FILE=LABEL, for every source or for none")
    if len(dict(labelled)) < len(labelled):
        raise ValueError("a source is given twice")
    return dict(labelled)


def _with_label(argument: str) -> tuple[str, int] | None:
    """`a=1` labels `a`, unless there is no `a` and `a=1` is itself a folder or file."""
    match = re.fullmatch(r"([^?]+)=(-?\d+)", argument)
    if not match or (not _found(match[1], _SUFFIXES) and _found(argument, _SUFFIXES)):
        return None
    return match[1], int(match[2])


def _found(source: Any, suffixes: Collection[str]) -> list[Entry]:
    try:
        return find(source, suffixes)
    except DataError:
        return []


def kinds_of(source: Any, named: Sequence[str]) -> Sequence[str]:
    """The kinds that could open the source, the likeliest first. `named` are columns that the user gave."""
    paths = _paths(source)
    marked = _marked(paths[0])
    if marked is None:
        return _by_contents(paths, named)
    with suppress(DataError):  # Other files may lie beside a graph's.
        if (kinds := _by_contents(paths, named))[0] in (*JETS, "trees"):
            return [*kinds, marked]
    return [marked]


def needs_empty_graph(source: Any) -> bool:
    """Whether a wide table has a name, such as graph.csv, that `GraphSeries` takes for a part of a graph."""
    path = _paths(source)[0]
    wide = _marked(path) is None and next(_entries([path])).data.suffix != ".json"
    return wide and not series.are_wide(source, _found(source, series.SUFFIXES))


def item_columns(source: Any) -> list[str]:
    """The first file's masks and ragged lists. Naming them picks the table that has the examples."""
    with suppress(DataError):
        entry = next(_entries(_paths(source)))
        if opener := NESTED.get(entry.data.suffix):
            with entry.data.reading():
                reader = opener(entry.data, entry.member)
            lists = (field for field in reader.schema if values.is_list(field.type))
            return [
                field.name
                for field in lists
                if values.fixed_shape(field.type) is None or is_mask(reader, field.name, field.type)
            ]
    return []


def _paths(source: Any) -> list[str]:
    return [source] if isinstance(source, str) else list(source)


def _marked(path: str) -> str | None:
    """The kind of a folder that has one of the `_MARKERS`."""
    names = (os.path.basename(entry.data.name).lower() for entry in _found(path, (".meta", ".ini")))
    return next((_MARKERS[name] for name in names if name in _MARKERS), None)


def _by_contents(paths: list[str], named: Sequence[str]) -> Sequence[str]:
    """The kinds that the first file with rows suggests. Datasets skip empty files too."""
    kinds: Sequence[str] = OF_COLUMNS
    for entry in _entries(paths):
        if found := _by_start(entry.data):
            return found
        try:
            reader = open_file(entry.data, entry.member, {**NESTED, **FLAT}, [*named, *LIKELY, CONTENT])
        except NoSuchMember:
            continue
        except DataError:  # A table may still open, or else raises the error that is true of the file.
            return OF_COLUMNS
        kinds = _by_columns(reader)
        if any(reader.segments):
            break
    return kinds


def _entries(paths: list[str]) -> Iterator[Entry]:
    for path in paths:
        yield from next(filter(None, (_found(path, s) for s in _SEARCHES)), None) or find(path, _SUFFIXES)


def _by_start(file: File) -> Sequence[str]:
    """The kinds that the suffix and first bytes suggest. Empty if only the columns can tell."""
    if file.suffix in NESTED:
        return ()
    if file.suffix == ".json":
        return ["series"]
    if file.suffix in PICKLE_SUFFIXES:
        return ["table" if _is_pickled_matrix(file) else "trees"]
    if file.suffix in FLAT:
        return OF_COLUMNS
    with file.reading(), file.contents() as handle:
        head = handle.read(_HEAD_BYTES)
    if file.suffix == ".dat":
        return OF_COLUMNS if is_table(head) and not re.search(rb"\[\s*\[", head) else ["trees"]
    is_bracketed = re.match(rb"(\xef\xbb\xbf)?\s*\(", head)  # A treebank, or a pickle of an old protocol.
    if is_bracketed or (head.startswith(b"\x80") and not _is_pickled_matrix(file)):
        return ["trees", "table"]
    return () if b"\0" in head else OF_COLUMNS


def _is_pickled_matrix(file: File) -> bool:
    with file.reading(), file.contents() as handle:
        if _PICKLED_CONTAINER.match(handle.read(16)):
            return False
        handle.seek(0)
        found = next(pickles.load_all(handle, file.name), None)
    return isinstance(found, pickles.SparseState) or (isinstance(found, np.ndarray) and found.dtype != object)


def _by_columns(reader: Reader) -> Sequence[str]:
    if tree_store.opened(reader):
        return ["trees"]
    if saved := store.saved(reader):
        return ["particles", "jets"] if saved.holds == layouts.HOLDS else ["table"]
    if _has_particles(reader) or _pfnano_options(reader, _JET_COLLECTIONS):
        return [*JETS, "trees", "table"] if _has_trees(reader) else [*JETS, "table"]
    return ["trees", *OF_COLUMNS] if _has_trees(reader) else OF_COLUMNS


def _has_particles(reader: Reader) -> bool:
    """Whether it has particle columns by their usual names, with one row a jet or one row an event."""
    with suppress(DataError):
        layouts.find(reader, Naming(), ())
        return True
    with suppress(DataError):
        usual = (list(named.values()) for named in Naming().choices())
        return any(reader.has(*names) and values.is_list(reader.field(names[0]).type) for names in usual)
    return False


def event_options(source: Any, jets: str | None) -> dict[str, str]:
    """The keywords for a PFNano file, with these `jets` if the user named any. Empty for other files."""
    with suppress(DataError):
        entry = next(_entries(_paths(source)))
        reader = open_file(entry.data, entry.member, NESTED, LIKELY)
        if not _has_particles(reader):
            return _pfnano_options(reader, [jets] if jets else _JET_COLLECTIONS)
    return {}


def _pfnano_options(reader: Reader, candidates: Sequence[str]) -> dict[str, str]:
    for jets in candidates:
        if any(reader.has(f"{jets}PFCands{mark}jetIdx", f"PFCands{mark}pt") for mark in MARKS):
            return {"jets": jets, "particles": "PFCands", "index": f"{jets}PFCands"}
    return {}


def _has_trees(reader: Reader) -> bool:
    """Whether it has tree columns. They must be lists, since any table may have a "tree" or "content"."""
    with suppress(DataError):
        shapes = (name for name in (PARENTS, TREE) if reader.has(name, CONTENT))
        return any(values.is_list(reader.field(name).type) for name in shapes)
    return False
