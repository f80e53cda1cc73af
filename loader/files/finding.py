"""From a `source` argument to files and data in memory, each with the label that it was given."""

import glob
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np

from loader.errors import DataError, listing, warn
from loader.files.file import File, blamed_on, format_suffix, is_url
from loader.files.manifests import current_files
from loader.files.remote import remote, url_of, with_retries

# file.root:tree or file.h5:key, and an optional "?". Grid tools number their copies: x.root.1.
_WITH_MEMBER = re.compile(r"(.+\.(?:root|h5|hdf5|hdf|nc)(?:\.?[\d*]+|\.\*)?):(.+?)(\??)", re.IGNORECASE)
_MARKER_FILE = re.compile(r"_SUCCESS|_temporary|_(common_)?metadata|_(started|committed)_\d+|\..*\.crc")
_SPARK_PART = re.compile(r"part-\d{5}[^/\\]*\.csv$")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Entry(NamedTuple):
    """A `File` or an object in memory; its label from a mapping; and the tree or key chosen in it."""

    data: Any
    label: Any = None
    member: str | None = None


class Found(NamedTuple):
    """An `Entry`, which is skipped if `optional` and without its member, and its constant columns."""

    data: Any
    label: Any = None
    member: str | None = None
    optional: bool = False
    constants: Mapping[str, Any] = {}


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _are_paths(source: Any) -> bool:
    return is_path(source) or (
        isinstance(source, list | tuple) and len(source) > 0 and all(map(_are_paths, source))
    )


def _maps_all(source: Any, test: Callable[[Any, Any], bool]) -> bool:
    """Whether the source is a mapping that is not empty, and each key and value pass the test."""
    return isinstance(source, Mapping) and bool(source) and all(test(*item) for item in source.items())


def labelled(source: Any) -> list[tuple[Any, Any]]:
    """Each path, or the data in memory, with its label from a mapping or `None`."""
    if _maps_all(source, lambda paths, label: _are_paths(paths) and np.isscalar(label)):
        for name, label in source.items():
            if np.asarray(label).dtype.kind not in "biuf" or not np.isfinite(label):
                hint = (
                    f"; for a class by name, write {{'label': {label!r}}}" if isinstance(label, str) else ""
                )
                raise ValueError(f"the label of {name} must be a number, not {label!r}{hint}")
        return [(path, label) for paths, label in source.items() for path, _ in labelled(paths)]
    if is_path(source):
        return [(os.path.expanduser(source), None)]
    if _are_paths(source):
        return [item for part in source for item in labelled(part)]
    return [(source, None)]


def _with_constants(source: Any) -> list[tuple[Any, Any]] | None:
    """Each path with its constant columns, if the source is a mapping that has any."""
    if not isinstance(source, Mapping) or not any(isinstance(value, Mapping) for value in source.values()):
        return None
    found = []
    for paths, value in source.items():
        constants = dict(value) if isinstance(value, Mapping) else {"label": value}
        if not _are_paths(paths) or not all(isinstance(name, str) for name in constants):
            return None
        for name, constant in constants.items():
            if not np.isscalar(constant):
                raise ValueError(
                    f"the constant {name!r} of {paths} must be a number or text, not {constant!r}"
                )
        found += [(path, constants) for path, _ in labelled(paths)]
    return found


def find(source: Any, suffixes: Collection[str]) -> list[Entry]:
    """Expand globs and folders, in sorted order. A folder gives its files that end in one of `suffixes`."""
    return [Entry(*found[:3]) for found in _expanded(labelled(source), suffixes)]


def find_with_constants(source: Any, suffixes: Collection[str]) -> list[Found]:
    """As `find`, but a mapping's values may be dicts of constant columns."""
    if _maps_all(source, partial(_is_file_with_list, suffixes=suffixes)):
        warn(
            "The source is read as a dict of columns, though its keys look like files. To give files several "
            "constants, write a dict for each, such as {'label': 1, 'weight': 0.1}."
        )
    return _expanded(_with_constants(source) or labelled(source), suffixes)


def _is_file_with_list(key: Any, value: Any, suffixes: Collection[str]) -> bool:
    return isinstance(value, tuple | list) and is_path(key) and format_suffix(os.fspath(key)) in suffixes


