"""Errors, interrupts, forks and the end of a loader's life."""

import gc
import signal
import textwrap
import threading

import numpy as np
import pytest

import loader
from tests.fakes import PATIENCE, Numbers, flat, numbers, our_threads, python, run_script, wait_until


class Unreadable(Exception):
    pass


def fails_on_third_block(before_failing):
    def before_read(ids):
        if ids[0] == 20:
            before_failing()
            raise Unreadable("third block")

    return numbers(50, before_read=before_read)


def take_until_error(loop, seen):
    with pytest.raises(Unreadable, match="third block") as caught:
        for batch in loop:
            seen += batch.ids.tolist()
    assert "ids from 20 to 29" in caught.value.__notes__[0]
    return seen


def test_a_reader_that_fails_on_its_third_block_with_the_queue_full():
    failed = threading.Event()
    options = {"batch_size": 2, "chunk_size": 10, "prefetch": 4, "shuffle": False}
    with loader.BatchLoader(fails_on_third_block(failed.set), **options) as batches:
        loop = iter(batches)
        seen = flat([next(loop), next(loop)])
        assert failed.wait(PATIENCE)
        wait_until(lambda: batches.stats()["queue_peak"] == 4)
        assert take_until_error(loop, seen) == list(range(20))


def test_a_reader_that_fails_on_its_third_block_with_the_queue_empty():
    drained = threading.Event()
    dataset = fails_on_third_block(lambda: drained.wait(PATIENCE))
    with loader.BatchLoader(dataset, batch_size=5, chunk_size=10, shuffle=False) as batches:
        loop = iter(batches)
        seen = flat([next(loop) for _ in range(4)])
        drained.set()
        assert take_until_error(loop, seen) == list(range(20))


@pytest.mark.parametrize("threads", [0, 2])
def test_a_failure_in_building_comes_after_the_batches_before_it(threads):
    class Brittle(Numbers):
        def build(self, chunk, request):
            if request.number == 6:
                raise Unreadable
            return super().build(chunk, request)

    loop = iter(
        loader.BatchLoader(loader.Dataset(Brittle([50])), batch_size=2, shuffle=False, threads=threads)
    )
    assert flat([next(loop) for _ in range(6)]) == list(range(12))
    with pytest.raises(Unreadable):
        next(loop)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("chunk_size", [10, 100])
def test_the_loop_after_a_passing_fault_is_whole(chunk_size, threads):
    faults = [OSError("the disk hiccuped")]

    def before_read(ids):
        if 25 in ids and faults:
            raise faults.pop()

    batches = loader.BatchLoader(
        numbers(50, before_read=before_read), batch_size=5, chunk_size=chunk_size, threads=threads
    )
    with pytest.raises(OSError, match="hiccuped"):
        list(batches)
    assert sorted(flat(batches)) == list(range(50))


def test_a_kind_that_reads_too_few_rows_is_caught():
    class Lossy(Numbers):
        def read(self, segment, rows):
            return super().read(segment, rows[:-1])

    with pytest.raises(ValueError, match="read 9 rows of 'features', not 10"):
        list(loader.BatchLoader(loader.Dataset(Lossy([10]))))


def test_fifty_loaders_made_and_dropped():
    before = our_threads()
    gc.disable()  # No cycle may keep a loader alive.
    try:
        for _ in range(50):
            batches = loader.BatchLoader(numbers(200), 0.2, batch_size=4, chunk_size=40)
            loop = iter(batches)
            next(loop)
            del batches, loop
            assert our_threads() <= before
    finally:
        gc.enable()


def test_a_loader_dropped_after_an_error_stops_too():
    before = our_threads()
    batches = loader.BatchLoader(fails_on_third_block(lambda: None), shuffle=False)
    with pytest.raises(Unreadable):
        list(batches)
    del batches
    wait_until(lambda: gc.collect() >= 0 and our_threads() <= before)


def test_validation_outlives_its_loader():
    validation = loader.BatchLoader(numbers(10), numbers(30), batch_size=4).validation
    gc.collect()
    assert flat(validation) == list(range(30))


def test_a_closed_loader_has_no_threads_and_raises():
    before = our_threads()
    batches = loader.BatchLoader(numbers(100), 0.2, batch_size=4)
    loop = iter(batches)
    next(loop)
    batches.close()
    batches.close()
    assert our_threads() <= before
    for closed in (loop, batches, batches.validation):
        with pytest.raises(RuntimeError, match="closed"):
            list(closed)


