"""Saving a position and going on from it."""

import functools
import itertools
import json
import shutil

import h5py
import numpy as np
import pytest
import uproot

import loader
from tests.fakes import Numbers, contents, flat, ids_of, numbers, run_script, wait_until
from tests.kinds import KINDS, cut_loader, open_cut

RESUME_ALL = """
import json, sys
from tests.fakes import contents
from tests.kinds import cut_loader
results = []
for kind, state in json.loads(open(sys.argv[2]).read()):
    with cut_loader(sys.argv[1], kind, threads=3, prefetch=2) as batches:
        batches.load_state_dict(state)
        results.append([contents(batches), contents(batches)])
print(json.dumps(results))
"""


@functools.cache
def checkpoints(folder, kind):
    """States from all over the second epoch, each with the loops that follow it when nothing interrupts."""
    with cut_loader(folder, kind, prefetch=4) as batches:
        length, middle = len(batches), len(batches) // 2
        list(batches)
        saved, epoch = [batches.state_dict()], []
        for step, batch in enumerate(batches, 1):
            epoch += contents([batch])
            if step == middle:
                wait_until(lambda: batches.stats()["batches_built"] >= length + middle + 3)
            saved.append(batches.state_dict())
        assert batches.state_dict() == saved[-1]
        later = contents(batches)
    return {
        "start": (saved[0], [epoch]),
        "middle": (saved[middle], [epoch[middle:], later]),
        "last batch": (saved[-2], [epoch[-1:], later]),
        "end": (saved[-1], [later]),
    }


@pytest.mark.parametrize("kind", KINDS)
def test_what_follows_a_state_equals_the_uninterrupted_run(every_kind, kind):
    for state, loops in checkpoints(every_kind, kind).values():
        with cut_loader(every_kind, kind, threads=0) as batches:
            batches.load_state_dict(json.loads(json.dumps(state)))
            assert batches.state_dict() == state
            assert [contents(batches) for _ in loops] == loops
    delivered = [i for batch in loops[0] for i in batch["ids"][2] if i >= 0]
    assert sorted(delivered) == open_cut(every_kind, kind)[0].ids.tolist()


@pytest.mark.slow
def test_so_it_does_in_a_new_process_with_other_threads_and_copied_files(every_kind, tmp_path):
    states, loops = zip(*(checkpoints(every_kind, kind)["middle"] for kind in KINDS), strict=True)
    (tmp_path / "states.json").write_text(json.dumps(list(zip(KINDS, states, strict=True))))
    shutil.copytree(every_kind, tmp_path / "copy")
    results = json.loads(run_script(RESUME_ALL, tmp_path / "copy", tmp_path / "states.json"))
    assert results == json.loads(json.dumps(loops))


def state_after(steps, dataset, **options):
    batches = loader.BatchLoader(dataset, **options)
    loop = iter(batches)
    for _ in range(steps):
        next(loop)
    return batches.state_dict()


def test_resuming_reads_only_the_rows_that_it_delivers():
    options = {"batch_size": 10, "chunk_size": 200, "threads": 0}
    kind = Numbers([500, 500])
    batches = loader.BatchLoader(loader.Dataset(kind), **options)
    batches.load_state_dict(state_after(93, numbers(500, 500), **options))
    assert sorted(flat(batches)) == sorted(np.concatenate(kind.reads))
    assert sum(map(len, kind.reads)) == 70


@pytest.mark.filterwarnings("ignore:set_epoch")
def test_set_epoch_keeps_the_position_in_the_resumed_epoch_only():
    reference = loader.BatchLoader(numbers(40), batch_size=4)
    epochs = [ids_of(reference) for _ in range(2)]
    for epoch, expected in ((0, epochs[0][3:]), (1, epochs[1])):
        batches = loader.BatchLoader(numbers(40), batch_size=4)
        list(batches)
        batches.load_state_dict(state_after(3, numbers(40), batch_size=4))
        batches.set_epoch(epoch)
        assert ids_of(batches) == expected


