"""`predict`, against the files that its rows came from."""

import datetime
import os
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
import uproot

import loader
from tests.collections import plain
from tests.fakes import contents, numbers, our_threads
from tests.kinds import INDEXED, KINDS, event_table, open_cut
from tests.trees.plain import jet_table, random_particles


def own_id(batch):
    assert not torch.is_grad_enabled()
    return {"seen": batch.ids, "pair": torch.stack([batch.ids, -batch.ids], 1).bfloat16()}


def branches(path):
    with uproot.open(path) as file:
        assert file["predictions"].classname == "TTree"
        return {name: branch.array().tolist() for name, branch in file["predictions"].items()}


@pytest.mark.gpu(standin=True)
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_each_example_once_by_ascending_id(every_kind, kind, ranks):
    view, layout = open_cut(every_kind, kind)
    filling = {"budget": 40} if view._has_sizes() and ranks > 1 else {"batch_size": 7, "drop_last": True}
    tables = []
    for rank in range(ranks):
        options = {"layout": layout, "chunk_size": 30, "rank": rank, "world_size": ranks, **filling}
        tables.append(loader.predict(own_id, loader.BatchLoader(view.resampled(50), **options)))
    found = pa.concat_tables(tables).to_pydict()
    assert found["example_id"] == found["seen"] == view.ids.tolist()
    assert list(zip(found["source_file"], found["source_row"], strict=True)) == view.locate(view.ids)
    assert np.allclose(found["pair"], np.outer(view.ids, [1, -1]), rtol=0.01)


def test_a_loader_that_is_half_way_scores_its_examples_as_stored_and_keeps_its_place():
    jets = loader.Particles(jet_table(random_particles(0, 60, 6)))

    def make():
        changed = jets.augmented(smear=0.3, drop=0.5).resampled(99)
        return loader.BatchLoader(changed, 0.2, batch_size=8, transform=lambda batch, rng: batch.vectors)

    def energy(batch):
        return {"energy": batch.vectors[..., 3].sum(1)}

    batches = make()
    loop = iter(batches)
    first = [next(loop), next(loop)]
    state = batches.state_dict()
    parts = [loader.predict(energy, part) for part in (batches, batches.validation)]
    assert list(map(len, parts)) == [48, 12]
    found = pa.concat_tables(parts).sort_by("example_id")
    assert np.allclose(found["energy"], energy(jets.batch())["energy"])
    assert batches.state_dict() == state
    assert all(a.equal(b) for a, b in zip([*first, *loop], make(), strict=True))


def per_item(batch):
    tracks = batch.tracks
    return {
        "tracks.both": tracks.features,
        "tracks.token": tracks.columns["token"],
        "tracks.real": tracks.mask,
    }


@pytest.mark.parametrize("filling", [{"batch_size": 5}, {"budget": 40}])
@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_a_per_item_output_is_the_stored_list_with_gaps(tmp_path, layout, filling):
    for seed in range(3):
        events, options = plain.random_events(seed), plain.random_options(seed, fixed=True)
        batches = loader.BatchLoader(plain.opened(events, options), layout=layout, chunk_size=10, **filling)

        def expected(value, gap=None, events=events, options=options):
            chosen = [plain.chosen(event, options)["tracks"] for event in events]
            return [
                [value(track) if place in places else gap for place, track in enumerate(event["tracks"])]
                for event, places in zip(events, chosen, strict=True)
            ]

        def both(track):
            return [track[name] for name in plain.FEATURES["tracks"]]

        found = loader.predict(per_item, batches).to_pydict()
        assert found["tracks.both"] == expected(both)
        assert found["tracks.token"] == expected(lambda track: track["token"])
        assert loader.predict(per_item, batches, tmp_path / "scores.parquet") is None
        assert pq.read_table(tmp_path / "scores.parquet").to_pydict() == found
        if np.lib.NumpyVersion(uproot.__version__) < "5.7.8":
            continue
        assert loader.predict(per_item, batches, tmp_path / "scores.root") is None
        tree = branches(tmp_path / "scores.root")
        assert tree["tracks.token"] == expected(lambda track: track["token"], -1)
        assert tree["tracks.real"] == expected(lambda track: 1, -1)
        np.testing.assert_equal(tree["tracks.both"], expected(both, [np.nan] * 2))


