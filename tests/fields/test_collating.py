"""The collator, against plain Python, and what the kinds gain from sharing it."""

import numpy as np
import pyarrow as pa
import pytest

import loader
from loader.fields.collating import Collator
from loader.fields.schema import Axis, Field, Role, Schema
from tests.fakes import contents, flat
from tests.trees.plain import jet_table


def random_case(seed):
    """A schema with two axes, its examples as lists, and those as a chunk."""
    rng = np.random.default_rng(seed)
    axes = [None, *(Axis(name, 5, f"{name}_mask", f"{name}_offsets", f"{name}_index") for name in "ab")]
    count = int(rng.integers(1, 9))
    lengths = {axis: rng.integers(0, 6 * (rng.random() > 0.2) or 1, count) for axis in axes[1:]}
    fields, chunk, examples = [], {"ids": np.arange(count)}, {}
    for number in range(9):
        axis, dtype = axes[number % 3], [np.float32, np.int64, np.bool_, np.int16][rng.integers(4)]
        shape = [(), (1,), (0,), (20,), (2, 3)][rng.integers(5)]
        field = Field(f"f{number}", Role.KEPT, dtype, shape, axis)
        values = rng.integers(1, 99, (lengths[axis].sum() if axis else count, *shape)).astype(dtype)
        offsets = np.cumsum([0, *lengths[axis]]) if axis else None
        chunk[field.name] = loader.Ragged(values, offsets) if axis else values
        examples[field] = np.split(values, offsets[1:-1]) if axis else list(values)
        fields.append(field)
    rows = rng.integers(0, count, rng.integers(1, 7))
    return (
        Schema(tuple(fields), "example", "tests", loader.Batch),
        examples,
        chunk,
        rows,
        rng.integers(len(rows) + 1),
    )


def dirty(shape, dtype):
    return np.full(shape, 1, dtype)


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_every_field_equals_a_plain_version(layout):
    for seed in range(40):
        schema, examples, chunk, rows, real = random_case(seed)
        batch = Collator(schema, layout, None, str)(chunk, loader.Request(rows, real, 0, 0, dirty))
        expected = {}
        for field, each in examples.items():
            filler = each[0][:0] if field.axis else np.zeros_like(each[0])
            chosen = [each[row] for row in rows[:real]] + [filler] * (len(rows) - real)
            if field.axis is None:
                expected[field.name] = np.stack(chosen)
                continue
            sizes = list(map(len, chosen))
            if layout == "packed":
                expected[field.name] = np.concatenate(chosen)
                expected["longest"] = max(sizes) if field.axis.name == "b" else expected.get("longest")
                expected[field.axis.offsets] = np.cumsum([0, *sizes])
                expected[field.axis.index] = np.array([i for i, n in enumerate(sizes) for _ in range(n)], int)
                continue
            slots = 5 if layout == "fixed" else max(*sizes, 1)
            pads = [np.zeros((slots - size, *field.shape), field.dtype) for size in sizes]
            expected[field.name] = np.stack([np.concatenate(pair) for pair in zip(chosen, pads, strict=True)])
            expected[field.axis.mask] = np.array([[slot < size for slot in range(slots)] for size in sizes])
        assert contents([batch]) == contents([loader.Batch(**expected)]), seed


COLUMNS = {"a": [1.0, 2], "b": [3.0, 4], "kind": ["x", "y"], "hits": [[1.0], []]}


def table(**options):
    return loader.Table(pa.table(COLUMNS), **options)


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        ({"columns": ["a", "b"]}, {"columns": ["a"]}, "1 features, and it has 2"),
        ({"columns": "a", "categorical": "kind"}, {"columns": "a"}, "0 categories, and it has 1"),
        ({"columns": "a"}, {"columns": "a", "categorical": "kind"}, "1 categories, and it has 0"),
        ({"columns": ["a", "b"]}, {"columns": "hits", "max_lengths": {"hits": 2}}, "1 lengths.hits"),
    ],
)
def test_a_table_that_does_not_fit_like_is_refused(theirs, ours, message):
    (like,) = loader.BatchLoader(table(**theirs), batch_size=5, layout="fixed")
    like.note = like.ids  # A field of the user's own is no misfit.
    assert len(table(**theirs).batch(like=like).features) == 5
    with pytest.raises(loader.DataError, match=f"do not fit like=: they have {message}"):
        table(**ours).batch(like=like)


def test_like_of_another_kind_is_refused_by_dense_and_sparse_tables():
    import scipy.sparse

    like = loader.sample_jets().head(3).batch("fixed")
    for data in (np.eye(2), scipy.sparse.eye(2).tocsr()):
        with pytest.raises(ValueError, match="like must be a batch of a table"):
            loader.Table(data).batch(like=like)


class Sliced(loader.Kind):
    """Its `Ragged` points into the values of all examples."""

    block_size = 3

    def __init__(self, offsets):
        self.offsets, self.segment_sizes = np.array(offsets), [len(offsets) - 1]

    def read(self, segment, rows):
        return {"x": loader.Ragged(np.arange(20), self.offsets[rows[0] : rows[-1] + 2])}

    def build(self, chunk, request):
        values, offsets = chunk["x"]
        return loader.Batch(first=values[offsets[request.rows]])


def test_a_ragged_with_sliced_offsets_gives_each_example_its_own_values():
    (batch,) = loader.BatchLoader(loader.Dataset(Sliced(range(2, 18, 2))))
    assert batch.first.tolist() == (2 + 2 * batch.ids).tolist()


@pytest.mark.parametrize(
    ("offsets", "cause"), [([0, 5, 21], "for 20 values"), ([0, 9, 4, 12], "must ascend")]
)
def test_a_ragged_with_impossible_offsets_is_refused(offsets, cause):
    with pytest.raises(ValueError, match=cause):
        flat(loader.BatchLoader(loader.Dataset(Sliced(offsets))))


def test_a_ragged_with_sliced_offsets_can_be_resampled():
    twice = loader.Dataset(Sliced(range(2, 18, 2))).resampled(14)
    batches = list(loader.BatchLoader(twice, batch_size=2, chunk_size=4, shuffle=False))
    assert [first for batch in batches for first in batch.first.tolist()] == [
        2 + 2 * i for i in flat(batches)
    ]


def test_a_jet_fits_like_up_to_its_last_slot():
    def jet(count):
        return loader.Particles(jet_table([np.tile([1.0, 0, 0, 1], (count, 1))]), max_particles=count)

    like = jet(3).batch("fixed")
    assert jet(3).batch(like=like).particle_mask.all()
    with pytest.raises(loader.DataError, match="it has 4 particles, for 3 slots"):
        jet(4).batch(like=like)
