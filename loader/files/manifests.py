"""Folders that keep a list of their own files, as table formats do. Only the listed files are read.

Such a folder also holds replaced and unfinished files. Where the list cannot be followed, it is refused.
"""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow.parquet as pq

from loader.errors import DataError, listing, warn
from loader.files.file import File, blamed_on, format_suffix, is_url
from loader.files.remote import remote, with_retries

_EXPORT = "Export its rows to plain Parquet files, or pass them as an Arrow table."
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
_DELTA_ACTIONS = ("add", "remove", "metaData", "sidecar")
_ICEBERG_VERSION = re.compile(r"v?(\d+).*\.metadata\.json")
_HUDI_FILE = re.compile(r"(.+)_[\d-]+_(\d+)\.parquet")


class _Folder(NamedTuple):
    """`found` has the source's files in it, as relative paths. It is `whole` if the source takes them all."""

    path: str
    found: list[str]
    whole: bool

    def names(self, inner: str = "") -> list[str]:
        return _names_in(f"{self.path}/{inner}".rstrip("/"))

    def files(self) -> list[str]:
        """All that is below it, whether the source reaches it or not."""
        if not is_url(self.path):
            return [name.replace(os.sep, "/") for name in glob.glob("**", root_dir=self.path, recursive=True)]
        system, path = remote(self.path)
        return [name.removeprefix(path).lstrip("/") for name in with_retries(lambda: system.find(path))]

    def lines(self, name: str) -> list[bytes]:
        file = File(f"{self.path}/{name}")
        with file.reading(), file.contents() as handle:
            return handle.read().splitlines()

    def json(self, name: str) -> Any:
        return json.loads(b"".join(self.lines(name)) or "{}")

    def refusal(self, what: str, cure: str = _EXPORT) -> DataError:
        return DataError(f"{self.path}: this is {what}. {cure}")

    def complete(self, listed: set[str], what: str) -> set[str]:
        """The listed files, after a check that none is missing."""
        if self.whole and (missing := listed - set(self.found)):
            raise self.refusal(f"{what} that lists files which were not found: {listing(sorted(missing))}")
        return listed


# From a folder to the files in it that count.
Follow = Callable[[_Folder], set[str]]


def current_files(paths: list[str], pattern: str) -> list[str]:
    """The files of a folder or wildcard, less those that a table's list omits. One named in full stays."""
    if paths == [pattern]:
        return paths
    wild = "*" in pattern if is_url(pattern) else glob.has_magic(pattern) and not os.path.exists(pattern)
    top = _inner_path(os.path.dirname(re.split(r"[*?\[]", pattern)[0]) if wild else pattern)
    follower, dropped = cache(_follower), set()
    groups: dict[tuple[str, Follow], dict[str, str]] = {}
    for path in paths:
        if not wild or format_suffix(path) in (".parquet", ".arrow"):
            full = path if is_url(path) else os.path.abspath(path)
            for folder in _folders_above(full, top):
                if follow := follower(folder):
                    name = full.removeprefix(folder).replace(os.sep, "/").lstrip("/")
                    groups.setdefault((folder, follow), {})[name] = path
    for (folder, follow), files in groups.items():
        with blamed_on(f"{folder}, the list of its files"):
            listed = follow(_Folder(folder, list(files), not wild and len(_inner_path(folder)) >= len(top)))
        dropped |= {path for name, path in files.items() if name not in listed}
    if dropped.issuperset(paths):
        raise DataError(
            f"{pattern}: the folder keeps a list of its current files, and none of these is on it. "
            "To read them all the same, name each file in full."
        )
    return [path for path in paths if path not in dropped]


def _inner_path(path: str) -> str:
    return remote(path)[1].rstrip("/") if is_url(path) else os.path.abspath(path)


def _folders_above(path: str, top: str) -> Iterator[str]:
    """Up to the folder `top`, and past it while that may be a table's partition or its "data" folder."""
    while (folder := os.path.dirname(path)) != path and is_url(folder) == is_url(path):
        yield (path := folder)
        if len(_inner_path(folder)) <= len(top) and not re.fullmatch("data|.+=.*", os.path.basename(folder)):
            return