def test_rows_for_items_are_refused_where_uproot_would_write_a_damaged_branch(tmp_path, monkeypatch):
    monkeypatch.setattr(uproot, "__version__", "5.7.7")
    events = plain.opened(plain.random_events(0), plain.random_options(0, fixed=True))
    batches = loader.BatchLoader(events, batch_size=5)
    with pytest.raises(
        ValueError, match=r"'tracks\.both' has a row for each item, which needs uproot 5\.7\.8"
    ):
        loader.predict(per_item, batches, tmp_path / "scores.root")
    assert not list(tmp_path.iterdir())
    loader.predict(lambda batch: {"tracks.real": batch.tracks.mask}, batches, tmp_path / "scores.root")
    assert len(branches(tmp_path / "scores.root")["tracks.real"]) == len(events)


@pytest.mark.parametrize("keep", [[], ["part_name"]])
@pytest.mark.parametrize("layout", ["padded", "packed"])
def test_particles_go_back_to_their_stored_places(tmp_path, layout, keep):
    jets = [np.insert(jet, 1, 0, axis=0) for jet in random_particles(0, 20, 6)]
    table = jet_table(jets, part_name=[[f"p{i}" for i in range(len(jet))] for jet in jets])
    particles = loader.Particles(table, max_particles=3, keep=keep)
    batches = loader.BatchLoader(particles, layout=layout, batch_size=6, scaler=loader.fit_scaler(particles))
    calls = []
    found = loader.predict(
        lambda batch: calls.append(batch) or {"particles.e": batch.vectors[..., 3]}, batches
    )
    plain_batches = loader.BatchLoader(
        particles, layout=layout, batch_size=6, scaler=loader.fit_scaler(particles), shuffle=False
    )
    assert contents(calls) == contents(plain_batches)
    for jet, row in zip(jets, found.to_pylist(), strict=True):
        hardest = [i for i in np.argsort(-np.hypot(jet[:, 0], jet[:, 1]))[:3] if jet[i, 3]]
        assert row["particles.e"] == [
            pytest.approx(jet[i, 3]) if i in hardest else None for i in range(len(jet))
        ]
        assert not keep or row["part_name"] == [f"p{i}" if i in hardest else None for i in range(len(jet))]


def test_jets_of_events_join_on_their_events_row_and_an_event_without_jets_gives_none(tmp_path):
    events = event_table(random_particles(0, 12, 4), number=np.arange(12))
    pq.write_table(events, tmp_path / "events.parquet")
    jets = loader.Particles(tmp_path / "events.parquet", keep="Jet_number", **INDEXED)
    found = loader.predict(own_id, loader.BatchLoader(jets)).to_pydict()
    rows = [
        (row, number) for row, numbers in enumerate(events["Jet_number"].to_pylist()) for number in numbers
    ]
    assert list(zip(found["source_row"], found["Jet_number"], strict=True)) == rows
    nothing = loader.BatchLoader(jets.head(0))
    loader.predict(own_id, nothing, tmp_path / "none.root")
    assert branches(tmp_path / "none.root")["example_id"] == []
    assert loader.predict(own_id, nothing).column_names == [*found][:4]


def test_kept_columns_keep_their_values_in_parquet_and_in_a_friend_tree(tmp_path):
    when = datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC)
    kept = {"a/name": ["=1+1", None, "007"], "event": [2**60 + 1, 2, 3], "when": [when] * 3, "ok": [True] * 3}
    pq.write_table(pa.table({"x": [1.0, 2, 3], **kept}), source := tmp_path / "rows.parquet")
    batches = loader.BatchLoader(loader.Table(source, keep=list(kept)), batch_size=2)
    for name in ("new/scores.parquet", "scores.ROOT"):
        loader.predict(lambda batch: {"score": batch.features[:, 0]}, batches, tmp_path / name)
    origins = {"example_id": [0, 1, 2], "source_file": [str(source)] * 3, "source_row": [0, 1, 2]}
    assert pq.read_table(tmp_path / "new/scores.parquet").to_pydict() == origins | kept | {"score": [1, 2, 3]}
    assert branches(tmp_path / "scores.ROOT") == origins | {
        "a_name": ["=1+1", "", "007"],
        "event": kept["event"],
        "when": ["2024-03-01 12:00:00.000000Z"] * 3,
        "ok": [True] * 3,
        "score": [1, 2, 3],
    }


