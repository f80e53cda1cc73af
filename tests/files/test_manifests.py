"""Folders that keep a list of their own files."""

import json
from urllib.parse import quote

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader


def write(folder, files):
    """A number becomes a file with that one row, a list becomes JSON lines, and a dict JSON."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            path.write_text("".join(json.dumps(line) + "\n" for line in content))
        elif isinstance(content, dict):
            path.write_text(json.dumps(content, indent=2))
        elif name.endswith(".arrow"):
            with pa.ipc.new_stream(path, pa.schema({"x": pa.int64()})) as stream:
                stream.write(pa.table({"x": [content]}))
        else:
            pq.write_table(content if isinstance(content, pa.Table) else pa.table({"x": [content]}), path)
    return folder


def rows(source):
    return loader.Table(source, columns="x").batch().features[:, 0].tolist()


def add(path, **details):
    return {"add": {"path": quote(path), **details}}


def remove(path):
    return {"remove": {"path": quote(path)}}


def commit(version):
    return f"_delta_log/{version:020}.json"


OLD, KEPT, NEW = "p=a%3Ab/old.parquet", "p=a%3Ab/kept.parquet", "p=c/new.parquet"
DELTA = {
    OLD: 1,
    KEPT: 2,
    NEW: 3,
    "p=c/unfinished.parquet": 4,
    "_change_data/cdc.parquet": 5,
    commit(0): [add(OLD), add(KEPT)],
    commit(1): [add(NEW), remove(OLD)],
}


@pytest.mark.parametrize(
    ("tail", "expected"), [("", [2, 3]), ("/", [2, 3]), ("/**/*.parquet", [2, 3]), ("/p=c", [3])]
)
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_delta_table_gives_its_current_files_however_it_is_reached(tmp_path, scheme, tail, expected):
    assert rows(f"{scheme}{write(tmp_path, DELTA)}{tail}") == expected


def test_a_table_is_found_below_a_folder_and_in_a_remote_store(tmp_path):
    write(tmp_path, {"a.parquet": 0, **{f"table/{name}": content for name, content in DELTA.items()}})
    assert rows(tmp_path) == [0, 2, 3]
    store = fsspec.filesystem("memory")
    store.put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    try:
        assert rows(f"memory://{tmp_path.name}") == [0, 2, 3]
    finally:
        store.rm(f"/{tmp_path.name}", recursive=True)


def test_files_that_are_named_in_full_are_read_whatever_the_list_says(tmp_path):
    write(tmp_path, DELTA)
    with pytest.raises(loader.DataError, match=r"none of these is on it.*name each file in full"):
        rows(f"{tmp_path}/*/old*")
    assert rows([tmp_path / OLD, tmp_path / NEW]) == [1, 3]


def test_a_folder_of_other_data_inside_a_table_is_no_part_of_it(tmp_path):
    assert rows(write(tmp_path, {**DELTA, "export/a.parquet": 7}) / "export") == [7]


def checkpoint(version, part, *actions):
    columns = {kind: [action.get(kind) for action in actions] for kind in ("add", "remove")}
    return {f"_delta_log/{version:020}.checkpoint{part}.parquet": pa.table(columns)}


@pytest.mark.parametrize("parts", [1, 2])
def test_a_delta_log_starts_at_its_last_complete_checkpoint(tmp_path, parts):
    files = {OLD: 1, KEPT: 2, NEW: 3, commit(10): [add("gone.parquet")], commit(11): [remove(OLD), add(NEW)]}
    if parts == 1:
        files |= checkpoint(10, "", add(OLD), add(KEPT), remove("gone.parquet"))
    else:
        files |= checkpoint(10, f".{1:010}.{2:010}", add(OLD)) | checkpoint(
            10, f".{2:010}.{2:010}", add(KEPT)
        )
    assert rows(write(tmp_path, files | checkpoint(11, f".{1:010}.{2:010}", add(NEW)))) == [2, 3]


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        ({commit(2): [add(NEW, deletionVector={"cardinality": 1}), remove(NEW)]}, "deletion vectors"),
        ({commit(2): [{"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}]}, "mapping"),
        ({commit(2): [{"sidecar": {"path": "a.parquet"}}]}, "sidecar"),
        ({commit(2): [add("lost.parquet")]}, "not found: lost.parquet"),
        ({commit(3): [remove(NEW)]}, "lacks some commits"),
    ],
)
def test_a_delta_log_that_cannot_be_followed_is_refused(tmp_path, later, cause):
    with pytest.raises(loader.DataError, match=f"Delta Lake.*{cause}"):
        rows(write(tmp_path, DELTA | later))


def test_a_damaged_list_is_a_data_error(tmp_path):
    (write(tmp_path, DELTA) / commit(1)).write_text('{"add": {"pa')
    with pytest.raises(loader.DataError, match="the list of its files: cannot be read"):
        rows(tmp_path)


def iceberg(name, data, deletes=0):
    summary = {"total-data-files": str(data), "total-delete-files": str(deletes)}
    snapshots = [{"snapshot-id": 5, "summary": {}}, {"snapshot-id": 6, "summary": summary}]
    return {f"metadata/{name}.metadata.json": {"current-snapshot-id": 6, "snapshots": snapshots}}


ICEBERG = {"data/a.parquet": 1, "data/b.parquet": 2, **iceberg("v9", 1)}
HUDI = {"f1-0_0-1-1_100.parquet": 1, "f2-0_0-1-1_200.parquet": 2, ".hoodie/100.commit": {}}
HUDI |= {".hoodie/200.inflight": {}, ".hoodie/timeline/200_201.commit": {}}
SAVED = {
    "data-0.arrow": 1,
    "data-1.arrow": 2,
    "cache-3f.arrow": 3,
    "data-2.arrow": 4,
    "dataset_info.json": {},
}
SAVED |= {"state.json": {"_data_files": [{"filename": "data-0.arrow"}, {"filename": "data-1.arrow"}]}}
PARTS = {"part-a.parquet": 1, "part-b.parquet": 2, "part-c.parquet": 3}


@pytest.mark.parametrize(
    "files",
    [
        ICEBERG | iceberg("v10", 2),
        HUDI,
        SAVED,
        {"d-train.arrow": 1, "e-train.arrow": 2, "cache-3f.arrow": 3, "dataset_info.json": {}},
        PARTS | {"_committed_2": {"added": ["part-a.parquet"], "removed": ["part-c.parquet"]}},
        PARTS
        | {f"_spark_metadata/{i}": [1, {"path": f"s3://b/part-{n}.parquet"}] for i, n in enumerate("ab")},
    ],
    ids=["Iceberg", "Hudi", "saved dataset", "cached dataset", "Databricks", "Spark stream"],
)
def test_other_lists_give_their_current_files(tmp_path, files):
    assert rows(write(tmp_path, files)) == [1, 2]


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("Iceberg", ICEBERG),
        ("Iceberg", ICEBERG | iceberg("00010-c0de", 2, deletes=1)),
        ("Hudi", HUDI | {"f1-0_0-1-1_200.parquet": 3}),
        ("Hudi", HUDI | {".f1-0_100.log.1_0-1-1": {}}),
        ("Hudi", HUDI | {".hoodie/200.replacecommit": {}}),
        ("Hudi", HUDI | {"f3-0_0-1-1_300.parquet": 3, ".hoodie/300.inflight": {}}),
        ("Paimon", {"bucket-0/a.parquet": 1, "manifest/m": {}, "schema/s": {}, "snapshot/LATEST": {}}),
    ],
)
def test_a_table_with_stale_files_that_cannot_be_told_apart_is_refused_by_name(tmp_path, name, files):
    for source in (write(tmp_path, files), f"{tmp_path}/**/*.parquet"):
        with pytest.raises(loader.DataError, match=f"this is an? {name} table"):
            rows(source)


@pytest.mark.parametrize(
    "files",
    [
        {f"{split}/{name}": content for split in ("train", "test") for name, content in SAVED.items()}
        | {"dataset_dict.json": {"splits": ["train", "test"]}},
        {"d-train-0.arrow": 1, "d-train-1.arrow": 2, "d-test.arrow": 3}
        | {"dataset_info.json": {"splits": {"train": {}, "test": {}}}},
    ],
)
def test_a_datasets_splits_are_not_mixed_and_the_advice_opens_one(tmp_path, files):
    with pytest.raises(loader.DataError, match="with the splits train, test") as refusal:
        rows(write(tmp_path, files))
    assert rows(str(refusal.value).partition("such as ")[2].partition(",")[0].rstrip(".")) == [1, 2]


@pytest.mark.filterwarnings("error")
def test_files_that_a_parquet_summary_lacks_are_warned_of(tmp_path):
    table, footers = pa.table({"x": [1]}), []
    pq.write_to_dataset(table, tmp_path, basename_template="a{i}.parquet", metadata_collector=footers)
    pq.write_metadata(table.schema, tmp_path / "_metadata", metadata_collector=footers)
    assert rows(tmp_path) == [1]
    with pytest.warns(UserWarning, match="does not list b.parquet"):
        assert rows(write(tmp_path, {"b.parquet": 2})) == [1, 2]
    assert rows(sorted(tmp_path.glob("*.parquet"))) == [1, 2]