def test_closing_from_another_thread_ends_a_wait():
    reading, release = threading.Event(), threading.Event()
    batches = loader.BatchLoader(numbers(5, before_read=lambda _: (reading.set(), release.wait(PATIENCE))))
    closer = threading.Thread(target=lambda: (reading.wait(PATIENCE), batches.close()))
    closer.start()
    with pytest.raises(RuntimeError, match="closed"):
        list(batches)
    release.set()
    closer.join(PATIENCE)


def test_a_script_that_ends_mid_epoch():
    source = """
        import loader
        from tests.fakes import numbers
        loop = iter(loader.BatchLoader(numbers(10**7), 0.01, chunk_size=10**4))
        print(len(next(loop).ids))
    """
    with python("-c", textwrap.dedent(source)) as process:
        assert process.communicate(timeout=PATIENCE) == ("128\n", "")
        assert process.returncode == 0


def test_ctrl_c_while_waiting():
    source = """
        import signal, threading, loader
        from tests.fakes import numbers
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def hang(ids):
            print("reading", flush=True)
            threading.Event().wait()
        try:
            list(loader.BatchLoader(numbers(5, before_read=hang)))
        except KeyboardInterrupt:
            print("interrupted")
    """
    with python("-c", textwrap.dedent(source)) as process:
        try:
            assert process.stdout.readline() == "reading\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=PATIENCE) == ("interrupted\n", "")
        finally:
            process.kill()


def test_fork_mid_epoch():
    source = """
        import os, sys, loader
        from tests.fakes import flat, numbers
        batches = loader.BatchLoader(numbers(400), numbers(9), batch_size=4, chunk_size=40)
        loop = iter(batches)
        first = next(loop)
        if os.fork() == 0:
            for copy in (loop, batches, batches.validation):
                try:
                    list(copy)
                except RuntimeError as error:
                    print("fork" in str(error))
            batches.close()
            print(len(flat(loader.BatchLoader(numbers(30)))))
            sys.exit()
        assert os.wait()[1] == 0
        print(sorted(flat([first, *loop])) == list(range(400)))
    """
    assert run_script(source).split() == ["True", "True", "True", "30", "True"]


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("build", loader.Batch(mask=None), "no field named"),
        ("build", {}, "must return a loader.Batch"),
        ("read", {"tokens": [1]}, "'tokens' is a list"),
    ],
)
def test_a_kind_that_returns_the_wrong_thing_is_told_so(method, result, message):
    kind = Numbers([1])
    setattr(kind, method, lambda *_: result)
    with pytest.raises(TypeError, match=message):
        list(loader.BatchLoader(loader.Dataset(kind)))


def test_a_label_past_int64_is_refused_and_not_wrapped():
    dataset = numbers(4, label=lambda ids: ids.astype(np.uint64) + np.uint64(2**63 - 2))
    assert dataset.head(2).batch().labels.tolist() == [2**63 - 2, 2**63 - 1]
    with pytest.raises(loader.DataError, match="too large for int64"):
        dataset.batch()


def test_features_whose_type_changes_between_blocks_are_refused_and_not_cast():
    class Fickle(Numbers):
        def read(self, segment, rows):
            return {"features": rows[:, None] + (0.5 if segment else 0)}

    with pytest.raises(ValueError, match="must have one type"):
        list(loader.BatchLoader(loader.Dataset(Fickle([5, 5]))))


def test_at_exit_the_threads_stop_before_libraries_that_were_imported_earlier_shut_down():
    source = """
        import atexit
        import loader
        from tests.fakes import numbers, our_threads

        loader.BatchLoader(numbers(9))
        atexit.register(lambda: print(len(our_threads())))
        batches = loader.BatchLoader(numbers(999), batch_size=2, threads=2)
        next(iter(batches))
    """
    assert run_script(source).split() == ["0"]


def test_an_error_about_a_layout_says_whether_it_was_the_default():
    class Packed(Numbers):
        layouts = ("packed",)

    dataset = loader.Dataset(Packed([5]))
    for refused in (loader.BatchLoader, loader.Dataset.batch):
        with pytest.raises(ValueError, match='not "padded", which is the default'):
            refused(dataset)
        with pytest.raises(ValueError, match=r'not "fixed"$'):
            refused(dataset, layout="fixed")
    with pytest.raises(ValueError, match='use layout="fixed", not "padded", which is the default'):
        loader.graphed(print)(numbers(5).batch())
