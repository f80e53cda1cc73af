"""`by_size`, against the whole batch, and its cuts against trying all."""

import warnings
from itertools import combinations, pairwise

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

import loader
from loader.fields.parts import split_by_size
from tests.collections import plain
from tests.trees.plain import jet_table, random_particles


def slots(lengths, parts):
    return sum(len(rows) * lengths[rows].max(axis=0, initial=1).sum() for rows in parts)


@pytest.mark.parametrize("seed", range(20))
def test_no_other_cuts_leave_fewer_slots(seed):
    rng = np.random.default_rng(seed)
    lengths, groups = rng.integers(0, 9, (rng.integers(1, 12), 1 + seed % 2)), int(rng.integers(1, 5))
    parts = split_by_size(lengths, groups)
    order = np.concatenate(parts)
    assert sorted(order) == list(range(len(lengths)))
    assert (np.diff(lengths[order].sum(axis=1)) >= 0).all()
    every = (
        [order[low:high] for low, high in pairwise([0, *cuts, len(order)])]
        for count in range(groups)
        for cuts in combinations(range(1, len(order)), count)
    )
    assert len(parts) <= groups
    assert slots(lengths, parts) == min(slots(lengths, other) for other in every)


class Tagger(nn.Module):
    """It uses every field of every collection, and follows the links and edges."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tracks, self.vertices, self.head = nn.Linear(2, 3), nn.Linear(1, 3), nn.Linear(4, 2)

    def forward(self, batch):
        tracks, vertices, pairs = batch.tracks, batch.vertices, batch.pairs
        hidden = (
            self.tracks(tracks.features).tanh() * tracks.categories + tracks.columns["token"][..., None] % 7
        )
        linked = tracks.links["vertex"]
        theirs = self.vertices(vertices.features).take_along_dim(linked.clamp(min=0)[..., None], 1)
        hidden = (hidden + theirs * (linked >= 0)[..., None]) * tracks.mask[..., None]
        ends = [hidden.take_along_dim(end[..., None], 1) for end in pairs.edge_index.unbind(1)]
        pooled = hidden.sum(1) + (ends[0] * ends[1] * pairs.mask[..., None]).sum(1)
        scores = self.head(torch.cat([pooled, batch.features], 1)) + batch.links["leading"][:, None]
        return {"jet": scores, "tracks.origin": hidden, "vertices.place": vertices.positions + 1, "no": None}


@pytest.mark.parametrize("layout", ["padded", "fixed"])
@pytest.mark.parametrize("seed", range(4))
def test_values_and_gradients_are_those_of_the_whole_batch(seed, layout):
    data = plain.opened(plain.random_events(seed, 41), plain.random_options(seed, fixed=True))
    model = Tagger()

    def with_gradients(result):
        loss = result["jet"].square().mean() + result["tracks.origin"].square().mean()
        return result, torch.autograd.grad(loss, list(model.parameters()))

    for batch in loader.BatchLoader(data, batch_size=16, layout=layout, rank=1, world_size=2):
        expected = with_gradients(model(batch))
        torch.testing.assert_close(with_gradients(loader.by_size(model, batch, 1 + seed)), expected)


def jets(**options):
    particles = random_particles(0, 30, 9)
    columns = {
        "part_origin": [list(range(1, len(jet) + 1)) for jet in particles],
        "part_name": [[f"p{i}" for i in range(len(jet))] for jet in particles],
        "name": [f"jet {i}" for i in range(30)],
        "nine": np.arange(270.0).reshape(30, 9).tolist(),
    }
    return loader.Particles(jet_table(particles, **columns), **options), particles


def test_each_part_is_a_trimmed_batch_with_its_own_rows_of_every_field():
    data, particles = jets(label="part_origin", keep=["name", "part_name"], max_particles=9)
    batch, seen = data.batch("fixed"), []
    batch.as_wide_as_the_slots = torch.arange(270).reshape(30, 9)

    def look(part):
        rows, width = part.ids.tolist(), part.features.shape[1]
        assert width == max(len(particles[row]) for row in rows)
        assert part.columns["name"].tolist() == [f"jet {row}" for row in rows]
        assert part.columns["part_name"].tolist() == batch.columns["part_name"][rows, :width].tolist()
        assert part.as_wide_as_the_slots.equal(batch.as_wide_as_the_slots[rows])
        for name in ("features", "vectors", "points", "particle_mask", "positions", "labels"):
            assert getattr(part, name).equal(getattr(batch, name)[rows, :width])
        seen.append(rows)
        return part.ids, {"particles.origin": part.labels}

    ids, per_particle = loader.by_size(look, batch, groups=3)
    assert (len(seen), ids.tolist()) == (3, list(range(30)))
    assert per_particle["particles.origin"].equal(batch.labels)


def widths(batch):
    found = []
    loader.by_size(lambda part: found.append(part.features.shape[:2]) or part.ids, batch)
    return found


def reverse(batch, rng):
    batch.particle_mask = batch.particle_mask.flip(1)


@pytest.mark.parametrize("transform", [None, reverse])
def test_no_tensor_is_read_from_the_device(transform):
    """Tensors on the device "meta" have no values."""
    data, _ = jets()
    here, there = (
        loader.BatchLoader(data, data, shuffle=False, device=device, transform=transform)
        for device in ("cpu", "meta")
    )
    (batch,) = here
    assert widths(*there) == widths(batch.to("meta")) == widths(batch)
    for _ in range(2):
        with torch.inference_mode():
            assert widths(*there.validation) == widths(*here.validation)


@pytest.mark.gpu(standin=True)
def test_a_mask_that_is_changed_on_the_device_is_read_again():
    data, _ = jets()
    (batch,) = loader.BatchLoader(data)
    before = widths(batch)
    assert before == widths(data.batch())
    assert len(before) == 4
    batch.particle_mask[:] = True
    assert widths(batch) == [batch.features.shape[:2]]


def test_batch_norm_is_warned_of_in_training_only():
    class Normed(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.Sequential(nn.BatchNorm1d(7))

        def forward(self, batch):
            return self.norm(batch.features.mT).sum(2)

    model, batch = Normed(), jets()[0].batch()
    for function in (model, model.forward):
        with pytest.warns(UserWarning, match="batch norm"):
            loader.by_size(function, batch)
    with warnings.catch_warnings(action="error"):
        loader.by_size(model.eval(), batch)


def test_a_distributed_module_with_buffers_is_warned_of_unless_it_calls_by_size_itself(monkeypatch):
    class Summing(nn.Linear):
        def forward(self, batch, inside=False):
            return loader.by_size(self.forward, batch) if inside else super().forward(batch.vectors.sum(1))

    model, batch = Summing(4, 1), jets()[0].batch()
    model.register_buffer("constant", torch.ones(1))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(model)
        with pytest.warns(UserWarning, match="inside the wrapped module's forward"):
            loader.by_size(wrapped, batch).sum().backward()
        with warnings.catch_warnings(action="error"):
            wrapped(batch, inside=True).sum().backward()
    finally:
        dist.destroy_process_group()


def test_other_batches_and_results_are_refused():
    data, _ = jets()
    (fixed,) = loader.BatchLoader(data, budget=999, layout="fixed")
    for batch in (data.batch("packed"), fixed):
        with pytest.raises(ValueError, match=r'packed batch .* use layout="padded"'):
            loader.by_size(repr, batch)
    for other in (loader.sample_jets().head(2), loader.Table(np.eye(2))):
        with pytest.raises(ValueError, match="takes batches of Particles, or of a Table with collections"):
            loader.by_size(repr, other.batch())
    with pytest.raises(ValueError, match=r"a row an example, but for \d+ rows the result is \(\)"):
        loader.by_size(lambda part: part.features.sum(), data.batch())
    with pytest.raises(ValueError, match=r'such as "particles\.score"'):
        loader.by_size(lambda part: {"score": part.features}, data.batch())
    with pytest.raises(ValueError, match="pad or reduce the others"):
        loader.by_size(lambda part: {"particles.pairs": part.points @ part.points.mT}, data.batch())


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_unsigned_columns_such_as_event_numbers_pass_through_the_parts(dtype):
    events = np.iinfo(dtype).max - np.arange(4, dtype=dtype)
    hits = [np.full(count, event) for count, event in zip((3, 1, 4, 2), events, strict=True)]
    rows = {"event": events, "t_x": [np.ones(len(row)) for row in hits], "t_hit": hits}
    tracks = loader.Collection("x", keep="hit")
    batch = loader.Table(rows, keep="event", collections={"t": tracks}).batch()

    def kept(part):
        return {"event": part.columns["event"], "t.hit": part.t.columns["hit"]}

    found = loader.by_size(kept, batch, 2)
    np.testing.assert_array_equal(found["event"].numpy(), events, strict=True)
    np.testing.assert_array_equal(found["t.hit"].numpy()[batch.t.mask], np.concatenate(hits), strict=True)