@pytest.mark.parametrize("name", ["scores.parquet", "scores.root"])
def test_a_failure_leaves_the_old_file_whole_and_nothing_else(tmp_path, name):
    def failing(batch):
        if batch.ids[0] > 50:
            raise KeyboardInterrupt
        return own_id(batch)

    batches, threads = loader.BatchLoader(numbers(99), batch_size=5, chunk_size=10), our_threads()
    loader.predict(own_id, batches, tmp_path / name)
    old = (tmp_path / name).read_bytes()
    for path in (tmp_path / name, tmp_path / f"new {name}"):
        with pytest.raises(KeyboardInterrupt):
            loader.predict(failing, batches, path)
    assert (os.listdir(tmp_path), (tmp_path / name).read_bytes()) == ([name], old)
    assert our_threads() <= threads


@pytest.mark.parametrize("folder", ["scores", "scores.parquet", "scores.root"])
def test_each_rank_writes_a_part_even_if_it_has_no_examples(tmp_path, folder):
    for rank in [0, 1, 2] * 2:
        loader.predict(own_id, loader.BatchLoader(numbers(2), rank=rank, world_size=3), tmp_path / folder)
    assert len(os.listdir(tmp_path / folder)) == 3
    assert loader.Table(tmp_path / folder, columns="seen").batch().features.tolist() == [[0], [1]]
    with pytest.raises(FileExistsError, match=r"holds part-0000\d-of-00003.*name a new folder"):
        loader.predict(own_id, loader.BatchLoader(numbers(2), rank=0, world_size=2), tmp_path / folder)


def test_an_output_that_the_function_writes_to_again_is_copied():
    out = torch.zeros(3, dtype=torch.int64)
    found = loader.predict(
        lambda batch: {"id": out.copy_(batch.ids)}, loader.BatchLoader(numbers(9), batch_size=3)
    )
    assert found["id"].to_pylist() == list(range(9))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch.ids, r'such as \{"score"'),
        (lambda batch: {"score": 1.0}, "must be a tensor"),
        (lambda batch: {"name": np.array(["a"])}, "of real numbers"),
        (lambda batch: {"wave": batch.ids.cfloat()}, "of real numbers"),
        (lambda batch: {"source_row": batch.ids}, "has a column 'source_row' already"),
        (lambda batch: {"y": batch.ids}, "has a column 'y' already"),
        (lambda batch: {"loss": batch.features.sum()}, "with a row for each example"),
        (lambda batch: {"d0": batch.tracks.features}, r'needs a name such as "tracks\.score"'),
        (lambda batch: {"tracks.n": batch.ids}, "a row for each slot of 'tracks'"),
        (lambda batch: {"particles.n": batch.ids}, "only Particles has those"),
        (lambda batch: {str(batch.ids[0]): batch.ids}, "for every batch"),
    ],
)
def test_outputs_that_make_no_column_are_refused(function, message):
    columns = {"y": [0, 1, 2], "tracks_d0": [[1.0], [1.0, 2.0], []]}
    data = loader.Table(pa.table(columns), keep="y", collections={"tracks": loader.Collection("d0")})
    with pytest.raises((TypeError, ValueError), match=message):
        loader.predict(function, loader.BatchLoader(data, batch_size=1))


def test_wrong_arguments_are_refused_before_anything_runs(tmp_path):
    batches = loader.BatchLoader(numbers(3))
    for arguments in ((batches, own_id), (own_id, numbers(3)), (own_id, islice(batches, 1))):
        with pytest.raises(TypeError, match="a function and then a BatchLoader"):
            loader.predict(*arguments)
    for to in (tmp_path / "scores.csv", tmp_path):
        with pytest.raises(ValueError, match=r'ends in "\.parquet" or "\.root"'):
            loader.predict(pytest.fail, batches, to)
    data = loader.Table({"x": [1], "example_id": [7]}, columns="x", keep="example_id")
    with pytest.raises(ValueError, match="under another name, with define="):
        loader.predict(own_id, loader.BatchLoader(data))
    data = loader.Table(
        {"x": [1], "example_id": [7]}, columns="x", keep="n", define={"n": pc.field("example_id")}
    )
    assert loader.predict(own_id, loader.BatchLoader(data))["n"].to_pylist() == [7]