def test_a_state_saved_after_an_interrupt_loses_no_example():
    batches, seen = loader.BatchLoader(numbers(40), batch_size=4), []
    with pytest.raises(KeyboardInterrupt):
        for batch in batches:
            seen.append(batch)
            if len(seen) == 3:
                raise KeyboardInterrupt
    resumed = loader.BatchLoader(numbers(40), batch_size=4)
    resumed.load_state_dict(batches.state_dict())
    assert sorted(flat([*seen, *resumed])) == list(range(40))


def test_the_state_is_the_same_on_every_rank():
    states = [state_after(2, numbers(41), batch_size=4, rank=rank, world_size=3) for rank in range(3)]
    assert states[0] == states[1] == states[2]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"train": loader.Table(np.arange(40.0) + 1).head(30)}, "the data"),
        ({"train": loader.Table(np.arange(40.0)).split(0.75)[0]}, "the selection"),
        ({"seed": 1}, r"seed \(saved 0, now 1\)"),
        ({"chunk_size": 20}, "chunk_size"),
        ({"shuffle": False}, "shuffle"),
        ({"drop_last": True}, "drop_last"),
    ],
)
def test_another_loaders_state_is_refused_naming_what_differs(change, named):
    options = {"train": loader.Table(np.arange(40.0)).head(30), "batch_size": 4}
    with pytest.raises(ValueError, match=f"What differs: {named}[^;]*$"):
        loader.BatchLoader(**options | change).load_state_dict(loader.BatchLoader(**options).state_dict())


def test_a_state_for_other_files_or_other_labels_is_refused(tmp_path):
    for name, first in (("a.npy", 0), ("b.npy", 1)):
        np.save(tmp_path / name, np.arange(9.0) + first)
    a, b = tmp_path / "a.npy", tmp_path / "b.npy"
    for saved, now in (([a, b], [b, a]), (a, b), ({a: 0, b: 1}, {a: 1, b: 0})):
        with pytest.raises(ValueError, match="the data"):
            loader.BatchLoader(loader.Table(now)).load_state_dict(
                loader.BatchLoader(loader.Table(saved)).state_dict()
            )


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 4}, "Upgrade"), ({"batch": 10}, "damaged"), ({"epoch": "1"}, "damaged")],
)
def test_a_newer_or_damaged_state_is_refused(change, message):
    batches = loader.BatchLoader(numbers(40), batch_size=4)
    with pytest.raises(ValueError, match=message):
        batches.load_state_dict(batches.state_dict() | change)


class Rows(loader.Kind):
    """A user's kind, with neither a fingerprint nor layouts, and with noise of its own."""

    def __init__(self, values):
        self.values, self.segment_sizes = values, [len(values)]

    def read(self, segment, rows):
        return {"x": self.values[rows], "noise": np.random.default_rng().random(len(rows))}

    def build(self, chunk, request):
        return loader.Batch(x=chunk["x"][request.rows])


VALUES, LABELS = np.arange(400.0), np.arange(400) // 100


@pytest.mark.parametrize(
    ("saved", "now", "named"),
    [
        (loader.Dataset(Rows(np.arange(400))), loader.Dataset(Rows(np.arange(400) + 1)), "the data"),
        (numbers(400), numbers(400, label=lambda ids: ids % 2), "the data"),
        (loader.Table(VALUES, label=LABELS), loader.Table(VALUES, label=LABELS[::-1]), "the labels"),
        (numbers(400).resampled(), numbers(400), "the resampling"),
        (numbers(400).resampled(300), numbers(400).resampled(), "the resampling"),
        (numbers(400).resampled(), numbers(400).balanced(by="weight").resampled(), "the resampling"),
    ],
)
def test_a_state_identifies_all_that_chooses_the_examples(saved, now, named):
    state = loader.BatchLoader(saved, chunk_size=200).state_dict()
    loader.BatchLoader(saved, chunk_size=200).load_state_dict(state)
    with pytest.raises(ValueError, match=f"What differs: {named}"):
        loader.BatchLoader(now, chunk_size=200).load_state_dict(state)


@pytest.mark.parametrize(
    "change",
    [{"earlier": [{}]}, {"earlier": 3}, {"world_size": 0}, {"cursors": "1"}, {"batch_size": 100, "batch": 1}],
)
def test_a_state_with_damaged_runs_is_refused(change):
    batches = loader.BatchLoader(numbers(40), batch_size=4)
    with pytest.raises(ValueError, match="damaged"):
        batches.load_state_dict(batches.state_dict() | change)


