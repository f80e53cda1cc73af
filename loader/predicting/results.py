"""From the outputs of some batches to rows of the result."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from loader.columns.kind import ColumnKind
from loader.columns.values import from_kept
from loader.dataset import Dataset
from loader.errors import DataError, warn
from loader.fields.batch import Request
from loader.fields.block import IDS, KEPT, Block, offsets_of, take
from loader.fields.items import PARTICLES, Packed
from loader.files.memory import to_arrow

ID, FILE, ROW = "example_id", "source_file", "source_row"
# Outputs stay on their device up to these limits, so that the host seldom waits for it.
_MOST_ROWS, _MOST_BYTES = 2**16, 2**24
# With fewer slots, an output of as many values an item is likelier to be a vector than a row of pairs.
_FEWEST_FOR_PAIRS = 5
_WINDOWS_FIRST = "A series' batches have time first, but an output needs the windows first: transpose(0, 1)"


class _Output(NamedTuple):
    """The form of an output in the first batch. `axis` is its collection, or empty if it is per example."""

    axis: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    padded: bool


class Results:
    """Collects the outputs of consecutive batches of one chunk, until `table` hands them over."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._places = dataset._item_places()
        self._outputs: dict[str, _Output] | None = None
        self._chunk: Block = {}
        self._clear()

    def _clear(self) -> None:
        self._rows: list[np.ndarray] = []
        self._tensors: dict[str, list[torch.Tensor]] = {name: [] for name in self._outputs or ()}
        self._count = self._bytes = 0

    def is_due(self, chunk: Block) -> bool:
        """Whether `table` has to be called before a batch of this chunk is added."""
        full = self._count >= _MOST_ROWS or self._bytes >= _MOST_BYTES
        return bool(self._rows) and (full or chunk is not self._chunk)

    def add(self, chunk: Block, request: Request, batch: Any, function: Callable[[Any], Any]) -> None:
        """Run the function on a batch that was built for this request."""
        slots = {axis: _slots(batch, axis) for axis in self._places} | {"": (len(request.rows),)}
        outputs, self._chunk = function(batch), chunk
        if self._outputs is None:
            self._outputs = self._described(outputs, slots)
            self._clear()
        if not isinstance(outputs, Mapping) or outputs.keys() != self._outputs.keys():
            raise ValueError(f"the function must give the outputs {list(self._outputs)} for every batch")
        for name, (axis, shape, dtype, padded) in self._outputs.items():
            tensor, wanted = _as_tensor(name, outputs[name]), (*slots[axis], *shape)
            if tensor.shape != wanted or tensor.dtype != dtype:
                raise ValueError(
                    f"the output {name!r} is {tensor.dtype} {tuple(tensor.shape)}, where {dtype} {wanted} "
                    f"was expected, with a row for each {'slot of ' + repr(axis) if axis else 'example'}"
                    + self._advice(axis)
                )
            if request.real < len(request.rows) and (padded or not axis):
                tensor = tensor[: request.real]
            self._tensors[name].append(tensor.clone())  # The function may write to it again.
            self._bytes += tensor.nbytes
        self._rows.append(request.rows[: request.real])
        self._count += request.real

    def _described(self, outputs: Any, slots: Mapping[str, tuple[int, ...]]) -> dict[str, _Output]:
        if not isinstance(outputs, Mapping) or not all(isinstance(name, str) for name in outputs):
            raise TypeError(
                'the function must return a dict of tensors by name, such as {"score": model(batch)}, '
                f"not a {type(outputs).__name__}"
            )
        taken, described = self._own_columns(self._chunk, np.zeros(0, np.int64)), {}
        for name, output in outputs.items():
            if name in taken:
                raise ValueError(f"the result has a column {name!r} already; give that output another name")
            axis, dot, _ = name.partition(".")
            if dot and axis == PARTICLES and axis not in self._places:
                raise ValueError(f"the output {name!r} is for each particle, but only Particles has those")
            axis, tensor = axis if dot and axis in self._places else "", _as_tensor(name, output)
            if axis and self._places[axis].doubt:
                warn(self._places[axis].doubt)
            shape = tuple(tensor.shape[len(slots[axis]) :])
            if doubt := self._doubt(name, axis, tuple(tensor.shape), slots[axis]):
                warn(doubt)
            described[name] = _Output(axis, shape, tensor.dtype, len(slots[axis]) == 2)
        return described

    def _doubt(self, name: str, axis: str, shape: tuple[int, ...], slots: tuple[int, ...]) -> str:
        """A warning, if an output may be meant otherwise than it is taken."""
        is_square = shape[: len(slots) + 1] == (*slots, slots[-1]) and slots[-1] > 1
        if is_square and axis and slots[-1] >= _FEWEST_FOR_PAIRS:
            return (
                f"The output {name!r} may have a value for each pair of items, but only its first axis of "
                "items is put in stored order. Give a value for each item, such as its partner's position."
            )
        if is_square and self._dataset._time_first:
            return (
                f"Either of the first two axes of the output {name!r} could be the windows, and the first is "
                f"taken. {_WINDOWS_FIRST}. Another batch_size would tell the axes apart."
            )
        stem, dot, _ = name.partition(".")
        if dot and not axis and (close := get_close_matches(stem, self._places, 1, 0.8)):
            return f"The output {name!r} is taken as one for each example. Did you mean {close[0]!r}?"
        return ""

    def _advice(self, axis: str) -> str:
        if self._dataset._time_first:
            return f". {_WINDOWS_FIRST}"
        example = next(iter(self._places), "")
        return f'. A per-item output needs a name such as "{example}.score"' if example and not axis else ""

    def table(self) -> pa.Table:
        """The rows that were added since the last call, by ascending id."""
        rows = np.concatenate([np.zeros(0, np.int64), *self._rows])
        columns = self._own_columns(self._chunk, rows)
        for name, output in (self._outputs or {}).items():
            if output.axis:
                columns[name] = self._as_stored(output.axis, rows, to_arrow(self._real_items(name, output)))
            else:
                columns[name] = to_arrow(torch.cat(self._tensors[name]).cpu().numpy())
        self._clear()
        table = pa.table(columns)
        # Rows may be out of order, since a batch moves some examples, such as one-node trees, to its end.
        return table if (rows[1:] > rows[:-1]).all() else table.take(rows.argsort())

    def _real_items(self, name: str, output: _Output) -> np.ndarray:
        """Each batch's values without their padding, end to end."""
        offsets, found = self._chunk[self._places[output.axis].positions].offsets, []
        for rows, part in zip(self._rows, self._tensors[name], strict=True):
            counts = offsets[rows + 1] - offsets[rows]
            real = np.arange(part.shape[1]) < counts[:, None] if output.padded else slice(counts.sum())
            found.append(part.cpu().numpy()[real])
        return np.concatenate(found)

    def _as_stored(self, axis: str, rows: np.ndarray, items: pa.Array) -> pa.Array:
        """The items of these rows as lists, each item in its stored place and nulls between them."""
        places = self._places[axis]
        found = take({name: self._chunk[name] for name in (places.positions, places.lengths)}, rows)
        (positions, offsets), lengths = found[places.positions], found[places.lengths].astype(np.int64)
        examples = np.repeat(np.arange(len(rows)), np.diff(offsets))
        damaged = f"{self._dataset!r}: the store's positions of {axis!r} are damaged"
        if ((positions < 0) | (positions >= np.iinfo(np.int32).max)).any():
            raise DataError(damaged)
        np.maximum.at(lengths, examples, positions + 1)  # A store's lists lack the items that were cut.
        stored = offsets_of(lengths)
        index = np.full(stored[-1], -1)
        index[stored[examples] + positions] = np.arange(len(items))
        if np.count_nonzero(index >= 0) < len(items):  # Two items have one position.
            raise DataError(damaged)
        return pa.ListArray.from_arrays(stored.astype(np.int32), items.take(pa.array(index, mask=index < 0)))

    def _own_columns(self, chunk: Block, rows: np.ndarray) -> dict[str, pa.Array]:
        """The ids and origins, and the kept columns."""
        kind = self._dataset._selection.kind
        ids = chunk[IDS][rows] if chunk else rows
        if isinstance(kind, ColumnKind):
            numbers, file_rows = kind.first_places(ids)
            files = pa.array(kind.origins.files, pa.string()).take(to_arrow(numbers))
            kept = {
                name: from_kept(chunk[KEPT + name][rows], stored) if chunk else pa.array([], stored)
                for name, stored in kind.keep.items()
            }
        else:
            located = self._dataset.locate(ids)
            files = pa.array([file for file, _ in located], pa.string())
            file_rows = np.array([row for _, row in located], np.int64)
            names = [name for name in chunk if name.startswith(KEPT)]
            kept = {name.removeprefix(KEPT): to_arrow(chunk[name][rows]) for name in names}
        for axis, places in self._places.items():
            for name, (entry, kept_type) in places.kept.items() if chunk else ():
                items = from_kept(take({entry: chunk[entry]}, rows)[entry].values, kept_type)
                kept[name] = self._as_stored(axis, rows, items)
        columns = {ID: to_arrow(ids), FILE: files, ROW: to_arrow(file_rows.astype(np.int64))}
        if clash := kept.keys() & columns.keys():
            raise ValueError(
                f"the result has a column {min(clash)!r} of its own; keep that one under another name, "
                "with define="
            )
        return columns | kept


def _as_tensor(name: str, output: Any) -> torch.Tensor:
    if isinstance(output, np.ndarray) and output.dtype.kind in "biuf":
        return torch.from_numpy(output.copy())
    if not isinstance(output, torch.Tensor) or output.is_complex() or output.layout != torch.strided:
        found = f"a {type(output).__name__}" + (f" of {output.dtype}" if hasattr(output, "dtype") else "")
        raise TypeError(f"the output {name!r} must be a tensor, dense and of real numbers, not {found}")
    return output.float() if output.is_floating_point() and output.itemsize < 4 else output


def _slots(batch: Any, axis: str) -> tuple[int, ...]:
    """The dimensions that an axis of items takes in a batch: (n,) or (B, L)."""
    items = batch if axis == PARTICLES else batch.collections[axis]
    return tuple(items.features.shape[: 1 if isinstance(items, Packed) else 2])
