"""Seeded datasets and loaders whose splits and orders are recorded in tests/fixtures. Never change them."""

import hashlib
import itertools
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import loader
from tests.fakes import Numbers, ids_of


def digest(lists):
    return hashlib.sha256(json.dumps(lists).encode()).hexdigest()[:12]


def random_loader(seed):
    """Many segments, groups, classes and ranks, so that every path through the plan is taken."""
    rng = random.Random(seed)

    def below(bound):
        return int(rng.random() * bound)

    sizes = [below((4, 40, 300)[seed % 3]) for _ in range(1 + below((6, 90)[seed % 2]))] + [30]
    streamed, run = below(3) / 2, 1 + below(200)
    kind = Numbers(sizes, 1 + below(60), [rng.random() < streamed for _ in sizes], lambda ids: ids // run % 7)
    kind.groups = [None, [below(3) for _ in sizes], list(range(len(sizes)))][below(3)]
    world_size = (1, 1, 2, 5)[below(4)]
    return loader.BatchLoader(
        loader.Dataset(kind),
        (None, 0.3)[below(2)],
        batch_size=1 + below(24),
        chunk_size=1 + below((100, 3000)[below(2)]),
        shuffle=below(6) > 0,
        drop_last=below(4) == 0,
        seed=below(1000),
        rank=below(world_size),
        world_size=world_size,
        threads=below(3),
    )


def resumed_loader(seed):
    """As `random_loader`, often resampled, and often resumed from other ranks and batch sizes."""
    with random_loader(seed) as plain:
        (train, _), options = plain._datasets, vars(plain._stages.options)
    if seed % 3 == 0:
        train._selection.kind.cursor_bytes = 2**26
    if seed % 2:
        train = train.balanced(by="weight").resampled(len(train) * (1 + seed % 5) // 2)
    batches = loader.BatchLoader(train, **options)
    if seed % 4 < 2:
        with loader.BatchLoader(train, **options | {"batch_size": 3, "rank": 0, "world_size": 3}) as earlier:
            list(itertools.islice(earlier, len(earlier) // 3))
            batches.load_state_dict(earlier.state_dict())
    return batches


def two_loops(batches):
    return digest([ids_of(batches), ids_of(batches)])


def views(seed):
    """The ids of every seeded view of one table."""
    number = np.arange(700 + seed)
    columns = {"x": number, "event": number * 7919 % 211, "run": [f"r{n * n % 37}" for n in number]}
    labels = [number * number % 5 - 1, number / 3, np.stack([number % 2, number % 3], 1), None][seed % 4]
    table = loader.Table(pa.table(columns), columns="x", label=labels).where(pc.field("event") != seed)
    found = {
        "split": table.split(0.5, 0.2, 0.25, seed=seed),
        "by number": table.split(0.7, 0.3, seed=seed, by="event"),
        "by text": table.split(0.7, 0.3, seed=seed, by="run"),
    }
    if seed % 2 == 0:
        found |= {"balanced": [table.balanced(seed)], "head": [table.head(9, per_class=True)]}
    return {name: digest([part.ids.tolist() for part in parts]) for name, parts in found.items()}


def small_batches():
    """A batch of every class but the factor graphs', from whole numbers alone."""
    table = loader.Table(np.arange(6.0).reshape(3, 2))
    lists = {f"part_{name}": [[3.0, 1.0], [2.0]] for name in ("px", "py", "pz", "energy")}
    particles = loader.Particles(pa.table(lists), features=["part_px"])
    binary = loader.Trees([{"tree": [[1, 2], [-1, -1], [-1, -1]], "content": [1.0, 2, 3], "root_id": 0}])
    general = loader.Trees([{"parents": [-1, 0, 0, 0], "content": [1.0, 2, 3, 4]}])
    series = loader.GraphSeries({"observations": np.ones((2, 4, 1)), "edges": [[0, 1]]}, window=3)
    batches = [data.batch(layout) for data in (table, particles, binary) for layout in ("padded", "packed")]
    for batch in batches[2:4]:
        del batch.points  # Their last bits depend on the processor.
    return [*batches, general.batch("packed"), series.batch(), loader.Batch(ids=batches[0].ids)]