def test_a_kind_that_only_inherits_the_fixed_layout_is_warned_about():
    with pytest.warns(UserWarning, match="Rows does not say that it has fixed shapes"):
        (batch,) = loader.BatchLoader(loader.Dataset(Rows(np.arange(3))), layout="fixed")
    assert len(batch.x) == 128


def wide_table(**options):
    """Keeping its "picture" lowers the sizes of its reads and chunks."""
    columns = {"x": np.arange(3000.0), "y": np.arange(3000) // 1500, "picture": np.zeros((3000, 100), "f4")}
    return loader.Table(columns, columns="x", label="y", **options)


@pytest.mark.parametrize("batch_size", [50, 70])
@pytest.mark.parametrize("chunk_size", [None, 1000])
@pytest.mark.parametrize(("before", "after"), [((), "picture"), ("picture", ()), ((), "y")])
def test_a_state_goes_on_with_other_kept_columns(before, after, chunk_size, batch_size):
    options = {"batch_size": 50, "chunk_size": chunk_size, "rank": 1, "world_size": 2, "threads": 0}
    state = json.loads(json.dumps(state_after(3, wide_table(keep=before), **options)))
    options["batch_size"] = batch_size
    same, changed = (loader.BatchLoader(wide_table(keep=keep), **options) for keep in (before, after))
    same.load_state_dict(state)
    changed.load_state_dict(state)
    if batch_size == 50:
        assert changed.state_dict() == state
        assert [ids_of(changed), ids_of(changed)] == [ids_of(same), ids_of(same)]
    else:
        seen = flat(itertools.islice(changed, 2))
        same.load_state_dict(changed.state_dict())
        assert flat(same) == flat(resumed_from(state, wide_table(keep=after), **options))[len(seen) :]


def resumed_from(state, dataset, **options):
    batches = loader.BatchLoader(dataset, **options)
    batches.load_state_dict(state)
    return batches


def test_a_state_that_does_not_name_its_block_size_goes_on_with_the_same_kept_columns():
    options = {"batch_size": 50, "chunk_size": 1000}
    state = state_after(3, wide_table(keep="picture"), **options)
    expected = ids_of(resumed_from(state, wide_table(keep="picture"), **options))
    del state["block_size"]
    assert ids_of(resumed_from(state, wide_table(keep="picture"), **options)) == expected


@pytest.mark.parametrize("name", ["f.h5", "f.root"])
def test_a_state_belongs_to_one_tree_or_key_of_a_file(tmp_path, name):
    path, values = tmp_path / name, {"a": np.arange(9.0), "b": -np.arange(9.0)}
    if name == "f.h5":
        with h5py.File(path, "w") as file:
            file["a/x"], file["b/x"] = values.values()
    else:
        with uproot.recreate(path) as file:
            file["a"], file["b"] = ({"x": column} for column in values.values())
    state = state_after(1, loader.Table(f"{path}:a"), batch_size=4)
    assert len(flat(resumed_from(state, loader.Table(f"{path}:a?"), batch_size=4))) == 5
    with pytest.raises(ValueError, match="the tree or key"):
        resumed_from(state, loader.Table(f"{path}:b"), batch_size=4)
    del state["members"]  # As release 0.2.0 wrote it.
    assert len(flat(resumed_from(state, loader.Table(f"{path}:a"), batch_size=4))) == 5


@pytest.mark.filterwarnings("error")
def test_set_epoch_warns_only_when_it_discards_the_middle_of_an_epoch():
    for batch_size in (4, 5):
        batches = resumed_from(state_after(3, numbers(40), batch_size=4), numbers(40), batch_size=batch_size)
        batches.set_epoch(0)
        with pytest.warns(UserWarning, match=r"set_epoch\(1\) discards .* epoch 0"):
            batches.set_epoch(1)
    next(iter(batches))
    batches.set_epoch(5)
    resumed_from(state_after(10, numbers(40), batch_size=4), numbers(40), batch_size=4).set_epoch(0)
