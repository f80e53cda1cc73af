"""Windows as a kind of data. A block only says where its windows are; the series stays in the store."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from loader.errors import DataError
from loader.fields.batch import Request
from loader.fields.block import KEPT, LABELS, Block, offsets_of
from loader.fields.scaling import Scaling
from loader.kind import Build, Kind, Settings
from loader.kinds.series.assembly import Assembler
from loader.kinds.series.batch import SeriesBatch
from loader.kinds.series.store import TIMES, Store, Targets
from loader.order.random import key


@dataclass(eq=False)
class Windows(Kind):
    """The windows of every graph in turn, as one segment.

    Attributes:
        window: the least and the greatest length, or `None` for one window a graph.
        horizon: the steps of targets after a window, or 0.
        forecast: the nodes that have targets, or `None` for all.
        may_share: whether a padded batch may hold one row of edges, if all graphs have the same.
        begins, lengths: int64 (graphs,), where each graph's first window starts, and the length of
            its windows together with their targets.
    """

    store: Store
    window: tuple[int, int] | None
    stride: int
    horizon: int
    forecast: Targets | None
    may_share: bool

    layouts = ("padded", "packed", "fixed")
    block_size = 2**20
    chunk_size = 2**22
    schema = pa.schema({"graph": pa.int64(), "start": pa.int64()})

    def __post_init__(self) -> None:
        store, window, horizon = self.store, self.window, self.horizon
        steps = 1 if window is None else window[1]
        shortest = int(store.times.argmin())
        if steps + horizon > int(store.times[shortest]):
            more = f" with a horizon of {horizon}" if horizon else ""
            raise DataError(
                f"{store.origins[shortest]}: a window of {steps} step{'s' * (steps > 1)}{more} is longer "
                f"than the series, which has {store.times[shortest]}"
            )
        self.begins = np.zeros_like(store.times)
        self.lengths = store.times if window is None else np.full_like(store.times, steps + horizon)
        self._first_rows = offsets_of((store.times - self.lengths) // self.stride + 1)
        self.segment_sizes = self._first_rows[-1:]

    def stretches(self, low: np.ndarray, high: np.ndarray) -> Self:
        """For `window=None`: a copy in which graph g has only its steps from `low[g]` to `high[g]`."""
        part = copy.copy(self)
        part.begins, part.lengths = self.begins + low, high - low
        return part

    def find(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The graph and the first time of each of these windows."""
        graphs = np.searchsorted(self._first_rows, rows, "right") - 1
        return graphs, self.begins[graphs] + (rows - self._first_rows[graphs]) * self.stride

    def read(self, segment: int, rows: np.ndarray) -> Block:
        graphs, starts = self.find(rows)
        block = {"graph": graphs, "start": starts, KEPT + "graph": graphs, KEPT + "start": starts}
        return block if self.store.labels is None else {**block, LABELS: self.store.labels[graphs]}

    def builder(self, settings: Settings) -> Build:
        fixed = settings.layout == "fixed"
        varies = self.window is not None and self.window[0] < self.window[1]
        if fixed and varies:
            raise ValueError(f'layout="fixed" needs one window length, not the range {self.window}')
        if fixed and settings.like is None:
            self._common_length(np.arange(len(self.lengths)), 'layout="fixed"', "give a window")
        seed = settings.seed if varies and settings.training else None
        assembler = Assembler(self.store, self.horizon, self.forecast, settings, self.may_share)
        return partial(self._build, assembler, seed)

    def scale(self, block: Block, scaler: Scaling) -> Block:
        """A block holds no observations. `Assembler` scales them as it copies them."""
        return block

    def scaler_rows(self, blocks: Iterable[Block]) -> np.ndarray:
        """A row for each node at each time that some window or its targets cover. A gap is NaN."""
        store = self.store
        first_times = store.firsts[TIMES]
        depth = np.zeros(first_times[-1] + 1, np.int64)  # A difference array of the windows over each step.
        for block in blocks:
            starts = first_times[block["graph"]] + block["start"]
            np.add.at(depth, starts, 1)
            np.add.at(depth, starts + self.lengths[block["graph"]], -1)
        covered = np.repeat(np.cumsum(depth[:-1]) > 0, np.repeat(store.nodes, store.times))
        return store.arrays.observations.compress(covered, axis=0)

    def columns(self, segment: int, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        return pa.table(list(self.find(rows)), schema=self.schema).select(names)

    def example(self, block: Block) -> dict[str, Any]:
        graph, start = int(block["graph"][0]), int(block["start"][0])
        cut = start + self.lengths[graph] - self.horizon
        fields = self.store.window(graph, start, cut)
        if self.horizon:
            after = self.store.window(graph, cut, cut + self.horizon)
            nodes = slice(None) if self.forecast is None else self.forecast.nodes
            fields |= {"targets": after["observations"][nodes], "targets_time_attrs": after["time_attrs"]}
        return fields

    def locate(self, segment: int, row: int) -> tuple[str | None, int]:
        graphs, starts = self.find(np.array([row]))
        file = self.store.files[graphs[0]]
        return file, row if file is None else int(starts[0])

    def fingerprint(self) -> str:
        stretches = key(*self.begins.tolist(), *self.lengths.tolist())
        horizon = f" {self.horizon}" if self.horizon else ""
        nodes = "" if self.forecast is None else f" {self.forecast.nodes}"
        return f"{self.store.checksums} {self.window} {self.stride} {stretches}{horizon}{nodes}"

    def _build(self, assemble: Assembler, seed: int | None, chunk: Block, request: Request) -> SeriesBatch:
        """With a seed, the length is random. It depends only on the epoch and the batch's number."""
        graphs = chunk["graph"][request.rows]
        if self.window is None:
            length = self._common_length(graphs, "one batch", "give a window, or use batch_size=1")
            steps = length - self.horizon
        else:
            low, steps = self.window
            if seed is not None:
                steps = low + key(seed, "window", request.epoch, request.number) % (steps - low + 1)
        return assemble(graphs, chunk["start"][request.rows], steps, request)

    def _common_length(self, graphs: np.ndarray, what: str, advice: str) -> int:
        lengths = self.lengths[graphs]
        if lengths.min() != lengths.max():
            short, long = (self.store.origins[graphs[i]] for i in (lengths.argmin(), lengths.argmax()))
            raise DataError(
                f"{short}: the series has {lengths.min()} steps, but {lengths.max()} in {long}, and {what} "
                f"cannot hold unequal lengths; {advice}"
            )
        return int(lengths[0])
