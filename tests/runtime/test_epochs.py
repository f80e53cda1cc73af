"""What a loop over the loader delivers."""

import threading

import numpy as np
import pytest
import torch

import loader
from tests.fakes import PATIENCE, Numbers, Streamed, flat, ids_of, numbers, our_threads, wait_until

B = 8


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("size", [0, 1, B - 1, B, B + 1])
def test_sizes_around_one_batch(size, threads):
    with loader.BatchLoader(numbers(size), numbers(size), batch_size=B, threads=threads) as batches:
        assert len(batches) == len(batches.validation) == -(-size // B)
        for _ in range(2):
            epoch = list(batches)
            assert len(epoch) == len(batches)
            assert sorted(flat(epoch)) == flat(batches.validation) == list(range(size))


def test_fields_are_aligned_row_for_row():
    for batch in loader.BatchLoader(numbers(37, 21), batch_size=B, chunk_size=20):
        assert batch.features[:, 0].tolist() == batch.ids.tolist()
        assert batch.labels.tolist() == (batch.ids % 3).tolist()
        assert batch.mask.all()
        assert (batch.weights == 1).all()
        assert [t.dtype for t in (batch.ids, batch.labels, batch.weights)] == [
            torch.int64,
            torch.int64,
            torch.float32,
        ]


def test_a_queue_of_one():
    with loader.BatchLoader(numbers(100, 57), batch_size=B, prefetch=1, chunk_size=30) as batches:
        for _ in range(3):
            assert sorted(flat(batches)) == list(range(157))
        assert batches.stats()["queue_peak"] == 1


def test_a_chunk_smaller_than_a_batch():
    epoch = ids_of(loader.BatchLoader(numbers(30, 13), batch_size=B, chunk_size=3))
    assert [len(ids) for ids in epoch] == [B] * 5 + [3]
    assert sorted(np.concatenate(epoch)) == list(range(43))


def test_order_depends_on_seed_and_epoch_but_not_on_threads_prefetch_or_layout():
    def epochs(**options):
        with loader.BatchLoader(
            numbers(70, 0, 45, sequential=True), batch_size=B, chunk_size=32, **options
        ) as batches:
            return [ids_of(batches) for _ in range(3)]

    expected = epochs(threads=0)
    assert expected[0] != expected[1] != expected[2]
    assert epochs(seed=1)[0] not in expected
    for options in ({"threads": 1, "prefetch": 1}, {"threads": 5, "prefetch": 30}, {"layout": "fixed"}):
        assert epochs(**options) == expected


def test_without_shuffling_ids_ascend():
    assert flat(loader.BatchLoader(numbers(25, 31), batch_size=B, chunk_size=20, shuffle=False)) == list(
        range(56)
    )


def test_drop_last_touches_training_only():
    batches = loader.BatchLoader(numbers(21), numbers(21), batch_size=B, drop_last=True)
    assert [len(ids) for ids in ids_of(batches)] == [B, B]
    assert len(batches) == 2
    assert flat(batches.validation) == list(range(21))


def test_fillers_complete_the_last_fixed_batch():
    *_, last = loader.BatchLoader(numbers(B + 3), batch_size=B, layout="fixed", shuffle=False)
    assert last.ids.tolist() == [8, 9, 10] + [-1] * 5
    assert last.labels.tolist() == [2, 0, 1] + [0] * 5
    assert last.weights.tolist() == last.mask.tolist() == [1] * 3 + [0] * 5
    assert last.features.shape == (B, 2)


def test_a_loop_claims_its_epoch_at_its_first_next():
    reference = loader.BatchLoader(numbers(40), batch_size=B)
    batches = loader.BatchLoader(numbers(40), batch_size=B)
    epochs = [ids_of(reference) for _ in range(6)]
    iter(batches)
    assert ids_of(batches) == epochs[0]
    pending = iter(batches)
    batches.sampler.set_epoch(4)
    assert ids_of(pending) == epochs[4]
    assert ids_of(batches) == epochs[5]
    batches.set_epoch(1)
    assert ids_of(batches) == epochs[1]


@pytest.mark.parametrize("chunk_size", [24, 1000])
def test_a_hundred_breaks_leave_no_threads_and_no_stale_batch(chunk_size):
    options = {"batch_size": B, "chunk_size": chunk_size}
    reference = loader.BatchLoader(numbers(60, 60, sequential=True), threads=0, **options)
    before = our_threads()
    with loader.BatchLoader(numbers(60, 60, sequential=True), threads=2, **options) as batches:
        for turn in range(100):
            expected = ids_of(reference)
            for step, batch in enumerate(batches):
                assert batch.ids.tolist() == expected[step]
                if step == turn % 15:
                    break
            assert len(our_threads() - before) == 3


def test_an_older_loop_raises_once_a_newer_one_has_started():
    batches = loader.BatchLoader(numbers(40), batch_size=B)
    older = iter(batches)
    next(older)
    newer = iter(batches)
    first = next(newer)
    with pytest.raises(RuntimeError, match="newer loop"):
        next(older)
    assert sorted(flat([first, *newer])) == list(range(40))


def test_a_consumer_that_stalls_bounds_the_work_done_ahead():
    kind = Numbers([5000])
    with loader.BatchLoader(loader.Dataset(kind), batch_size=B, chunk_size=80, prefetch=4) as batches:
        loop = iter(batches)
        first = next(loop)
        wait_until(lambda: batches.stats()["batches_built"] >= 5)
        ran_away = threading.Event()
        kind.before_read = lambda _: sum(map(len, kind.reads)) > 160 and ran_away.set()
        assert not ran_away.wait(0.3)
        assert batches.stats()["batches_built"] <= 1 + 4 + 2
        assert batches.stats()["queue_peak"] == 4
        assert sorted(flat([first, *loop])) == list(range(5000))


def test_kept_batches_are_never_overwritten():
    batches = loader.BatchLoader(numbers(200), batch_size=B, prefetch=2)
    kept = [(batch, batch.ids.clone()) for _ in range(3) for batch in batches]
    for batch, ids in kept:
        assert batch.features[:, 0].tolist() == batch.ids.tolist() == ids.tolist()


def test_changing_a_training_batch_changes_no_later_one():
    batches = loader.BatchLoader(numbers(20), batch_size=B, shuffle=False)
    for batch in batches:
        for tensor in (batch.ids, batch.labels, batch.weights, batch.mask, batch.features):
            tensor.zero_()
    assert [(b.ids.tolist(), b.weights.sum().item()) for b in batches][-1] == ([16, 17, 18, 19], 4)


def test_one_chunk_is_read_once_and_only_the_rows_of_the_view():
    kind = Numbers([50, 50])
    view = loader.Dataset(kind).split(0.3)[0]
    with loader.BatchLoader(view, batch_size=B) as batches:
        next(iter(batches))
        for _ in range(4):
            assert sorted(flat(batches)) == view.ids.tolist()
    assert sorted(np.concatenate(kind.reads)) == view.ids.tolist()


def test_the_next_epoch_is_prefetched_after_a_loop_ends():
    with loader.BatchLoader(numbers(160), batch_size=B, chunk_size=40, prefetch=6) as batches:
        list(batches)
        wait_until(
            lambda: batches.stats()["batches_built"] >= 20 + 4
        )  # More than one burst, so one is in the queue.
        waited = batches.stats()["wait_seconds"]
        next(iter(batches))
        assert batches.stats()["wait_seconds"] == waited


def test_zero_threads_runs_everything_in_the_caller():
    seen = set()
    dataset = numbers(50, before_read=lambda _: seen.add(threading.current_thread()))
    batches = loader.BatchLoader(dataset, 0.2, batch_size=B, chunk_size=16, threads=0)
    assert len(flat(batches)) + len(flat(batches.validation)) == 50
    assert seen == {threading.current_thread()}


def test_blocks_are_read_by_several_threads_at_once():
    together = threading.Barrier(3, timeout=PATIENCE)
    dataset = numbers(30, before_read=lambda _: together.wait())
    assert len(flat(loader.BatchLoader(dataset, threads=3))) == 30


def test_other_devices_get_every_tensor():
    batch = next(iter(loader.BatchLoader(numbers(5), device="meta")))
    assert {t.device.type for t in (batch.ids, batch.labels, batch.weights, batch.mask, batch.features)} == {
        "meta"
    }


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": 2.5}, TypeError, "batch_size"),
        ({"prefetch": 0}, ValueError, "prefetch"),
        ({"chunk_size": -1}, ValueError, "chunk_size"),
        ({"threads": -1}, ValueError, "threads"),
        ({"layout": "packed"}, ValueError, "padded"),
        ({"validation": 1.5}, ValueError, "fraction"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank"),
        ({"world_size": 2}, ValueError, "rank"),
        ({"scaler": "robust"}, TypeError, "Scaler"),
        ({"device": "cuda"}, RuntimeError, "no GPU"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, error, words):
    with pytest.raises(error, match=words):
        loader.BatchLoader(numbers(10), **options)


def test_a_filler_has_zeros_for_a_label_of_several_numbers():
    dataset = numbers(2, label=lambda ids: np.stack([ids + 1, ids + 5], axis=1))
    (batch,) = loader.BatchLoader(dataset, batch_size=3, layout="fixed", shuffle=False)
    assert batch.labels.tolist() == [[1, 5], [2, 6], [0, 0]]


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("move", ["set_epoch", "load_state_dict"])
def test_moving_the_position_ends_an_open_loop(move, threads):
    with loader.BatchLoader(numbers(40), batch_size=B, threads=threads) as batches:
        start, loop = batches.state_dict(), iter(batches)
        next(loop)
        getattr(batches, move)(0 if move == "set_epoch" else start)
        with pytest.raises(RuntimeError, match=move):
            next(loop)
        assert sorted(flat(batches)) == list(range(40))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_file_whose_end_was_dropped_is_read_from_its_start_in_the_next_epoch(shuffle):
    """One rank has a fourth full batch, and so a chunk that it never reads."""
    options = {"batch_size": B, "chunk_size": B, "drop_last": True, "shuffle": shuffle, "world_size": 2}
    for rank in (0, 1):
        with loader.BatchLoader(loader.Dataset(Streamed([8 * B - 1])), rank=rank, **options) as batches:
            assert [len(set(flat(batches))) for _ in range(3)] == [3 * B] * 3


def test_a_large_chunk_may_follow_smaller_ones():
    class Growing(Numbers):
        """Example i has i + 1 times 256 KiB of the byte i."""

        def read(self, segment, rows):
            lengths = (rows + 1) * 2**18
            return {"x": loader.Ragged(rows.astype(np.uint8).repeat(lengths), np.r_[0, lengths.cumsum()])}

        def build(self, chunk, request):
            values, offsets = chunk["x"]
            return loader.Batch(last=values[offsets[request.rows + 1] - 1])

    dataset = loader.Dataset(Growing([16], block_size=1))
    batches = loader.BatchLoader(dataset, batch_size=2, chunk_size=2, shuffle=False, threads=0)
    assert torch.cat([batch.last for batch in batches]).tolist() == list(range(16))
