import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import loader
from tests.fakes import ROOT, contents, one_batch, python
from tests.trees.plain import jet_table, random_general_trees, random_particles, random_trees


def jets(count=30, **options):
    columns = {"label": np.arange(count) % 3, "w": np.arange(count) / 2, "event": np.arange(count) + 2**60}
    table = jet_table(random_particles(0, count, 5), **columns, sample=[f"=run {i}" for i in range(count)])
    return loader.Jets(table, weight="w", keep=["event", "sample"], **options)


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_saved_trees_give_the_same_batches(tmp_path, layout):
    jets(algorithm="ca", features="lund").save(tmp_path / "store")
    saved = loader.Trees(tmp_path / "store")
    ours, expected = (
        loader.BatchLoader(d, batch_size=8, layout=layout)
        for d in (saved, jets(algorithm="ca", features="lund"))
    )
    assert contents(ours) == contents(expected)
    assert "algorithm='ca', features='lund'" in repr(saved)


def test_a_view_is_saved_with_its_weights_across_several_record_batches(tmp_path):
    view = jets(6300).where(pc.field("label") > 0).reweighted("w", 3)
    view.save(tmp_path)
    ours, expected = one_batch(loader.Trees(tmp_path)), one_batch(view)
    assert view.ids[ours.ids].tolist() == expected.ids.tolist()
    for name in ("contents", "weights", "labels"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(expected, name))
    assert len(loader.Trees(tmp_path).where(pc.field("label") == 2)) == 2100


def test_tokens_and_node_labels_are_saved(tmp_path):
    trees = [
        {**t, "content": np.arange(len(t["tree"])), "tag": t["content"][:, 0]} for t in random_trees(0, 9)
    ]
    original = loader.Trees(trees, node_label="tag")
    original.save(tmp_path)
    assert contents([one_batch(loader.Trees(tmp_path))]) == contents([one_batch(original)])


def test_saved_momenta_can_take_another_feature_set_but_saved_features_cannot(tmp_path):
    jets(features="momentum").save(tmp_path / "momenta")
    np.testing.assert_allclose(
        one_batch(loader.Trees(tmp_path / "momenta", features="kinematic")).contents,
        one_batch(jets()).contents,
        1e-6,
    )
    jets().save(tmp_path / "kinematic")
    with pytest.raises(loader.DataError, match="needs contents that are"):
        loader.Trees(tmp_path / "kinematic", features="lund")
    jets(features="lund").save(tmp_path / "lund")
    with pytest.raises(loader.DataError, match="disagree on how the trees were made"):
        loader.Trees([tmp_path / "kinematic", tmp_path / "lund"])


def test_a_store_is_replaced_only_on_request_and_other_files_never(tmp_path):
    jets().save(tmp_path)
    with pytest.raises(FileExistsError, match="already holds"):
        jets(5).save(tmp_path)
    loader.Trees(tmp_path).head(7).save(tmp_path, overwrite=True)
    assert len(loader.Trees(tmp_path)) == 7
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FileExistsError, match="other files"):
        jets().save(tmp_path, overwrite=True)


FAIL_TWICE = """
import os, resource, signal, sys, loader
full, killed = sys.argv[1:]
trees = [{"tree": [[-1, -1]], "content": [[1.0] * 40], "root_id": 0}] * 13_000
calls = 0

def features(content):
    global calls
    calls += 1
    if calls == 12_000:
        os.kill(os.getpid(), signal.SIGKILL)
    return content

dataset = loader.Trees(trees)
dataset[0]
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, limits[1]))
try:
    dataset.save(full, overwrite=True)
except OSError as error:
    print(error.strerror, flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
loader.Trees(trees, features=features).save(killed)
"""


def test_a_full_disk_leaves_the_old_store_and_a_killed_write_nothing_that_opens(tmp_path):
    full, killed = tmp_path / "full", tmp_path / "killed"
    jets().save(full)
    before = (full / "trees.arrow").read_bytes()
    with python("-c", FAIL_TWICE, full, killed) as process:
        try:
            printed, errors = process.communicate(timeout=200)
        finally:
            process.kill()
    assert (printed, process.returncode) == ("File too large\n", -9), errors
    assert os.listdir(full) == ["trees.arrow"]
    assert (full / "trees.arrow").read_bytes() == before

    (draft,) = killed.iterdir()
    assert draft.stat().st_size > 0
    for path in (killed, draft):
        with pytest.raises(loader.DataError):
            loader.Trees(path)
    jets().save(killed)
    assert len(loader.Trees(killed)) == 30


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 3}, "format version 3.*Upgrade"), ({"trees": 31}, "saved with 31")]
)
def test_a_newer_or_shortened_store_is_refused(tmp_path, change, message):
    jets().save(tmp_path)
    table = pa.ipc.open_file((tmp_path / "trees.arrow").read_bytes()).read_all()
    metadata = {"level-loader": json.dumps(json.loads(table.schema.metadata[b"level-loader"]) | change)}
    with pa.ipc.new_file(tmp_path / "trees.arrow", table.schema.with_metadata(metadata)) as writer:
        writer.write_table(table)
    with pytest.raises(loader.DataError, match=message):
        loader.Trees(tmp_path)


