"""Ranks that would share out different epochs are refused, and no others. See test_distributed.py too."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch.distributed as dist

import loader
from tests.fakes import flat, numbers

EXCHANGE = "exchange"
# How often each of three ranks gets a turn. Rank 0 is the odd one in most of the programs.
SPEEDS = [(1, 1, 1), (100, 1, 1), (1, 100, 100)]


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
    """Runs a generator for each rank, in random turns, and returns the first error of any.

    A rank that yields `EXCHANGE` waits until the others have done so as often, or with `ahead`, as on a
    GPU, until it is no more than so many exchanges ahead of them. Ranks that wait for ever fail the test.
    """

    def run(program, speeds=SPEEDS[0], ahead=0):
        store, rng, size = dist.HashStore(), random.Random(0), len(speeds)
        groups = [Group(store) for _ in range(size)]
        running = {rank: program(rank) for rank in range(size)}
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
    options = {"batch_size": 4, "chunk_size": 8, "threads": 0} | options
    return loader.BatchLoader(numbers(60) if data is None else data, validation, **options)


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
        batches.load_state_dict(batches.state_dict() | {"batch": 2})
    return batches


DIFFERENT = {
    "files": lambda rank: make(table(np.arange(60) + (rank == 1))),
    "number of examples": lambda rank: make(numbers(60 + 15 * (rank == 2))),
    "cuts or splits": lambda rank: make(numbers(120).split(0.5, seed=rank)[0]),
    "resampling": lambda rank: make(numbers(60).resampled(45 + 15 * rank)),
    "places of the classes": lambda rank: make(numbers(60, label=lambda ids: ids > 25 + 5 * rank)),
    "seed": lambda rank: make(seed=rank),
    "batch_size": lambda rank: make(batch_size=20 - 15 * (rank == 0)),
    "drop_last": lambda rank: make(batch_size=7, drop_last=rank == 0),
    "chunk_size": lambda rank: make(chunk_size=8 + 4 * rank),
    "epoch": looked_at,
    "batch": resumed,
}


@pytest.mark.filterwarnings("ignore:The batches are not well mixed")
@pytest.mark.parametrize("exchange", [True, False])
@pytest.mark.parametrize("what", DIFFERENT)
def test_ranks_that_differ_are_told_in_what_before_any_of_them_hangs(run, what, exchange):
    def program(rank):
        yield from epoch(DIFFERENT[what](rank), exchange)

    for speeds in SPEEDS:
        assert what in run(program, speeds).partition("differ in ")[2].rpartition(" there)")[0]


def test_a_look_between_two_epochs_is_noticed_too(run):
    def program(rank):
        batches = make()
        yield from epoch(batches)
        if rank == 0:
            next(iter(batches))
        yield from epoch(batches)

    for speeds in SPEEDS:
        assert "set_epoch" in run(program, speeds)


def test_validation_data_that_differs_is_noticed(run):
    def program(rank):
        yield from epoch(make(validation=table(np.arange(30) + rank)).validation, exchange=False)

    assert "files" in run(program)


def test_a_long_loop_without_exchanges_is_refused_long_before_its_end(run):
    def program(rank):
        yield from epoch(itertools.islice(make(numbers(600), seed=rank), 40), exchange=False)

    assert "seed" in run(program)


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
    yield from epoch(looked_at(rank, chunk_size=20), exchange)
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
    one, other = make(), make(numbers(100))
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
    for speeds in SPEEDS:
        assert run(lambda rank: program(rank, exchange), speeds, ahead=ahead) is None


def test_one_rank_is_refused_and_later_loops_that_agree_go_on(run):
    def program(rank):
        try:
            yield from epoch(make(seed=rank), exchange=False)
        except ValueError:
            refused.append(rank)
        yield from epoch(make(seed=3), exchange=False)

    for speeds in [(1, 1), (100, 1), (1, 100)]:
        refused = []
        assert run(program, speeds) is None
        assert len(refused) == 1


def test_what_is_let_through_loses_no_example(run):
    seen = {}

    def program(rank):
        seen[rank] = flat(looked_at(rank, chunk_size=20))
        yield

    assert run(program) is None
    assert sorted(itertools.chain(*seen.values())) == list(range(60))


def test_a_kinds_block_size_may_be_a_numpy_integer(run):
    def program(rank):
        yield from epoch(make(numbers(60, block_size=np.int64(10))))

    assert run(program) is None


def test_a_group_without_a_store_is_not_checked(run, monkeypatch):
    monkeypatch.setattr(Group, "get_group_store", lambda _: dist.Store())

    def program(rank):
        yield from epoch(make(seed=rank))

    assert run(program) is None
