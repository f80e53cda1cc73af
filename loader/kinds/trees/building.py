"""From a chunk in level form to a batch in each layout."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from loader.errors import DataError
from loader.fields.batch import Batch, Request
from loader.fields.block import FEATURES, Block
from loader.fields.limits import check_batch_bytes
from loader.kind import Settings
from loader.kinds.trees.batches import GeneralTreeBatch, PackedTreeBatch, PaddedTreeBatch
from loader.kinds.trees.capacities import SAMPLE_SIZE, Capacities, first_overflow
from loader.kinds.trees.copying import PLACE, Picked, copy_labels, count_nodes, pick
from loader.kinds.trees.filling import Levels, Padded, fill_binary, fill_general, fill_padded
from loader.kinds.trees.forest import ARITY, LEAF, NODE_LABELS, NODES

LAYOUTS = ("padded", "packed", "fixed")
GENERAL_LAYOUTS = ("packed", "fixed")
_BYTE, _INDEX, _FLAG = np.dtype(np.uint8), np.dtype(np.int64), np.dtype(np.bool_)
_TAKE_LARGER = "Take the shape from a batch of more or larger trees."


class Builder:
    """Builds one loader's batches, on any thread. `place` names an example by its id, for errors."""

    def __init__(self, settings: Settings, place: Callable[[int], str], general: bool) -> None:
        self._settings = settings
        self._layout = settings.layout
        self._place = place
        self._general = general
        self._like: Any = settings.like
        self._like_slots = None if self._like is None else _slots_of_like(self._like, general)
        self._capacities: Capacities | None = None
        self._sampling = threading.Lock()

    def __call__(self, chunk: Block, request: Request) -> Batch:
        trees = pick(chunk, request.rows[: request.real])
        counts = count_nodes(trees)
        if self._layout == "padded":
            return self._padded(chunk, request, trees, counts)
        if self._like_slots is not None:
            self._check_fit(chunk, trees, counts, self._like_slots)
            slots = self._like_slots
        elif self._layout == "fixed":
            slots = (self._capacities or self._sample_capacities()).slots(counts, len(request.rows))
        else:
            slots = counts
            slots[1, 0] += len(request.rows) - request.real
        return self._packed(chunk, request, trees, slots)

    def _sample_capacities(self) -> Capacities:
        with self._sampling:
            if self._capacities is None:
                self._capacities = Capacities(self._settings.sample(SAMPLE_SIZE), self._settings.batch_size)
            return self._capacities

    def _padded(self, chunk: Block, request: Request, trees: Picked, counts: np.ndarray) -> Batch:
        features, empty, fillers = chunk[FEATURES].values, request.empty, len(request.rows) - request.real
        inner_sizes, leaf_sizes = counts.tolist()
        leaf_sizes[0] += fillers
        shape = (len(inner_sizes), max(len(request.rows), 2 * max(inner_sizes)))
        self._check_size(shape[0] * shape[1] * (features.strides[0] + 8), chunk, trees)
        count = sum(inner_sizes) + sum(leaf_sizes)
        out = Padded(
            contents=empty((*shape, features.shape[1]), features.dtype),
            levels=empty(shape, _INDEX),
            children=empty((count, 2), _INDEX),
            n_inners=empty(shape[:1], _INDEX),
            n_level=empty(shape[:1], _INDEX),
        )
        places, flags = np.empty((shape[0], PLACE), _INDEX), np.empty(count + 1, _BYTE)
        leaf, nodes, scratch = chunk[LEAF].values, chunk[NODES].values, np.empty(count, _INDEX)
        fill_padded(features, leaf, nodes, trees, counts, places, flags, scratch, fillers, out)
        fields = out._asdict()
        if NODE_LABELS in chunk:
            labels = chunk[NODE_LABELS].values[:, None]
            placed = fields["node_labels"] = empty(shape, labels.dtype)
            copy_labels(trees, counts, shape[1], places, (labels, placed.reshape(-1), placed.reshape(-1)))
            fields["node_mask"] = np.arange(shape[1]) < counts.sum(axis=0)[:, None]
        return PaddedTreeBatch(inner_sizes=tuple(inner_sizes), leaf_sizes=tuple(leaf_sizes), **fields)

    def _packed(self, chunk: Block, request: Request, trees: Picked, slots: np.ndarray) -> Batch:
        features, empty = chunk[FEATURES].values, request.empty
        inner_sizes, leaf_sizes = slots.tolist()
        inners, leaves = sum(inner_sizes), sum(leaf_sizes)
        if self._layout == "fixed":
            indices = 3 * (inners + leaves) if self._general else 2 * inners
            self._check_size((inners + leaves) * (features.strides[0] + 1) + indices * 8, chunk, trees)
        out = Levels(
            empty((inners, features.shape[1]), features.dtype),
            empty((leaves, features.shape[1]), features.dtype),
            empty((len(request.rows),), _INDEX),
            empty((inners,), _FLAG),
            empty((leaves,), _FLAG),
        )
        fields = {"inner_sizes": tuple(inner_sizes), "leaf_sizes": tuple(leaf_sizes), **out._asdict()}
        places, flags = np.empty((len(inner_sizes), PLACE), _INDEX), np.empty(inners + leaves + 1, _BYTE)
        if self._general:
            parents = fields["parents"] = empty((inners + leaves,), _INDEX)
            edges = fields["edges"] = empty((2, len(parents) - inner_sizes[0] - leaf_sizes[0]), _INDEX)
            arities = np.empty(len(parents), np.int32)
            fill_general(
                features, chunk[ARITY].values, trees, slots, places, flags, arities, out, parents, edges
            )
        else:
            children = fields["children"] = empty((inners, 2), _INDEX)
            fill_binary(features, chunk[LEAF].values, trees, slots, places, flags, out, children)
        if NODE_LABELS in chunk:
            labels = chunk[NODE_LABELS].values[:, None]
            of_inner = fields["inner_labels"] = empty((inners,), labels.dtype)
            of_leaves = fields["leaf_labels"] = empty((leaves,), labels.dtype)
            copy_labels(trees, slots, 0, places, (labels, of_inner, of_leaves))
        return (GeneralTreeBatch if self._general else PackedTreeBatch)(**fields)

    def _check_size(self, size: int, chunk: Block, trees: Picked) -> None:
        """Refuse a batch past the limit, and name its deepest binary tree or its largest general one."""

        def cause() -> str:
            offsets, unit = (trees.offsets, "nodes") if self._general else (trees.level_offsets, "levels")
            number, length = _longest(chunk, trees.rows, offsets)
            batch = "a padded batch (the default layout)" if self._layout == "padded" else "a fixed batch"
            return f"{self._place(number)}: with this tree of {length:,} {unit}, {batch}"

        check_batch_bytes(size, cause, 'Use layout="packed" or a smaller batch_size.')

    def _check_fit(self, chunk: Block, trees: Picked, counts: np.ndarray, slots: np.ndarray) -> None:
        features, theirs = chunk[FEATURES].values, self._like.leaves
        if (features.shape[1], features.dtype.kind == "f") != (theirs.shape[1], theirs.is_floating_point()):
            raise DataError(
                f"the trees do not fit like=: a node has {features.shape[1]} features of {features.dtype} "
                f"here, and {theirs.shape[1]} of {theirs.dtype} there"
            )
        if counts.shape[1] > slots.shape[1]:
            number, depth = _longest(chunk, trees.rows, trees.level_offsets)
            raise DataError(
                f"{self._place(number)}: the tree does not fit like=: it has {depth:,} levels, and there is "
                f"room for {slots.shape[1]:,}. {_TAKE_LARGER}"
            )
        if (level := first_overflow(counts, slots, self._general)) >= 0:
            inner, leaves = counts[:, level] if level < counts.shape[1] else (0, 0)
            raise DataError(
                f"the trees do not fit like=: level {level} has {inner:,} inner nodes and {leaves:,} leaves, "
                f"for {slots[0, level]:,} and {slots[1, level]:,} slots"
                f"{', some of which padding needs' * self._general}. {_TAKE_LARGER}"
            )


def _slots_of_like(like: Any, general: bool) -> np.ndarray:
    """The slots of a user's batch, checked for all that the kernels rely on."""
    if not isinstance(like, GeneralTreeBatch if general else PackedTreeBatch) or like.layout != "fixed":
        sort = "trees given by parents" if general else "binary trees"
        raise ValueError(f'like must be a batch of {sort} in the layout "fixed", not {like!r}')
    slots = np.array([like.inner_sizes, like.leaf_sizes], np.int64)
    if slots[0, 0] < len(like.ids) or slots[0, -1] or min(like.leaf_sizes) < 1:
        raise ValueError("the sizes of like are not those of a fixed batch")
    return slots


def _longest(chunk: Block, rows: np.ndarray, offsets: np.ndarray) -> tuple[int, int]:
    """The id and the length of the longest run among these rows."""
    lengths = offsets[rows + 1] - offsets[rows]
    return chunk["ids"][rows[lengths.argmax()]], lengths.max()
