"""From a `source` argument to files and data in memory, each with the label that it was given."""

import glob
import os
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from loader.errors import DataError
from loader.files.file import File, blamed_on, format_suffix, is_url
from loader.files.remote import remote

_WITH_MEMBER = re.compile(r"(.+\.(?:root|h5|hdf5|hdf)):(.+)", re.IGNORECASE)


class Entry(NamedTuple):
    """A `File` or an object in memory; its label from a mapping; and the tree or key chosen in it."""

    data: Any
    label: Any = None
    member: str | None = None


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _are_paths(source: Any) -> bool:
    return is_path(source) or (
        isinstance(source, list | tuple) and len(source) > 0 and all(map(_are_paths, source))
    )


def labelled(source: Any) -> list[tuple[Any, Any]]:
    """Each path, or the data in memory, with its label from a mapping or `None`."""
    if (
        isinstance(source, Mapping)
        and source
        and all(_are_paths(k) and np.isscalar(v) for k, v in source.items())
    ):
        for name, label in source.items():
            if np.asarray(label).dtype.kind not in "biuf" or not np.isfinite(label):
                raise ValueError(f"the label of {name} must be a number, not {label!r}")
        return [(path, label) for paths, label in source.items() for path, _ in labelled(paths)]
    if is_path(source):
        return [(os.path.expanduser(source), None)]
    if _are_paths(source):
        return [item for part in source for item in labelled(part)]
    return [(source, None)]


def find(source: Any, suffixes: Collection[str]) -> list[Entry]:
    """Expand globs and folders, in sorted order. A folder gives its files that end in one of `suffixes`."""
    entries = []
    labels: dict[tuple[str, str | None], Any] = {}
    for item, label in labelled(source):
        if not isinstance(item, str):
            entries.append(Entry(item))
            continue
        match = _WITH_MEMBER.fullmatch(item)
        pattern, member = match.groups() if match and not os.path.exists(item) else (item, None)
        for path in _remote_paths(pattern, suffixes) if is_url(pattern) else _local_paths(pattern, suffixes):
            if labels.setdefault((os.path.realpath(path), member), label) != label:
                raise DataError(f"{path}: the file is matched twice, with different labels")
            entries.append(Entry(File(path), label, member))
    return entries


def matches(pattern: str) -> list[str]:
    """The local files and folders that a path or glob names: at least one."""
    paths = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not paths:
        cause = "no file matches this pattern" if glob.has_magic(pattern) else "no such file or folder"
        raise DataError(f"{pattern}: {cause}")
    return paths


def _local_paths(pattern: str, suffixes: Collection[str]) -> list[str]:
    paths = []
    for path in matches(pattern):
        if os.path.isdir(path):
            inside = glob.glob("**", root_dir=path, recursive=True)
            inside = [name for name in inside if not os.path.isdir(os.path.join(path, name))]
            paths += [os.path.join(path, name) for name in _data_files(path, inside, suffixes)]
        else:
            paths.append(path)
    return list(dict.fromkeys(paths))


def _remote_paths(url: str, suffixes: Collection[str]) -> list[str]:
    if "*" not in url and format_suffix(url) in suffixes:
        return [url]
    with blamed_on(url):
        system, path = remote(url)
        found = sorted(system.glob(path)) if "*" in url else system.find(path)
    if "*" not in url:
        inside = [name.removeprefix(path.rstrip("/") + "/") for name in found]
        found = [f"{path.rstrip('/')}/{name}" for name in _data_files(url, inside, suffixes)]
    if not found:
        raise DataError(f"{url}: no file matches this pattern")
    return [system.unstrip_protocol(name) for name in found]


def _data_files(folder: str, names: list[str], suffixes: Collection[str]) -> list[str]:
    """Names that start with "." or "_" are other programs' notes, as in Spark's and Arrow's folders."""
    chosen = [
        name for name in names if format_suffix(name) in suffixes and not re.search(r"(^|[/\\])[._]", name)
    ]
    if not chosen:
        raise DataError(f"{folder}: the folder has no file that ends in {', '.join(sorted(suffixes))}")
    return sorted(chosen)
