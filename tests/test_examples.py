"""The examples for trees, tables and collections, run briefly. The others are with their kinds."""

import re
import runpy
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import saving
import torch
import train_flavour_tagger
import train_table
from sklearn.datasets import load_digits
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
        printed, errors = capsys.readouterr()
        assert "\r" not in printed + errors  # There are no progress bars without a terminal.
        return printed

    return run


@pytest.fixture
def one_process(monkeypatch):
    """An example scores files in a new process, which is slow to start. Here it only gets new globals."""

    def predict(script, folder, files):
        monkeypatch.setattr(sys, "argv", [script, "--model", str(folder), "--predict", *map(str, files)])
        runpy.run_path(script, run_name="__main__")

    monkeypatch.setattr(saving, "predict_in_new_process", predict)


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
    assert last_number(example("predict.py --export tagger.pt2"), "tagger.pt2;") <= 2  # Of 32 batches.
    np.testing.assert_allclose(pq.read_table("scores.parquet")["score"], eager["score"], atol=1e-5)

    particles = random_particles(0, 30, 3)  # With jets of one particle, which move within their batch.
    pq.write_table(jet_table(particles), "a.parquet")
    pq.write_table(jet_table(particles[::-1]), "b.parquet")
    example("predict.py a.parquet b.parquet")
    scores = pq.read_table("scores.parquet").to_pydict()
    assert scores["source_file"] == ["a.parquet"] * 30 + ["b.parquet"] * 30
    assert scores["source_row"] == [*range(30)] * 2
    np.testing.assert_allclose(scores["score"][:30], scores["score"][:29:-1], 1e-3)

    # The time that an export to ONNX takes grows with the trees' depth, and these are shallow.
    assert last_number(example("predict.py a.parquet b.parquet --export tagger.onnx"), "tagger.onnx;") == 0
    np.testing.assert_allclose(pq.read_table("scores.parquet")["score"], scores["score"], atol=1e-5)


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


def test_the_table_example_learns_digits(example, one_process):
    assert last_number(example("train_table.py"), "accuracy") > 0.93
    probabilities = pd.read_parquet("predictions.parquet")[[f"probability_{digit}" for digit in range(10)]]
    assert np.mean(probabilities.to_numpy().argmax(axis=1) == load_digits().target[-200:]) > 0.85


def test_the_table_example_scores_a_second_file_as_scikit_learn_would_prepare_it(example):
    assert last_number(example("train_table.py --churn --epochs 5"), "accuracy") > 0.88
    leaving = pd.read_parquet("predictions.parquet")["probability_left"]
    assert np.mean((leaving > 0.5) == (train_table.customers(1000, 1)["label"].to_numpy() == "left")) > 0.86

    old, new = (pd.read_csv(f"table_model/{name}.csv") for name in ("old", "new"))
    numbers, texts = ["joined", "bill"], ["plan", "town"]
    table = loader.Table("table_model/old.csv", label="label", categorical=texts, nan="center")
    scaled = StandardScaler().fit(old.loc[table.split(0.8, 0.2)[0].ids, numbers]).transform(new[numbers])
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1)
    codes = encoder.fit(old[texts]).transform(new[texts]) + 1
    batch = SimpleNamespace(
        features=torch.tensor(np.nan_to_num(scaled)).float(), categories=torch.tensor(codes).long()
    )
    model = train_table.Classifier(table)
    model.load_state_dict(torch.load("table_model/weights.pt"))
    np.testing.assert_allclose(leaving, model(batch).softmax(dim=1)[:, 0].detach(), atol=1e-4)


def test_the_flavour_tagger_learns_and_scores_each_jet_and_stored_track_of_a_second_file(
    example, one_process
):
    printed = example("train_flavour_tagger.py --epochs 2")
    assert last_number(printed, "jet accuracy") > 0.8

    # The second file has no targets, so they are taken from the jets that it was made of.
    jets = loader.Particles(loader.sample_jets().locate(0)[0], features=["charge"]).batch()
    real, scores = jets.particle_mask.numpy(), pq.read_table("ftag_scores.parquet").to_pydict()
    origins = train_flavour_tagger.origins(jets.points.numpy(), real)[::10]
    charged = (real & (jets.features[..., 0].numpy() != 0))[::10]
    assert roc_auc_score(jets.labels[::10], scores["score"]) > 0.87

    found = np.array(scores["tracks.predicted_origin"], float)
    with h5py.File("flavour_model/new.h5") as file:
        assert "origin" not in file["tracks"].dtype.names
        np.testing.assert_array_equal(~np.isnan(found), file["tracks"]["valid"] & (np.arange(40) < 24))
    true = np.concatenate([origin[tracks][:24] for origin, tracks in zip(origins, charged, strict=True)])
    assert np.mean(found[~np.isnan(found)] == true) > np.bincount(true).max() / len(true) + 0.1


def test_the_graph_network_learns_from_packed_batches(example):
    assert last_number(example("train_graphs.py --epochs 1"), "accuracy") > 0.8


@pytest.mark.filterwarnings("ignore:The dirpath has changed")  # Lightning gives each run a folder of its own.
def test_the_lightning_example_trains_and_resumes(example):
    assert last_number(example("train_lightning.py --epochs 1"), "validation loss") < 0.6
    printed = example("train_lightning.py --epochs 2 --resume lightning_logs/version_0/checkpoints/last.ckpt")
    assert last_number(printed, "after") == 50