def _expanded(items: list[tuple[Any, Any]], suffixes: Collection[str]) -> list[Found]:
    entries, repeats = [], []
    labels: dict[tuple[str, str | None], Any] = {}
    seen: dict[Any, File] = {}
    for item, given in items:
        if not isinstance(item, str):
            entries.append(Found(item))
            continue
        pattern, member, optional = _parts(item)
        label, columns = (None, given) if isinstance(given, dict) else (given, {})
        paths = _remote_paths(pattern, suffixes) if is_url(pattern) else _local_paths(pattern, suffixes)
        for path in current_files(paths, pattern):
            file = File(path)
            if labels.setdefault((os.path.realpath(path), member), given) != given:
                what = "constants" if columns else "labels"
                raise DataError(f"{path}: the file is matched twice, with different {what}")
            if (first := seen.setdefault((file.identity, member), file)) is not file:
                repeats.append(path if path == first.name else f"{path} (also as {first.name})")
            entries.append(Found(file, label, member, bool(optional), columns))
    if repeats:
        warn(
            "The source reaches some files more than once, so their examples repeat, and split() can put "
            f"one copy in training and another in validation. Name each file once: {listing(repeats)}"
        )
    return entries


def _parts(item: str) -> tuple[Any, ...]:
    """The path or pattern, the tree or key after its colon, and any question mark after that."""
    if os.path.exists(item):
        return item, None, ""
    match = _WITH_MEMBER.fullmatch(item)
    if not match and (other := re.fullmatch(r"(.+):(.+?)(\??)", item)) and os.path.isfile(other[1]):
        with blamed_on(other[1]), open(other[1], "rb") as stored:  # Its suffix does not tell the format.
            match = other if stored.read(4) in (b"root", b"\x89HDF") else None
    return match.groups() if match else (item, None, "")


def partitions(paths: Sequence[str]) -> list[dict[str, Any]]:
    """For each file, the values of its `name=value` folders: integers where all are, or else text."""
    found: list[dict[str, Any]] = []
    for path in paths:
        folders = re.split(r"[/\\]", urlsplit(path).path if is_url(path) else path)[:-1]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
        found.append({name: None if value == _NO_PARTITION else value for name, value in pairs})
    for name in {name for values in found for name in values}:
        given = [values for values in found if values.get(name) is not None]
        if all(re.fullmatch(r"-?[0-9]{1,18}", values[name]) for values in given):
            for values in given:
                values[name] = int(values[name])
    return found


def matches(pattern: str) -> list[str]:
    """The local files and folders that a path or glob names: at least one."""
    paths = [pattern] if os.path.exists(pattern) else _in_order(glob.glob(pattern, recursive=True))
    if not paths:
        cause = "no file matches this pattern" if glob.has_magic(pattern) else "no such file or folder"
        raise DataError(f"{pattern}: {cause}")
    return paths


def _local_paths(pattern: str, suffixes: Collection[str]) -> list[str]:
    paths = []
    for path in matches(pattern):
        if _is_marker_file(path, pattern):
            continue
        if os.path.isdir(path):
            inside = glob.glob("**", root_dir=path, recursive=True)
            inside = [name for name in inside if not os.path.isdir(os.path.join(path, name))]
            paths += [os.path.join(path, name) for name in _data_files(path, inside, suffixes)]
        else:
            paths.append(path)
    if not paths:
        raise DataError(f"{pattern}: no data file matches this pattern")
    # Spark writes a partition that has no rows as a CSV file of no bytes.
    filled = [path for path in paths if not _SPARK_PART.search(path) or os.path.getsize(path)]
    return list(dict.fromkeys(filled or paths))


def _is_marker_file(path: str, pattern: str) -> bool:
    """Whether a wildcard has matched a writer's bookkeeping file, such as Spark's `_SUCCESS`."""
    return path != pattern and bool(_MARKER_FILE.fullmatch(os.path.basename(path)))


def _remote_paths(url: str, suffixes: Collection[str]) -> list[str]:
    if "*" not in url and format_suffix(url) in suffixes:
        return [url]
    with blamed_on(url):
        system, path = remote(url)
        found = with_retries(lambda: sorted(system.glob(path)) if "*" in url else system.find(path))
    if "*" not in url:
        if found == [path]:  # A file with a suffix of its own, such as x.root.1.
            return [url]
        inside = [name.removeprefix(path.rstrip("/") + "/") for name in found]
        found = [f"{path.rstrip('/')}/{name}" for name in _data_files(url, inside, suffixes)]
    if not found:
        raise DataError(f"{url}: no file matches this pattern")
    return [url_of(name, system, url) for name in found if not _is_marker_file(name, url)]


def _data_files(folder: str, names: list[str], suffixes: Collection[str]) -> list[str]:
    """Names that start with "." or "_" are bookkeeping files, as in Spark's and Arrow's folders."""
    chosen = [
        name for name in names if format_suffix(name) in suffixes and not re.search(r"(^|[/\\])[._]", name)
    ]
    if not chosen:
        raise DataError(
            f"{folder}: the folder has no file that ends in {', '.join(sorted(suffixes))}. "
            "Name other files with a pattern, such as *.txt."
        )
    return _in_order(chosen)


def _in_order(paths: list[str]) -> list[str]:
    """Sorted alike on every system: Windows's separator would sort after digits and capitals."""
    return sorted(paths, key=lambda path: path.replace(os.sep, "/"))
