"""Ranks that would share out different epochs are refused, and no others."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch.distributed as dist

import loader
from tests.fakes import flat, numbers, run_script

EXCHANGE = "exchange"


class Group:
    """One rank's end of a process group."""

    def __init__(self, store):
        self.store, self.collectives = store, 0

    def get_group_store(self):
        return self.store

    def _get_sequence_number_for_group(self):
        return self.collectives


@pytest.fixture
def run(monkeypatch):
    """Runs a generator for each rank, in turns that a seed chooses, and returns the ranks' errors.

    A rank that yields `EXCHANGE` waits until the others have done so as often, or with `ahead`, as on a
    GPU, until it is no more than so many exchanges ahead of them. Ranks that wait for ever fail the test.
    """

    def run(program, seed, size=3, ahead=0):
        store, rng = dist.HashStore(), random.Random(seed)
        groups = [Group(store) for _ in range(size)]
        running = {rank: program(rank) for rank in range(size)}
        speeds = [rng.choice([1, 100]) for _ in range(size)]
        monkeypatch.setattr(dist, "is_initialized", lambda: True)
        monkeypatch.setattr(dist, "get_world_size", lambda: size)
        while running:
            slowest = min(group.collectives for group in groups)
            free = [rank for rank in running if groups[rank].collectives <= slowest + ahead]
            assert free, "the ranks hang"
            (rank,) = rng.choices(free, [speeds[rank] for rank in free])
            monkeypatch.setattr(dist, "get_rank", lambda rank=rank: rank)
            monkeypatch.setattr(dist, "group", SimpleNamespace(WORLD=groups[rank]))
            try:
                groups[rank].collectives += next(running[rank]) == EXCHANGE
            except StopIteration:
                del running[rank]
            except ValueError as error:
                return str(error)
        return None

    return run


def make(data=None, validation=None, **options):
    options = {"batch_size": 4, "chunk_size": 16, "threads": 0} | options
    return loader.BatchLoader(numbers(120) if data is None else data, validation, **options)


def epoch(batches, exchange=True):
    for _ in batches:
        yield EXCHANGE if exchange else None


def table(values):
    return loader.Table(np.array(values, np.float32))


def looked_at(rank, **options):
    batches = make(**options)
    if rank == 0:
        next(iter(batches))
    return batches


def resumed(rank):
    batches = make()
    if rank == 0:
        batches.load_state_dict(batches.state_dict() | {"batch": 9})
    return batches


DIFFERENT = {
    "files": lambda rank: make(table(np.arange(120) + (rank == 1))),
    "number of examples": lambda rank: make(numbers(120 + 30 * (rank == 2))),
    "cuts or splits": lambda rank: make(numbers(240).split(0.5, seed=rank)[0]),
    "resampling": lambda rank: make(numbers(120).resampled(90 + 30 * rank)),
    "places of the classes": lambda rank: make(numbers(120, label=lambda ids: ids > 50 + 10 * rank)),
    "seed": lambda rank: make(seed=rank),
    "batch_size": lambda rank: make(batch_size=40 - 30 * (rank == 0)),
    "drop_last": lambda rank: make(batch_size=7, drop_last=rank == 0),
    "chunk_size": lambda rank: make(chunk_size=16 + 4 * rank),
    "epoch": looked_at,
    "batch": resumed,
}


@pytest.mark.filterwarnings("ignore:The batches are not well mixed")
@pytest.mark.parametrize("exchange", [True, False])
@pytest.mark.parametrize("what", DIFFERENT)
def test_ranks_that_differ_are_told_in_what_before_any_of_them_hangs(run, what, exchange):
    def program(rank):
        yield from epoch(DIFFERENT[what](rank), exchange)

    for seed in range(6):
        assert what in run(program, seed).partition("differ in ")[2]


def test_a_look_between_two_epochs_is_noticed_too(run):
    def program(rank):
        batches = make()
        yield from epoch(batches)
        if rank == 0:
            next(iter(batches))
        yield from epoch(batches)

    for seed in range(6):
        assert "set_epoch" in run(program, seed)


def test_validation_data_that_differs_is_noticed(run):
    def program(rank):
        yield from epoch(make(validation=table(np.arange(30) + rank)).validation, exchange=False)

    assert "files" in run(program, 0)


def test_a_long_loop_without_exchanges_is_refused_long_before_its_end(run):
    def program(rank):
        yield from epoch(itertools.islice(make(numbers(3000), seed=rank), 40), exchange=False)

    assert "seed" in run(program, 0)