def _names_in(folder: str) -> list[str]:
    if not is_url(folder):
        with suppress(OSError):
            return os.listdir(folder)
        return []
    system, path = remote(folder)
    with blamed_on(folder), suppress(OSError):
        found = with_retries(lambda: system.ls(path, detail=False))
        return [name.rstrip("/").rpartition("/")[2] for name in found]
    return []


def _follower(folder: str) -> Follow | None:
    names = set(_names_in(folder))
    if "metadata" in names and any(map(_ICEBERG_VERSION.match, _names_in(f"{folder}/metadata"))):
        names.add("metadata/*.metadata.json")
    if any(name.startswith("_committed_") for name in names):
        names.add("_committed_*")
    return next((follow for marks, follow in _MARKS if marks <= names), None)


def _delta(folder: _Folder) -> set[str]:
    live: dict[str, Any] = {}
    options = {}
    for actions in _delta_log(folder):
        for action in sorted(actions, key=lambda action: bool(action.get("add"))):  # Removals come first.
            if action.get("sidecar"):
                raise folder.refusal("a Delta Lake table whose checkpoint has sidecar files")
            if removed := action.get("remove"):
                live.pop(unquote(removed["path"]), None)
            if added := action.get("add"):
                live[unquote(added["path"])] = added.get("deletionVector")
            if described := action.get("metaData"):
                options = dict(described.get("configuration") or {})
    if any(live.get(name) for name in folder.found):
        raise folder.refusal("a Delta Lake table with deletion vectors, which mark rows of its files as gone")
    if options.get("delta.columnMapping.mode", "none") != "none":
        raise folder.refusal(
            "a Delta Lake table with column mapping, so its files have other columns than it"
        )
    return folder.complete(set(live), "a Delta Lake table")


def _delta_log(folder: _Folder) -> Iterator[list[dict[str, Any]]]:
    """The actions of the last complete checkpoint, and then those of each later commit."""
    names = folder.names("_delta_log")
    checkpoints: dict[tuple[int, int], list[str]] = {}
    for match in filter(None, map(_CHECKPOINT.fullmatch, names)):
        checkpoints.setdefault((int(match[1]), int(match[2] or 1)), []).append(match[0])
    last = max((key for key, parts in checkpoints.items() if len(parts) == key[1]), default=(-1, 0))
    commits = sorted(n for n in names if re.fullmatch(r"\d{20}\.json", n) and int(n[:20]) > last[0])
    if commits and int(commits[-1][:20]) != last[0] + len(commits):
        raise folder.refusal("a Delta Lake table whose log lacks some commits")
    actions = []
    for name in checkpoints.get(last, ()):
        with File(f"{folder.path}/_delta_log/{name}").native() as source:
            parquet = pq.ParquetFile(source)
            columns = [column for column in _DELTA_ACTIONS if column in parquet.schema_arrow.names]
            actions += parquet.read(columns, use_threads=False).to_pylist()
    yield actions
    for name in commits:
        yield [json.loads(line) for line in folder.lines(f"_delta_log/{name}") if line.strip()]


def _iceberg(folder: _Folder) -> set[str]:
    """Its lists are Avro, which is not read. The totals in its metadata show if all files are current."""
    versions = filter(None, map(_ICEBERG_VERSION.match, folder.names("metadata")))
    table = folder.json(f"metadata/{max(versions, key=lambda match: int(match[1])).string}")
    current = (s for s in table.get("snapshots", ()) if s["snapshot-id"] == table.get("current-snapshot-id"))
    totals: dict[str, str] = next((snapshot.get("summary", {}) for snapshot in current), {})
    stored = {name for name in folder.files() if name.endswith(".parquet")}
    if int(totals.get("total-data-files", -1)) != len(stored) or int(totals.get("total-delete-files", 0)):
        raise folder.refusal("an Iceberg table, and its current snapshot is not just the files in its folder")
    return stored


