"""The examples for trees, tables and collections, run briefly. The others are with their kinds."""

import json
import re
import runpy
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

import loader
from tests.fakes import ROOT
from tests.trees.plain import jet_table, random_particles

pytestmark = pytest.mark.slow


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", line.split())
        runpy.run_path(str(ROOT / "examples" / sys.argv[0]), run_name="__main__")
        return capsys.readouterr().out

    return run


def last_number(text, after):
    return float(re.findall(rf"{after} ([\d.]+)", text)[-1])


def test_the_demo_reaches_an_auc_of_95_percent_and_predict_uses_its_model(example, tmp_path):
    printed = example("train_top_tagger.py --epochs 8")
    assert last_number(printed, "test AUC") >= 0.95
    assert "waiting for data" in printed
    assert (tmp_path / "roc.png").stat().st_size > 0

    example("predict.py")
    labels = pq.read_table(loader.sample_jets().locate(0)[0])["label"]
    assert roc_auc_score(labels, pq.read_table("scores.parquet")["score"]) > 0.95

    eager = pq.read_table("scores.parquet")
    for path in ("tagger.pt2", "tagger.onnx"):
        assert f"exported {path}; 0 jets" in example(f"predict.py --export {path}")
        np.testing.assert_allclose(pq.read_table("scores.parquet")["score"], eager["score"], atol=1e-5)

    particles = random_particles(0, 30, 3)  # With jets of one particle, which move within their batch.
    pq.write_table(jet_table(particles), "a.parquet")
    pq.write_table(jet_table(particles[::-1]), "b.parquet")
    example("predict.py a.parquet b.parquet")
    scores = pq.read_table("scores.parquet").to_pydict()
    assert (scores["file"], scores["row"]) == (["a.parquet"] * 30 + ["b.parquet"] * 30, [*range(30)] * 2)
    np.testing.assert_allclose(scores["score"][:30], scores["score"][:29:-1], 1e-3)


def test_the_tagger_takes_the_users_own_files(example):
    pq.write_table(jet_table(random_particles(0, 100, 20, spread=0.5)), "top.parquet")
    pq.write_table(jet_table(random_particles(1, 100, 4, spread=0.05)), "qcd.parquet")
    printed = example("train_top_tagger.py --top t*.parquet --qcd qcd.parquet --epochs 4 --batch-size 16")
    assert last_number(printed, "test AUC") > 0.9
    with pytest.raises(SystemExit, match="need the labels"):
        example("train_top_tagger.py top.parquet")


def test_the_tree_lstm_learns_to_evaluate_formulas(example):
    assert last_number(example("tree_lstm.py --epochs 3"), "inner nodes") > 0.97


def test_the_child_sum_lstm_learns_to_tell_methods_from_functions(example):
    assert last_number(example("syntax_trees.py --epochs 3 --modules 90"), "accuracy") > 0.62


def test_the_table_example_learns_digits(example):
    assert last_number(example("train_table.py"), "accuracy") > 0.93


def test_the_table_example_predicts_from_a_saved_scaler_and_vocabulary(example):
    assert last_number(example("train_table.py --churn --epochs 5"), "accuracy") > 0.88
    truth = runpy.run_path(str(ROOT / "examples" / "train_table.py"))["customers"](1000, 1)["label"]
    assert np.mean(pq.read_table("predictions.parquet")["prediction"].to_numpy() == truth.to_numpy()) > 0.86

    old, new = (pd.read_csv(f"table_model/{name}.csv") for name in ("old", "new"))
    vocabulary = json.loads(Path("table_model/table.json").read_text())["model"]["vocabulary"]
    options = {"categorical": vocabulary, "nan": "center"}
    batch = loader.Table("table_model/new.csv", **options).batch(
        scaler=loader.Scaler.load("table_model/scaler.json")
    )
    trained_on = loader.Table("table_model/old.csv", label="label", **options).split(0.8, 0.2)[0].ids
    numbers, texts = ["bill", "joined"], ["plan", "town"]
    scaled = StandardScaler().fit(old.loc[trained_on, numbers]).transform(new[numbers])
    np.testing.assert_allclose(batch.features, np.nan_to_num(scaled), atol=1e-5)
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1)
    np.testing.assert_array_equal(batch.categories - 1, encoder.fit(old[texts]).transform(new[texts]))


def test_the_flavour_tagger_learns_the_jets_class_and_each_tracks(example):
    printed = example("train_flavour_tagger.py --epochs 2")
    with h5py.File("ftag.h5") as file:
        origins = file["tracks"]["origin"][:, :24]
    commonest = np.bincount(origins[origins >= 0]).max() / (origins >= 0).sum()
    assert last_number(printed, "jet accuracy") > 0.8
    assert last_number(printed, "track accuracy") > commonest + 0.1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Importing torch_geometric gives some.
def test_the_graph_network_learns_from_packed_batches(example):
    assert last_number(example("train_graphs.py --epochs 1"), "accuracy") > 0.8


@pytest.mark.filterwarnings("ignore")
def test_the_lightning_example_trains_and_resumes(example):
    assert last_number(example("train_lightning.py --epochs 1"), "validation loss") < 0.6
    printed = example("train_lightning.py --epochs 2 --resume lightning_logs/version_0/checkpoints/last.ckpt")
    assert last_number(printed, "after") == 50
