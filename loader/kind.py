"""The one interface between the loader and a kind of data."""

from abc import ABC
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.fields.batch import Batch, Request
from loader.fields.block import FEATURES, LABELS, WEIGHTS, Block, Ragged, concatenate, values_of, with_values
from loader.fields.scaling import Scaling, scaled


class Settings(NamedTuple):
    """What is fixed for the life of one loader. `Kind.builder` receives it.

    Attributes:
        layout: one of the kind's `layouts`.
        batch_size: rows in a full batch or, under a budget, in a typical one.
        scaler: a `Scaler`, or `None`.
        seed: the loader's seed.
        training: false for the validation batches.
        sample: `sample(n)` reads up to n seeded examples from across the data, as one block.
        like: a batch of the fixed layout whose shapes to take, or `None`.
        capacities: for the fixed layout under a budget, the usual items in a batch for each `Ragged` entry of
            a block, with room for a filler. Otherwise `None`.
    """

    layout: str
    batch_size: int
    scaler: Scaling | None
    seed: int
    training: bool
    sample: Callable[[int], Block]
    like: Batch | None = None
    capacities: Mapping[str, int] | None = None


# The runtime needs two things of a kind: a `Cursor` gives blocks, and a `Build` makes batches of them.
Build = Callable[[Block, Request], Batch]
Cursor = Callable[[np.ndarray], Callable[[], Block]]


class Kind(ABC):
    """A kind of data: set `segment_sizes`, write `read` and `build`, and wrap it in a `Dataset`.

    Everything else has a default. Methods are called from several threads at once.

    Attributes:
        segment_sizes: examples in each segment (a file, a row group). A read never spans two.
        sequential: for all segments or for each, whether it must be read front to back.
        groups: optionally an integer a segment, equal for segments that are alike (of one class,
            say). Every chunk then takes its share of each group.
        cursor_bytes: for all segments or for each, the memory that an open cursor holds.
        classes: the names of the classes, in the order of their numbers, if they have names.
        block_size: the most examples in one read.
        chunk_size: the default number of examples shuffled together.
        layouts: the layouts that `build` can make. Name "fixed" only if its shapes recur.
        schema: the per-example columns that `columns` can read.
    """

    segment_sizes: Sequence[int] | np.ndarray
    sequential: bool | Sequence[bool] | np.ndarray = False
    groups: Sequence[int] | np.ndarray | None = None
    cursor_bytes: int | Sequence[int] | np.ndarray = 0
    classes: Sequence[Any] | None = None
    block_size: int = 1024
    chunk_size: int = 65536
    layouts: tuple[str, ...] = ("padded", "fixed")
    schema: pa.Schema = pa.schema([])

    def read(self, segment: int, rows: np.ndarray) -> Block:
        """Read the ascending int64 `rows` of a segment into a dict of arrays or `Ragged`, a row each.

        The loader takes "labels", "weights" and "columns.NAME" for the batch's fields of those names,
        and moves examples whose "last" is true to the end of their batch. A scaler acts on "features".
        """
        raise NotImplementedError(f"{type(self).__name__} must define read or cursor")

    def build(self, chunk: Block, request: Request) -> Batch:
        """Make a `Batch` of new numpy arrays from `request.rows` of `chunk`, which is blocks joined.

        The loader turns the arrays into tensors on the device, and adds ids, labels, weights and mask.
        The chunk also has the entry "ids".
        """
        raise NotImplementedError(f"{type(self).__name__} must define build or builder")

    def builder(self, settings: Settings) -> Build:
        """The function that builds one loader's batches. Raise here to refuse the settings."""
        return self.build

    def cursor(self, segment: int) -> Cursor:
        """Start on a segment. The result is called with ever later rows, one call at a time.

        Each call does the part of `read` that needs the order, and returns a function for the rest.
        """
        return lambda rows: partial(self.read, segment, rows)

    def example_sizes(self, block: Block) -> np.ndarray:
        """What each example of a block from `read` counts for in a `budget`, as int64 (rows,)."""
        raise NotImplementedError

    def scale(self, block: Block, scaler: Scaling) -> Block:
        """The block with its features scaled. The arrays of `block` must not be changed."""
        values = scaled(_features(block), scaler)
        return {**block, FEATURES: with_values(block[FEATURES], values)}

    def scaler_rows(self, blocks: Iterable[Block]) -> Any:
        """The (rows, features) matrix that `fit_scaler` fits on. NaN marks padding."""
        return np.concatenate([_features(block) for block in blocks], dtype=np.float64)

    def targets(self, segment: int, rows: np.ndarray) -> Block:
        """The "labels" and "weights" of `read`, for splitting. Override it if they are cheaper alone."""
        cursor = self.cursor(segment)
        parts = []
        for start in range(0, len(rows), self.block_size):
            block = cursor(rows[start : start + self.block_size])()
            parts.append({name: block[name] for name in block.keys() & {LABELS, WEIGHTS}})
            if not parts[0]:
                break
        return concatenate(parts)

    def columns(self, segment: int, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        """These columns of `schema`, for `where`, `reweighted` and `split(by=)`."""
        raise TypeError(f"{type(self).__name__} has no per-example columns")

    def example(self, block: Block) -> dict[str, Any]:
        """What `dataset[i]` shows of a block of one example, beside its id, label, weight and columns."""
        return {name: v.values if isinstance(v, Ragged) else v[0] for name, v in block.items()}

    def locate(self, segment: int, row: int) -> tuple[str | None, int]:
        """The file (`None` for data in memory) and the row in it of a segment's row."""
        return None, int(np.sum(self.segment_sizes[:segment])) + row

    def fingerprint(self) -> str:
        """Text that differs for other data, so that a saved state is not resumed on it.

        Without it a few examples are compared or, if `targets` gives anything, their labels and columns.
        """
        return ""


def _features(block: Block) -> np.ndarray:
    if FEATURES not in block:
        raise TypeError("this kind of data has no features to scale")
    return values_of(block[FEATURES])


def has_own_targets(kind: Kind) -> bool:
    """Whether the kind can read labels without the rest of its examples."""
    return type(kind).targets is not Kind.targets


def has_sizes(kind: Kind) -> bool:
    return type(kind).example_sizes is not Kind.example_sizes


def declares_layouts(kind: Kind) -> bool:
    return any("layouts" in vars(owner) for owner in (kind, *type(kind).__mro__) if owner is not Kind)