def looks_at_another_loader(rank, exchange):
    if rank == 0:
        next(iter(make(batch_size=2)))
    yield from epoch(make(), exchange)


def looks_and_sets_the_epoch(rank, exchange):
    batches = looked_at(rank)
    for number in range(3):
        batches.set_epoch(number)
        yield from epoch(batches, exchange)


def looks_where_shares_stay_the_same(rank, exchange):
    yield from epoch(looked_at(rank, chunk_size=40), exchange)
    yield from epoch(looked_at(rank, shuffle=False, seed=rank, chunk_size=8 + 4 * rank), exchange)


def loops_alone_before_a_barrier(rank, exchange):
    if rank == 0:
        yield from epoch(make(seed=5), exchange=False)
    yield EXCHANGE
    yield from epoch(make(), exchange)


def loops_alone_as_a_world_of_one(rank, exchange):
    if rank == 1:
        yield from epoch(make(seed=5, world_size=1), exchange=False)
    yield from epoch(make(), exchange)


def validates_alone_between_epochs(rank, exchange):
    batches = make(validation=numbers(30))
    for _ in range(3):
        yield from epoch(batches)
        if rank == 0:
            yield from epoch(batches.validation, exchange=False)


def keeps_a_loop_of_its_own_open(rank, exchange):
    batches, shown = make(), iter(make(seed=9))
    for _ in range(3):
        for step, turn in enumerate(epoch(batches, exchange)):
            yield turn
            if rank == 0 and step == 2:
                next(shown)


def breaks_off_and_zips(rank, exchange):
    one, other = make(), make(numbers(200))
    for _ in range(3):
        yield from epoch(itertools.islice(one, 3), exchange)
        yield from epoch(zip(one, other, strict=False), exchange)


def works_ahead_of_the_others(rank, exchange):
    batches = make()
    for _ in range(4):
        yield from epoch(batches, exchange)


@pytest.mark.parametrize(("exchange", "ahead"), [(True, 0), (True, 4), (False, 0)])
@pytest.mark.parametrize(
    "program",
    [
        looks_at_another_loader,
        looks_and_sets_the_epoch,
        looks_where_shares_stay_the_same,
        loops_alone_before_a_barrier,
        loops_alone_as_a_world_of_one,
        validates_alone_between_epochs,
        keeps_a_loop_of_its_own_open,
        breaks_off_and_zips,
        works_ahead_of_the_others,
    ],
)
def test_a_sound_program_gets_no_alarm(run, program, exchange, ahead):
    for seed in range(6):
        assert run(lambda rank: program(rank, exchange), seed, ahead=ahead) is None


def test_one_rank_is_refused_and_later_loops_that_agree_go_on(run):
    def program(rank):
        try:
            yield from epoch(make(seed=rank), exchange=False)
        except ValueError:
            refused.append(rank)
        yield from epoch(make(seed=3), exchange=False)

    for seed in range(6):
        refused = []
        assert run(program, seed, size=2) is None and len(refused) == 1


def test_what_is_let_through_loses_no_example(run):
    seen = {}

    def program(rank):
        seen[rank] = flat(looked_at(rank, chunk_size=40))
        yield

    assert run(program, 0) is None
    assert sorted(itertools.chain(*seen.values())) == list(range(120))


def test_a_group_without_a_store_is_not_checked(run, monkeypatch):
    monkeypatch.setattr(Group, "get_group_store", lambda _: dist.Store())

    def program(rank):
        yield from epoch(make(seed=rank))

    assert run(program, 0) is None


REAL = """
import sys, torch, torch.distributed as dist, loader
from tests.fakes import numbers
rank = int(sys.argv[1])
dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
batches = loader.BatchLoader(numbers(120), batch_size=4, chunk_size=16)
if rank == 0:
    list(loader.BatchLoader(numbers(120), batch_size=7))
for look in (False, True):
    if look and rank == 0:
        next(iter(batches))
    loop, refused = iter(batches), torch.zeros(1)
    while not refused:
        try:
            if next(loop, None) is None:
                break
        except ValueError:
            refused += 1
        dist.all_reduce(refused)
    print(bool(refused))
"""


def test_in_a_real_group_a_loop_of_one_rank_passes_and_a_look_at_the_shared_loader_does_not(tmp_path):
    options = {"env": {"GLOO_SOCKET_IFNAME": "lo"}}
    with ThreadPoolExecutor() as pool:
        printed = list(pool.map(lambda rank: run_script(REAL, rank, tmp_path / "store", **options), range(2)))
    assert [text.split()[-2:] for text in printed] == [["False", "True"]] * 2
