"""The example, run briefly, and its step replayed as a graph."""

import re
import sys

import pyarrow.parquet as pq
import pytest
import torch
import train_particle_tagger
import train_top_tagger

import loader
from tests.particles.plain import table

pytestmark = pytest.mark.slow


def test_both_networks_learn_on_one_split(tmp_path, monkeypatch, capsys):
    pq.write_table(pq.read_table(loader.sample_jets().locate(0)[0])[::5], tmp_path / "jets.parquet")
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), "--epochs", "3", "--batch-size", "32"])
    train_particle_tagger.main()
    found = dict(re.findall(r"(\w+): test AUC ([\d.]+)", capsys.readouterr().out))
    assert found.keys() == {"particles", "trees", "both"}
    assert min(map(float, found.values())) > 0.8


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