@pytest.mark.parametrize("kind", [loader.Table, loader.GraphSeries])
def test_the_result_does_not_replace_the_file_that_is_scored(tmp_path, kind):
    pq.write_table(pa.table({"x": [1.5, 0.5]}), path := tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match="is a file of the dataset"):
        loader.predict(own_id, loader.BatchLoader(kind(tmp_path)), path)
    assert (os.listdir(tmp_path), pq.read_table(path).column_names) == ([path.name], ["x"])


def test_a_store_without_positions_is_warned_of_and_a_kept_column_is_the_cure(tmp_path):
    def px(batch):
        return {"particles.px": batch.vectors[..., 0]}

    jets = jet_table([np.array([[1.0, 0, 0, 1], [0, 0, 0, 0], [3, 0, 0, 3]])])
    loader.Particles(jets).save(tmp_path / "bare")
    with pytest.warns(UserWarning, match="save it with a per-particle column in keep="):
        loader.predict(px, loader.BatchLoader(loader.Particles(tmp_path / "bare")))
    loader.Particles(jets, keep="part_px").save(tmp_path / "placed")
    found = loader.predict(px, loader.BatchLoader(loader.Particles(tmp_path / "placed")))
    assert found["particles.px"].to_pylist() == [[1, None, 3]]


def test_root_takes_half_precision_and_a_column_that_is_named_like_a_counter(tmp_path):
    path, columns = tmp_path / "scores.root", {"half": np.float16([0.5]), "npart_px": [7], "raw": [b"\xff"]}
    jets = jet_table([np.array([[1.0, 0, 0, 1], [3, 0, 0, 3]])], **columns)
    batches = loader.BatchLoader(loader.Particles(jets, keep=["half", "npart_px", "part_px"]))
    loader.predict(lambda batch: {"reversed": np.arange(2)[None, ::-1]}, batches, path)
    with uproot.open(path) as file:
        (row,) = file["predictions"].arrays(["half", "npart_px", "part_px", "reversed"]).tolist()
    assert row == {"half": 0.5, "npart_px": 7, "part_px": [1, 3], "reversed": [1, 0]}
    for keep, shape in (("raw", (1,)), ((), (1, 0))):
        batches = loader.BatchLoader(loader.Particles(jets, keep=keep))
        with pytest.raises(ValueError, match="write Parquet"):
            loader.predict(lambda batch, shape=shape: {"score": torch.ones(shape)}, batches, path)
        loader.predict(
            lambda batch, shape=shape: {"score": torch.ones(shape)}, batches, tmp_path / "a.parquet"
        )


def test_a_series_output_with_time_first_is_refused_or_doubted():
    series = loader.GraphSeries(np.arange(11.0)[:, None], window=4, horizon=4)

    def forecast(batch):
        return {"next": batch.targets[..., 0, 0]}

    with pytest.raises(ValueError, match=r"needs the windows first: transpose\(0, 1\)"):
        loader.predict(forecast, loader.BatchLoader(series, batch_size=3))
    with pytest.warns(UserWarning, match="Either of the first two axes"):
        loader.predict(forecast, loader.BatchLoader(series))
    found = loader.predict(
        lambda b: {"next": forecast(b)["next"].T}, loader.BatchLoader(series, batch_size=3)
    )
    assert found["next"].to_pylist() == [list(range(start + 4, start + 8)) for start in range(4)]


def test_a_series_reopens_without_a_horizon_to_forecast_past_its_end():
    steps = np.arange(12.0)[:, None]
    recipe = loader.GraphSeries(steps, window=4, horizon=3, targets=[0]).recipe
    latest = loader.BatchLoader(loader.reopen(recipe, steps[-4:], horizon=None, targets=None))
    assert loader.predict(lambda b: {"last": b.observations[-1, :, 0, 0]}, latest)["last"].to_pylist() == [11]
