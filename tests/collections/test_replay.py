"""Batches with collections on the GPU's path, replayed, exported and saved."""

import io

import pytest
import torch
from torch.utils import _pytree as pytree

import loader
from tests.collections import plain

EVENTS, OPTIONS = plain.random_events(0, 40), plain.random_options(0, fixed=True)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(2, 1)

    def forward(self, batch):
        scores = self.layer(batch.tracks.features)[..., 0] * batch.tracks.mask
        if batch.layout == "packed":
            return scores.new_zeros(batch.tracks.cu_seqlens.shape[0] - 1).index_add(
                0, batch.tracks.example_index, scores
            )
        return (scores.gather(1, batch.pairs.edge_index[:, 0]) * batch.pairs.mask).sum(1) + scores.sum(1)


def batches(layout="fixed", **options):
    data = plain.opened(EVENTS, OPTIONS)
    return loader.BatchLoader(data, data, batch_size=4, layout=layout, **options)


@pytest.mark.gpu(standin=True)
@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_the_transfer_and_the_cache_deliver_every_field(layout):
    with batches(layout) as loop:
        for batch in [*loop, *loop.validation, *loop.validation]:
            assert {leaf.device for leaf in pytree.tree_leaves(batch)} == {batch.ids.device}
            assert plain.found(batch) == plain.expected(EVENTS, batch.ids.tolist(), OPTIONS, layout)


@pytest.mark.gpu(standin=True)
@pytest.mark.filterwarnings("error:graphed")
def test_a_graphed_step_gives_the_eager_results():
    with batches() as loop:
        model = Model().to(loop.device).requires_grad_(False)
        step = loader.graphed(model.forward)
        for batch in loop:
            torch.testing.assert_close(step(batch), model(batch))


def test_an_exported_program_takes_other_batches_also_after_saving():
    first, *others = batches(device="cpu")
    saved = io.BytesIO()
    torch.export.save(torch.export.export(Model(), (first,)), saved)
    program = torch.export.load(io.BytesIO(saved.getvalue())).module()
    for batch in others:
        torch.testing.assert_close(program(batch), Model()(batch))


@pytest.mark.parametrize("items", ["tracks", "particles"])
def test_longest_rides_along_outside_the_pytrees_structure(items):
    loop = batches("packed", device="cpu")
    if items == "particles":
        sample = loader.sample_jets().locate(0)[0]
        loop = loader.BatchLoader(
            loader.Particles(sample).head(20), batch_size=4, layout="packed", device="cpu"
        )
    found = list(loop)
    assert len({pytree.tree_structure(batch) for batch in found}) == 1
    for batch in found:
        saved = io.BytesIO()
        torch.save(batch, saved)
        for same in (batch, pytree.tree_map(torch.clone, batch), torch.load(io.BytesIO(saved.getvalue()))):
            packed = same.collections.get(items, same)
            assert vars(packed)["longest"] == packed.offsets.diff().max()
            assert type(packed.longest) is int
            assert packed.cu_seqlens.equal(packed.offsets.int())
