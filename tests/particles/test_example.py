"""The example, run briefly, and its step replayed as a graph."""

import re
import sys

import pyarrow.parquet as pq
import pytest
import set_transformers
import torch
import train_packed
import train_particle_tagger
import train_top_tagger
from sklearn.metrics import roc_auc_score

import loader
from tests.particles.plain import table

pytestmark = pytest.mark.slow


def test_three_networks_learn_and_the_saved_transformer_scores_a_second_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shipped = pq.read_table(loader.sample_jets().locate(0)[0])
    pq.write_table(shipped[::8], "jets.parquet")
    line = "example jets.parquet --epochs 2 --batch-size 32 --budget 512 --max-particles 16"
    monkeypatch.setattr(sys, "argv", line.split())
    train_particle_tagger.main()
    found = dict(re.findall(r"(\w+): test AUC ([\d.]+)", capsys.readouterr().out))
    assert found.keys() == {"transformer", "particles", "trees", "all"}
    assert min(map(float, found.values())) > 0.8
    scores = pq.read_table("particle_scores.parquet")
    labels = shipped[::8]["label"].take(scores["source_row"])
    assert roc_auc_score(labels, scores["score"]) == pytest.approx(float(found["transformer"]), abs=1e-3)

    pq.write_table(shipped[1::97].drop_columns("label"), "new.parquet")
    monkeypatch.setattr(sys, "argv", ["", "--predict", "new.parquet"])
    train_particle_tagger.main()
    model = set_transformers.PairTransformer(7)
    model.load_state_dict(torch.load("particle_model/weights.pt"))
    scaler = loader.Scaler.load("particle_model/scaler.json")
    whole = model(loader.Particles("new.parquet", max_particles=16).batch(scaler=scaler)).sigmoid()
    assert pq.read_table("particle_scores.parquet")["score"].to_pylist() == pytest.approx(
        whole.tolist(), abs=1e-4
    )


@pytest.mark.gpu(standin=True)
def test_the_particle_networks_step_is_captured_once_and_equals_the_eager_one(device, graph_log):
    view = loader.Particles(table(), max_particles=16).augmented(rotate=True, drop=0.1)

    def losses(wrap):
        torch.manual_seed(0)
        model = train_particle_tagger.ParticleFlow(7).to(device)
        optimizer = torch.optim.Adam(model.parameters(), torch.tensor(0.01, device=device), capturable=True)

        def step(batch):
            optimizer.zero_grad()
            loss = train_top_tagger.weighted_loss(model(batch), batch)
            loss.backward()
            optimizer.step()
            return loss.detach()

        step = wrap(step, optimizer)
        with loader.BatchLoader(view, batch_size=16, layout="fixed", device=device) as batches:
            return [step(batch).item() for batch in batches]

    assert losses(loader.graphed) == pytest.approx(losses(lambda step, optimizer: step), rel=1e-4)
    assert graph_log.count("capture_end") == 1
    assert graph_log.count("replay") >= 4


def test_the_pair_transformer_gives_the_same_in_parts():
    (batch,) = loader.BatchLoader(loader.Particles(table(), max_particles=40).head(20), layout="fixed")
    model = set_transformers.PairTransformer(7)
    torch.testing.assert_close(loader.by_size(model, batch), model(batch), atol=1e-4, rtol=1e-4)


def test_the_packed_transformer_scores_each_jet_as_it_would_alone():
    jets, model = loader.Particles(table()).head(12), set_transformers.PackedTransformer(7)
    found = loader.predict(
        lambda batch: {"score": model(batch)}, loader.BatchLoader(jets, budget=200, layout="fixed")
    )
    alone = [model(jets.select([number]).batch("packed")).item() for number in jets.ids]
    assert found["score"].to_pylist() == pytest.approx(alone, abs=1e-4)


@pytest.mark.gpu
def test_variable_length_attention_equals_the_block_diagonal_mask(device):
    for batch in loader.BatchLoader(loader.Particles(table()), budget=512, layout="fixed"):
        parts = torch.randn(3, len(batch.features), 4, 8, device=device)
        expected = set_transformers.block_diagonal_attention(batch)(*parts)
        found = set_transformers.varlen_attention(batch)(*parts)
        torch.testing.assert_close(found, expected, atol=0.05, rtol=0.05)


@pytest.mark.gpu(standin=True)
@pytest.mark.filterwarnings("error:graphed")
def test_the_packed_example_learns_in_one_shape_that_is_captured_once(
    tmp_path, monkeypatch, capsys, graph_log
):
    pq.write_table(pq.read_table(loader.sample_jets().locate(0)[0])[::12], tmp_path / "jets.parquet")
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), "--epochs", "2", "--budget", "256"])
    train_packed.main()
    auc, shapes = re.findall(r"AUC ([\d.]+), rows and particles so far (.*)", capsys.readouterr().out)[-1]
    assert float(auc) > 0.8
    assert re.fullmatch(r"\[\(\d+, 264\)\]", shapes)
    assert graph_log.count("capture_end") == 2  # The step and the scoring.


def test_a_model_is_compiled_once_for_the_packed_shape():
    graphs, model = [], set_transformers.PackedTransformer(7)
    compiled = torch.compile(
        lambda batch: model(batch) + batch.longest,
        backend=lambda graph, _: graphs.append(graph) or graph,
        dynamic=False,
        fullgraph=True,
    )
    for batch in loader.BatchLoader(loader.Particles(table()), budget=512, layout="fixed"):
        torch.testing.assert_close(compiled(batch), model(batch) + 520)
    assert len(graphs) == 1