def _hudi(folder: _Folder) -> set[str]:
    """A file is named for its group and its commit. All are current if each group was written just once."""
    timeline = [*folder.names(".hoodie"), *folder.names(".hoodie/timeline")]
    unfinished = {name.partition(".")[0] for name in timeline if name.endswith((".inflight", ".requested"))}
    unfinished -= {re.split("[._]", name)[0] for name in timeline if name.endswith("commit")}
    stored = [name for name in folder.files() if not name.startswith(".hoodie")]
    files = list(filter(None, map(_HUDI_FILE.fullmatch, stored)))
    beside = (name for inner in {os.path.dirname(n) for n in folder.found} for name in folder.names(inner))
    if (
        max(Counter(match[1] for match in files).values(), default=0) != 1
        or any(match[2] in unfinished for match in files)
        or any(name.endswith(".replacecommit") for name in timeline)
        or any(".log." in name for name in beside)
    ):
        raise folder.refusal("a Hudi table with files that were updated, replaced or never committed")
    return {match[0] for match in files}


def _paimon(folder: _Folder) -> set[str]:
    raise folder.refusal("a Paimon table, whose list of files is not read here")


def _spark_stream(folder: _Folder) -> set[str]:
    """A log has a line for its version, and then the absolute paths that the files were written to."""
    logs = (name for name in folder.names("_spark_metadata") if re.fullmatch(r"\d+(\.compact)?", name))
    entries = (json.loads(line) for name in logs for line in folder.lines(f"_spark_metadata/{name}")[1:])
    listed = [unquote(entry["path"]).split("/") for entry in entries]
    tails = {"/".join(parts[start:]) for parts in listed for start in range(len(parts))}
    return tails.intersection(folder.found)


def _commit_markers(folder: _Folder) -> set[str]:
    """Databricks leaves the files that it has overwritten in place until a vacuum."""
    markers = (folder.json(name) for name in folder.names() if name.startswith("_committed_"))
    return set(folder.found).difference(*(marker.get("removed", ()) for marker in markers))


def _saved_dataset(folder: _Folder) -> set[str]:
    listed = {entry["filename"] for entry in folder.json("state.json")["_data_files"]}
    return folder.complete(listed, "a Hugging Face dataset")


def _saved_splits(folder: _Folder) -> set[str]:
    splits = folder.json("dataset_dict.json")["splits"]
    if folder.whole and len(splits) > 1:
        cure = f"Name the folder of one, such as {folder.path}/{splits[0]}, or a list of such folders."
        raise folder.refusal(f"a Hugging Face dataset with the splits {listing(splits)}", cure)
    return {name for name in folder.found if name.partition("/")[0] in splits}


def _cached_dataset(folder: _Folder) -> set[str]:
    """In Hugging Face's cache, all splits lie side by side, with the results of `map` and `filter`."""
    arrow = any(name.endswith(".arrow") for name in folder.found)
    if arrow and folder.whole and len(splits := folder.json("dataset_info.json").get("splits") or ()) > 1:
        cure = f"Name the files of one, such as {folder.path}/*-{next(iter(splits))}*.arrow."
        raise folder.refusal(f"a Hugging Face dataset with the splits {listing(splits)}", cure)
    return {name for name in folder.found if not re.fullmatch(r"cache-.*\.arrow", name)}


def _parquet_summary(folder: _Folder) -> set[str]:
    """Not all writers keep `_metadata` up to date, so either it or the other files may be the stale ones."""
    with suppress(OSError, ValueError), File(f"{folder.path}/_metadata").native() as source:
        footer = pq.read_metadata(source)
        listed = {footer.row_group(group).column(0).file_path for group in range(footer.num_row_groups)}
        if any(listed) and (others := sorted(set(folder.found) - listed)):
            warn(
                f"{folder.path}: its _metadata does not list {listing(others)}. They are read too, but "
                "may be left from an earlier write. Delete them or _metadata, or name each file in full."
            )
    return set(folder.found)


# The names that a folder has, and how its list is followed. The first that fits counts.
_MARKS: list[tuple[set[str], Follow]] = [
    ({"_delta_log"}, _delta),
    ({".hoodie"}, _hudi),
    ({"metadata/*.metadata.json"}, _iceberg),
    ({"manifest", "schema", "snapshot"}, _paimon),
    ({"_spark_metadata"}, _spark_stream),
    ({"_committed_*"}, _commit_markers),
    ({"dataset_info.json", "state.json"}, _saved_dataset),
    ({"dataset_dict.json"}, _saved_splits),
    ({"dataset_info.json"}, _cached_dataset),
    ({"_metadata"}, _parquet_summary),
]
