import numpy as np
import pytest

from loader.order.epochs import Epochs
from loader.order.position import Position, Schedule
from loader.order.random import apportion, permutation
from loader.order.selection import Selection
from tests.fakes import Numbers


class Plan:
    """One rank's epochs over a kind that has these segments."""

    def __init__(self, counts, sequential=False, groups=0, block_size=16, rank=0, label=None, **options):
        kind = Numbers(counts, block_size, sequential, label or (lambda ids: ids % 3))
        kind.groups = groups
        self.selection = Selection(kind)
        self.schedule = Schedule(**{"cursors": 128, **options})
        self.epochs = Epochs(self.selection, None, rank)

    def __len__(self):
        return self.epochs.length(Position(self.schedule))

    def loads(self, epoch=0, first=0):
        return self.epochs.loads(Position(self.schedule, epoch, first))


def batches_of(plan, epoch=0, first=0):
    batches, size = [], plan.schedule.batch_size
    for load in plan.loads(epoch, first):
        rows = np.concatenate([rows.positions for rows in load.blocks])[load.chunk.order()]
        batches += [rows[i * size : (i + 1) * size].tolist() for i in range(len(load.chunk.batches))]
    return batches


def random_options(rng):
    segments = rng.integers(1, 12)
    return {
        "counts": rng.integers(0, rng.choice([3, 40, 200]), segments),
        "sequential": rng.random(segments) < rng.random(),
        "groups": rng.integers(0, 3, segments),
        "block_size": int(rng.integers(1, 40)),
        "batch_size": int(rng.integers(1, 20)),
        "chunk_size": int(rng.integers(1, 300)),
        "shuffle": bool(rng.random() < 0.8),
        "cursors": int(rng.choice([1, 3, 128])),
        "version": int(rng.choice([1, 2, 2])),
        "seed": int(rng.integers(100)),
        "world_size": int(rng.choice([1, 1, 2, 3, 7])),
    }


@pytest.mark.parametrize("seed", range(150))
def test_ranks_take_each_row_once_in_equal_steps_and_only_the_last_batch_is_short(seed):
    options = random_options(np.random.default_rng(seed))
    total, size, ranks = options["counts"].sum(), options["batch_size"], options["world_size"]
    seen = []
    for rank in range(ranks):
        plan = Plan(rank=rank, **options)
        batches = batches_of(plan, epoch=seed % 3)
        assert len(batches) == len(plan) == -(-total // (size * ranks))
        assert all(len(batch) == size for batch in batches[:-1])
        seen += [row for batch in batches for row in batch]
        dropping = Plan(rank=rank, drop_last=True, **options)
        assert batches_of(dropping, epoch=seed % 3) == batches[: total // (size * ranks)]
    assert (sorted(seen) if options["shuffle"] else seen) == list(range(total))


@pytest.mark.parametrize("seed", range(60))
def test_starting_at_any_batch_gives_the_rest_and_reads_no_other_rows(seed):
    rng = np.random.default_rng(seed)
    plan = Plan(**random_options(rng))
    batches = batches_of(plan, 1)
    for first in rng.integers(0, len(batches) + 1, 4).tolist():
        assert batches_of(plan, 1, first) == batches[first:]
        needed = sum(map(len, batches[first:]))
        loads = list(plan.loads(1, first))
        if needed and not loads[0].kept:
            assert sum(len(rows.positions) for load in loads for rows in load.blocks) == needed


@pytest.mark.parametrize("seed", range(60))
def test_blocks_are_bounded_and_segments_that_cannot_seek_are_read_forwards(seed):
    plan = Plan(**random_options(np.random.default_rng(seed)))
    firsts, schedule = plan.selection.first_ids, plan.schedule
    reached = {}
    for load in plan.loads():
        assert load.chunk.rows < max(schedule.chunk_size, schedule.batch_size) + schedule.batch_size
        for _, segment, positions, _ in load.blocks:
            assert 0 < len(positions) <= plan.selection.kind.block_size
            assert firsts[segment] <= positions[0] <= positions[-1] < firsts[segment + 1]
            if plan.selection.sequential[segment] and load.rows > 1:
                assert positions[0] >= reached.get(segment, 0)
                reached[segment] = positions[-1] + 1


def test_seed_and_epoch_are_hashed_together():
    orders = [batches_of(Plan([100], batch_size=100, chunk_size=100, seed=s), e) for s, e in ((0, 1), (1, 0))]
    assert orders[0] != orders[1]


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize(
    ("counts", "sequential", "groups"),
    [
        ([30_000], False, 0),
        ([9_000, 21_000], True, [0, 1]),
        ([1_000] * 30, True, [0] * 9 + [1] * 21),
        ([100] * 300, True, [0] * 90 + [1] * 210),
    ],
)
def test_data_sorted_by_class_gives_mixed_batches_on_every_rank(counts, sequential, groups, world_size):
    for rank in range(world_size):
        options = {
            "batch_size": 128,
            "chunk_size": 4000,
            "drop_last": True,
            "rank": rank,
            "world_size": world_size,
        }
        plan = Plan(counts, sequential, groups, 1024, label=lambda ids: ids < 9_000, **options)
        shares = np.concatenate(
            [(np.array(batches_of(plan, epoch)) < 9_000).mean(axis=1) for epoch in range(3)]
        )
        assert np.sqrt(np.mean((shares - 0.3) ** 2)) < 1.3 * np.sqrt(0.3 * 0.7 / 128)


def test_each_rank_opens_about_its_share_of_the_segments():
    for rank in range(4):
        plan = Plan(
            [500] * 200, True, batch_size=50, chunk_size=2000, block_size=500, rank=rank, world_size=4
        )
        assert len({rows.segment for load in plan.loads() for rows in load.blocks}) <= 60


def test_permutations_are_uniform():
    counts = np.zeros((5, 5))
    for stream in range(5000):
        counts[np.arange(5), permutation(5, stream * 7919)] += 1
    assert np.abs(counts - 1000).max() < 5 * np.sqrt(800)


def test_apportioning_keeps_both_sums_and_stays_near_proportion():
    rng = np.random.default_rng(0)
    for stream in range(200):
        classes = rng.integers(0, 50, rng.integers(1, 6))
        parts = rng.multinomial(classes.sum(), [0.6, 0.3, 0.1])
        quota = apportion(classes, parts, stream)
        assert quota.sum(axis=1).tolist() == classes.tolist()
        assert quota.sum(axis=0).tolist() == parts.tolist()
        assert np.abs(quota - np.outer(classes, parts) / max(classes.sum(), 1)).max() < 3


def test_apportioning_is_exact_where_products_pass_64_bits():
    classes, parts = [3 * 10**12 + 1, 2 * 10**12, 7], [4 * 10**12, 10**12 + 8]
    quota = apportion(np.array(classes), np.array(parts), 5)
    assert (quota.sum(axis=1).tolist(), quota.sum(axis=0).tolist()) == (classes, parts)
    for size, row in zip(classes, quota.tolist(), strict=True):
        assert abs(row[0] - size * parts[0] // sum(parts)) <= 2
