"""Real ranks under torchrun, on loopback."""

import json
import re
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torch.distributed as dist

import loader
from tests.fakes import ROOT, flat, numbers
from tests.kinds import KINDS, open_cut
from tests.launching import example_on_two_ranks, torchrun
from tests.ranks import validation_mean


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_take_equal_steps_and_each_id_once_and_refuse_an_epoch_after_one_has_peeked(tmp_path, ranks):
    """The data is in unequal files, and then in just one."""
    table = pa.table({"x": np.arange(121), "label": np.arange(121) // 60})
    for name, part in {"a": table[:3], "b": table[3:100], "c": table[100:], "whole": table}.items():
        pq.write_table(part, tmp_path / f"{name}.parquet")
    sources = tmp_path / "?.parquet", tmp_path / "whole.parquet"
    gathered = json.loads(torchrun(ranks, ROOT / "tests" / "ranks.py", *sources, fork=True))
    *by_source, refusals = zip(*gathered, strict=True)
    assert list(refusals) == [[False, True]] * ranks
    alone = validation_mean(loader.BatchLoader(loader.Table(table), loader.Table(table).head(21)))
    for results in by_source:
        assert len(results) == ranks
        for epoch in zip(*(result["epochs"] for result in results), strict=True):
            assert {len(batches) for batches in epoch} == {results[0]["length"]} == {-(-121 // (5 * ranks))}
            assert all(batch for batches in epoch for batch in batches)
            ids = [i for batches in epoch for batch in batches for i in batch if i >= 0]
            assert sorted(ids) == list(range(121))
        assert [result["mean"] for result in results] == pytest.approx([alone] * ranks)
        assert all(result["state"] == results[0]["state"] for result in results)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 22])
def test_every_kind_evens_out_ranks_with_fillers(every_kind, kind, count):
    view, layout = open_cut(every_kind, kind)
    view = view.head(count)
    ranks = [
        list(loader.BatchLoader(view, batch_size=7, layout=layout, rank=rank, world_size=3))
        for rank in range(3)
    ]
    assert len({tuple(len(batch.ids) for batch in batches) for batches in ranks}) == 1
    assert sorted(i for batches in ranks for i in flat(batches)) == view.ids.tolist()
    for batch in (batch for batches in ranks for batch in batches):
        assert (batch.ids[~batch.mask] == -1).all()
        assert not batch.weights[~batch.mask].any()
        assert all(tensor.isfinite().all() for tensor in batch._tensors())


def test_the_distributed_example_learns_and_counts_each_jet_once_and_replay_changes_nothing():
    loss, accuracy, count, _ = example_on_two_ranks()
    assert accuracy > 0.7
    assert count == 800
    *replayed, printed = example_on_two_ranks("--graphed", standin=True)
    assert replayed == pytest.approx([loss, accuracy, count], abs=0.002)
    assert [int(replays) > 10 for replays in re.findall(r"(\d+) replays", printed)] == [True, True]


@pytest.mark.parametrize("parallel", [True, False])
def test_graphed_refuses_an_exchange_between_ranks(standin, monkeypatch, parallel):
    batches = list(loader.BatchLoader(numbers(12), batch_size=4, layout="fixed"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        step = (lambda batch: model(batch.features)) if parallel else lambda batch: dist.all_reduce(batch.ids)
        with (
            mock.patch.object(dist, "get_world_size", lambda *_: 2),
            pytest.raises(ValueError, match="outside"),
        ):
            list(map(loader.graphed(step), batches))
    finally:
        dist.destroy_process_group()


def test_a_loader_made_before_the_process_group_refuses_to_repeat_the_data_on_every_rank(monkeypatch):
    early, deliberate = loader.BatchLoader(numbers(9)), loader.BatchLoader(numbers(9), world_size=1)
    for name, value in {"is_initialized": True, "get_world_size": 2, "get_rank": 1}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    with pytest.raises(RuntimeError, match="made before"):
        list(early)
    assert len(flat(deliberate)) == 9
