import os
import sys

import numpy as np
import pandas as pd
import pytest

import loader
from tests.fakes import one_batch
from tests.tables.writers import NAMED


def values(source):
    return one_batch(loader.Table(source)).features[:, 0].tolist()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "more").mkdir()
    for value, name in enumerate(["b.npy", "a[1].npy", "more/c.npy", "_notes.npy", ".hidden.npy"]):
        np.save(tmp_path / name, [value])
    (tmp_path / "README.txt").write_text("no data")
    return tmp_path


def test_folders_and_globs_are_sorted_and_lists_are_as_given(folder):
    assert values(folder) == [1, 0, 2]
    assert values(str(folder / "[ab]*.npy")) == [1, 0]
    assert values([folder / "more", folder / "b.npy", folder / "a[1].npy"]) == [2, 0, 1]


def test_a_relative_path_survives_a_change_of_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    table = loader.Table("b.npy")
    monkeypatch.chdir(folder / "more")
    assert one_batch(table).features.tolist() == [[0]]


def test_a_file_with_no_rows_adds_none(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    frame[:0].to_parquet(tmp_path / "a.parquet")
    frame[:0].to_csv(tmp_path / "b.csv", index=False)
    assert list(loader.BatchLoader(loader.Table(tmp_path))) == []
    frame.to_parquet(tmp_path / "c.parquet")
    assert values(tmp_path) == [1, 2]


def test_sources_that_make_no_sense_are_refused(folder):
    for source, message in [
        (folder / "nothing.npy", "no such file"),
        (folder / "README.txt", "not a format that is read here"),
        ({folder / "b.npy": 0, folder / "*.npy": 1}, "matched twice, with different labels"),
        ([], "empty"),
    ]:
        with pytest.raises(loader.DataError, match=message):
            loader.Table(source)
    with pytest.raises(loader.DataError, match="the folder has no file that ends in"):
        loader.Jets(folder)
    with pytest.raises(ValueError, match="must be a number"):
        loader.Table({folder / "b.npy": "top"})
    with pytest.raises(ValueError, match="not both"):
        loader.Table({folder / "b.npy": 1}, label="x")


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.root", "uproot", "root"), ("a.h5", "hdf5plugin", "hdf5")]
)
def test_a_missing_extra_names_the_install_command(tmp_path, monkeypatch, name, module, extra):
    (tmp_path / name).write_bytes(b"data")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        loader.Jets(tmp_path / name)


@pytest.mark.parametrize("change", ["replace", "overwrite", "delete"])
@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.npy", "a.csv", "ttree.root", "plain.h5"])
def test_a_file_changed_in_mid_run_is_an_error_and_never_wrong_data(tmp_path, name, change):
    frame = pd.DataFrame({"x": np.arange(100.0, 300.0), "y": 0.5})
    NAMED[name](tmp_path / name, frame)
    NAMED[name](tmp_path / f"new{name}", frame + 400)
    os.utime(tmp_path / name, (0, 0))  # As if it had been written some time ago.
    with loader.BatchLoader(
        loader.Table(tmp_path / name), batch_size=5, chunk_size=20, prefetch=1
    ) as batches:
        loop = iter(batches)
        next(loop)
        if change == "overwrite":
            with open(tmp_path / name, "r+b") as file:
                file.write((tmp_path / f"new{name}").read_bytes())
        else:
            os.replace(tmp_path / f"new{name}", tmp_path / name) if change == "replace" else os.remove(
                tmp_path / name
            )
        with pytest.raises(loader.DataError, match=f"{name}: .*(has changed|No such file)"):
            for batch in loop:
                assert batch.features[:, 0].tolist() == (batch.ids + 100).tolist()
