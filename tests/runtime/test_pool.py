"""The worker in reserve, which rests so that the trainer keeps a core."""

import threading

import pytest

import loader
from loader.runtime import pool as pools
from tests.fakes import PATIENCE, flat, numbers


@pytest.fixture
def pool():
    """Two workers. Each is held in a task until its thread's entry of `pool.release` is set."""
    pool, both = pools.Workers(2, reserve=True), threading.Barrier(3)

    def hold():
        both.wait(PATIENCE)
        assert pool.release[pool.threads.index(threading.current_thread())].wait(PATIENCE)

    pool.release = [threading.Event(), threading.Event()]
    pool.submit(hold), pool.submit(hold)
    both.wait(PATIENCE)
    yield pool
    pool.release[0].set(), pool.release[1].set()
    pool.close()
    for thread in pool.threads:
        thread.join(PATIENCE)
        assert not thread.is_alive()


def test_the_reserve_rests_while_reading_is_on_time_and_ends_with_the_pool(pool):
    helped = threading.Event()

    def work():
        if threading.current_thread() is pool.threads[1]:
            helped.set()
        return helped.wait(0.01)

    tasks = [pool.submit(work) for _ in range(10)]
    pool.pace(0.05)
    pool.release[1].set(), pool.release[0].set()
    assert not any(task.result(PATIENCE) for task in tasks)


@pytest.mark.parametrize("used", [0.3, 1])
def test_the_reserve_helps_once_reading_is_late(pool, used):
    tasks = [pool.submit(threading.current_thread) for _ in range(10)]
    pool.pace(0)
    pool.release[1].set()
    pool.pace(used)
    assert {task.result(PATIENCE) for task in tasks} == {pool.threads[1]}


def test_every_worker_reads_when_the_trainer_waits_for_a_chunk(monkeypatch):
    monkeypatch.setattr(pools, "_cores", lambda: 2)
    pair = threading.Barrier(2)

    def before_read(ids):
        if 200 <= ids[0] < 400:
            pair.wait(PATIENCE)

    with loader.BatchLoader(
        numbers(400, before_read=before_read), batch_size=50, chunk_size=200, shuffle=False
    ) as batches:
        assert flat(batches) == list(range(400))
        pair.abort()  # The next epoch is being read ahead.