def test_a_store_locates_each_tree_in_its_first_file_however_often_it_is_saved(tmp_path):
    for seed, name in enumerate(("a.parquet", "b.parquet")):
        pq.write_table(jet_table(random_particles(seed, 2600, 2)), tmp_path / name, row_group_size=700)
    (view,) = loader.Jets(tmp_path).split(0.9)
    view.save(tmp_path / "first")
    first = loader.Trees(tmp_path / "first")
    assert first.locate(first.ids[::-1]) == view.locate(view.ids[::-1])
    (half,) = first.split(0.5)
    half.save(tmp_path / "second")
    second = loader.Trees(tmp_path / "second")
    assert second.locate(second.ids) == view.locate(view.ids[half.ids])
    assert not second.head(3).batch().columns

    jets().where(pc.field("label") == 2).save(tmp_path / "from memory")
    assert loader.Trees(tmp_path / "from memory").locate([0, 1]) == [(None, 2), (None, 5)]


def test_a_store_of_version_1_locates_its_own_rows():
    folder = ROOT / "tests" / "fixtures" / "trees_v1"
    assert loader.Trees(folder).locate([1, 0]) == [(str(folder / "trees.arrow"), row) for row in (1, 0)]


def test_saved_trees_of_version_2():
    """Never regenerate these fixtures."""
    general = loader.Trees(ROOT / "tests" / "fixtures" / "trees_v2" / "general")
    assert general.vocabulary == {
        "words": ["", "Go", "the", "old", "dog"],
        "tags": ["", "VB", "NP", "DT", "JJ", "NN"],
    }
    assert list(general.classes) == general.vocabulary["tags"]
    assert general.locate([0, 1]) == [("bank.mrg", 0), ("bank.mrg", 1)]
    assert {name: np.asarray(value).tolist() for name, value in general[1].items()} == {
        "parents": [-1, 0, 0, 0, 3],
        "content": [[0], [2], [3], [0], [4]],
        "node_labels": [2, 3, 4, 2, 5],
        "id": 1,
        "label": 2,
        "weight": 0.5,
    }
    binary = loader.Trees(ROOT / "tests" / "fixtures" / "trees_v2" / "binary")
    assert binary.locate(0) == (None, 1)
    assert {name: np.asarray(value).tolist() for name, value in binary[0].items()} == {
        "tree": [[-1, -1], [2, 0], [-1, -1]],
        "content": [[0.5], [1.5], [2.5]],
        "root_id": 1,
        "event": 8,
        "id": 0,
        "label": None,
        "weight": 1,
    }


@pytest.mark.parametrize("column", ["tree.arity", "tree.nodes"])
@pytest.mark.parametrize("change", [-1, 1, 2**30])
def test_a_damaged_general_tree_is_named_by_its_row_in_the_store(tmp_path, column, change):
    loader.Trees(random_general_trees(0, 12)).split(0.5)[0].save(tmp_path)
    table = pa.ipc.open_file((tmp_path / "trees.arrow").read_bytes()).read_all()
    rows = table[column].to_pylist()
    rows[4][0] += change
    field = table.field(column)
    with pa.ipc.new_file(tmp_path / "trees.arrow", table.schema) as writer:
        writer.write_table(
            table.set_column(table.column_names.index(column), field, pa.array(rows, field.type))
        )
    with pytest.raises(loader.DataError, match=r"trees\.arrow, row 4: the saved tree is damaged"):
        loader.Trees(tmp_path).batch("packed")


@pytest.mark.parametrize(
    "change",
    [
        {"vocabulary": ["a"]},
        {"vocabulary": {"words": ["", 1]}},
        {"made": {"features": ["lund"]}},
        {"made": {"extra": "charge"}},
        {"made": {"extra": [], "leaf": ["charge"]}},
    ],
)
def test_a_damaged_description_is_refused_when_opened(tmp_path, change):
    loader.Trees(random_general_trees(0, 2)).save(tmp_path)
    table = pa.ipc.open_file((tmp_path / "trees.arrow").read_bytes()).read_all()
    notes = table.schema.metadata
    notes[b"level-loader"] = json.dumps(json.loads(notes[b"level-loader"]) | change)
    with pa.ipc.new_file(tmp_path / "trees.arrow", table.schema.with_metadata(notes)) as writer:
        writer.write_table(table)
    with pytest.raises(loader.DataError, match=r"trees\.arrow: .*the description of its trees is damaged"):
        loader.Trees(tmp_path)
