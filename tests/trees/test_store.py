import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import loader
from tests.fakes import contents, one_batch, python, run_script
from tests.trees.plain import jet_table, random_particles, random_trees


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
    view = jets(9000).where(pc.field("label") > 0).reweighted("w", 3)
    view.save(tmp_path)
    ours, expected = one_batch(loader.Trees(tmp_path)), one_batch(view)
    assert view.ids[ours.ids].tolist() == expected.ids.tolist()
    for name in ("contents", "weights", "labels"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(expected, name))
    assert len(loader.Trees(tmp_path).where(pc.field("label") == 2)) == 3000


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


SAVE_UNTIL = """
import os, resource, signal, sys, loader
from tests.trees.test_store import jets
calls = 0
def features(momenta):
    global calls
    calls += 1
    if calls == 12_000 and sys.argv[2] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    return momenta
dataset = jets(13_000, features=features)
dataset[0]
if sys.argv[2] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000))
try:
    dataset.save(sys.argv[1], overwrite=True)
except OSError as error:
    print(error.strerror)
"""


def test_a_full_disk_leaves_the_old_store_as_it_was(tmp_path):
    jets().save(tmp_path)
    before = (tmp_path / "trees.arrow").read_bytes()
    assert run_script(SAVE_UNTIL, tmp_path, "full") == "File too large\n"
    assert os.listdir(tmp_path) == ["trees.arrow"]
    assert (tmp_path / "trees.arrow").read_bytes() == before


def test_a_killed_write_leaves_nothing_that_opens(tmp_path):
    with python("-c", SAVE_UNTIL, tmp_path, "killed") as process:
        assert process.wait() == -9
    (draft,) = tmp_path.iterdir()
    assert draft.stat().st_size > 0
    for path in (tmp_path, draft):
        with pytest.raises(loader.DataError):
            loader.Trees(path)
    jets().save(tmp_path)
    assert len(loader.Trees(tmp_path)) == 30


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 2}, "format version 2.*Upgrade"), ({"trees": 31}, "saved with 31")]
)
def test_a_newer_or_shortened_store_is_refused(tmp_path, change, message):
    jets().save(tmp_path)
    table = pa.ipc.open_file((tmp_path / "trees.arrow").read_bytes()).read_all()
    metadata = {"level-loader": json.dumps(json.loads(table.schema.metadata[b"level-loader"]) | change)}
    with pa.ipc.new_file(tmp_path / "trees.arrow", table.schema.with_metadata(metadata)) as writer:
        writer.write_table(table)
    with pytest.raises(loader.DataError, match=message):
        loader.Trees(tmp_path)
