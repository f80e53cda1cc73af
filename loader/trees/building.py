"""From a chunk in level form to a batch in each layout."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from loader.engine.block import FEATURES, Block
from loader.engine.kind import Request, Settings
from loader.engine.padding import MAX_BATCH_BYTES
from loader.errors import DataError
from loader.trees.batches import PackedTreeBatch, PaddedTreeBatch
from loader.trees.capacities import SAMPLE_SIZE, Capacities
from loader.trees.copying import copy_nodes, count_nodes, fill_packed, fill_padded
from loader.trees.forest import INNER, LEAF, NODE_LABELS, NODES

LAYOUTS = ("padded", "packed", "fixed")
_WORD = np.dtype(np.uint32)


class Builder:
    """Builds one loader's batches. `place` names an example by its id, for errors."""

    def __init__(self, settings: Settings, place: Callable[[int], str]) -> None:
        self._settings = settings
        self._place = place

    def __call__(self, chunk: Block, request: Request) -> PaddedTreeBatch | PackedTreeBatch:
        rows = request.rows[: request.real]
        counts = count_nodes(*chunk[INNER], rows)
        if self._settings.layout == "padded":
            return self._padded(chunk, request, rows, counts)
        if self._settings.layout == "fixed":
            return self._packed(chunk, request, rows, counts, self._capacities.slots(counts))
        slots = counts.copy()
        slots[1, 0] += len(request.rows) - len(rows)
        return self._packed(chunk, request, rows, counts, slots)

    @cached_property
    def _capacities(self) -> Capacities:
        return Capacities(self._settings.sample(SAMPLE_SIZE)[INNER], self._settings.batch_size)

    def _padded(
        self, chunk: Block, request: Request, rows: np.ndarray, counts: np.ndarray
    ) -> PaddedTreeBatch:
        features, offsets = chunk[FEATURES]
        empty, fillers = request.empty, len(request.rows) - len(rows)
        inner_sizes, leaf_sizes = counts.tolist()
        leaf_sizes[0] += fillers
        shape = (len(inner_sizes), max(len(request.rows), 2 * max(inner_sizes)))
        self._check_size(shape[0] * shape[1] * (features.strides[0] + 8), chunk, rows)
        batch = {
            "contents": empty((*shape, features.shape[1]), features.dtype),
            "levels": empty(shape, np.int64),
            "children": empty((sum(inner_sizes) + sum(leaf_sizes), 2), np.int64),
            "n_inners": empty(shape[:1], np.int64),
            "n_level": empty(shape[:1], np.int64),
        }
        contents, *others = batch.values()
        trees = (offsets, *chunk[INNER], rows)
        shapes = (chunk[LEAF].values, chunk[NODES].values)
        places = fill_padded(
            features.view(_WORD), *shapes, *trees, counts, fillers, contents.view(_WORD), *others
        )
        if NODE_LABELS in chunk:
            labels = chunk[NODE_LABELS].values
            batch["node_labels"] = empty(shape, labels.dtype)
            flat = batch["node_labels"].reshape(-1).view(_WORD)
            copy_nodes(labels.reshape(-1, 1).view(_WORD), *trees, *places, flat, flat)
            batch["node_mask"] = np.arange(shape[1]) < counts.sum(axis=0)[:, None]
        return PaddedTreeBatch(inner_sizes=tuple(inner_sizes), leaf_sizes=tuple(leaf_sizes), **batch)

    def _packed(
        self, chunk: Block, request: Request, rows: np.ndarray, counts: np.ndarray, slots: np.ndarray
    ) -> PackedTreeBatch:
        features, offsets = chunk[FEATURES]
        empty = request.empty
        inner_sizes, leaf_sizes = slots.tolist()
        inners, leaves = sum(inner_sizes), sum(leaf_sizes)
        if self._settings.layout == "fixed":
            self._check_size((inners + leaves) * (features.strides[0] + 1) + inners * 16, chunk, rows)
        batch = {
            "inner": empty((inners, features.shape[1]), features.dtype),
            "leaves": empty((leaves, features.shape[1]), features.dtype),
            "children": empty((inners, 2), np.int64),
            "roots": empty((len(request.rows),), np.int64),
            "inner_mask": empty((inners,), np.bool_),
            "leaf_mask": empty((leaves,), np.bool_),
        }
        out_inner, out_leaves, *others = batch.values()
        trees = (offsets, *chunk[INNER], rows)
        outputs = (out_inner.view(_WORD), out_leaves.view(_WORD), *others)
        starts = fill_packed(features.view(_WORD), chunk[LEAF].values, *trees, counts, slots, *outputs)
        if NODE_LABELS in chunk:
            labels = chunk[NODE_LABELS].values
            batch["inner_labels"], batch["leaf_labels"] = (
                empty((inners,), labels.dtype),
                empty((leaves,), labels.dtype),
            )
            flat = (batch["inner_labels"].view(_WORD), batch["leaf_labels"].view(_WORD))
            copy_nodes(labels.reshape(-1, 1).view(_WORD), *trees, starts, slots, *flat)
        return PackedTreeBatch(inner_sizes=tuple(inner_sizes), leaf_sizes=tuple(leaf_sizes), **batch)

    def _check_size(self, size: int, chunk: Block, rows: np.ndarray) -> None:
        if size > MAX_BATCH_BYTES:
            depths = np.diff(chunk[INNER].offsets)[rows]
            place = self._place(chunk["ids"][rows[depths.argmax()]])
            raise DataError(
                f"{place}: with this tree of {depths.max():,} levels, a {self._settings.layout} batch would "
                f"take {size:,} bytes, past the limit of {MAX_BATCH_BYTES:,}. "
                'Use layout="packed" or a smaller batch_size.'
            )
