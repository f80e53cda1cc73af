"""The collator: from a chunk's fields to a batch's, in each layout."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from loader.errors import DataError
from loader.fields.batch import Batch, Request
from loader.fields.block import IDS, Block, offsets_of
from loader.fields.gathering import Runs, gather_into, mark
from loader.fields.limits import check_batch_bytes
from loader.fields.schema import Axis, Field, Schema

Arrays = dict[str, Any]


class Collator:
    """Builds one loader's batches, on any thread.

    Args:
        like: a fixed batch whose shapes to take, or `None`.
        place: names an example by its id, for errors.
    """

    def __init__(self, schema: Schema, layout: str, like: Batch | None, place: Callable[[int], str]) -> None:
        if like is not None:
            check_like(schema, like)
        self._example = schema.example
        self._packed = layout == "packed"
        self._class = schema.packed if self._packed else schema.padded
        self._place = place
        self._per_example = schema.on(None)
        self._grouped = [field for field in schema.fields if field.group]
        self._axes = [(axis, schema.on(axis), _slots(axis, layout, like)) for axis in schema.axes]

    def __call__(self, chunk: Block, request: Request) -> Batch:
        return self._class(**self.arrays(chunk, request))

    def arrays(self, chunk: Block, request: Request) -> Arrays:
        """The batch's fields by name."""
        rows, real, _, _, empty = request
        arrays: Arrays = {}
        for axis, fields, slots in self._axes:
            runs = Runs.of(chunk[fields[0].name].offsets, rows, real)
            if self._packed:
                arrays |= _packed(axis, fields, runs, chunk, request)
            else:
                arrays |= self._padded(axis, fields, slots, runs, chunk, request)
        for field in self._per_example:
            out = empty((len(rows), *field.shape), field.dtype)
            arrays[field.name] = gather_into(chunk[field.name], rows, real, out)
        for field in self._grouped:
            arrays.setdefault(field.group, {})[field.key] = arrays.pop(field.name)
        return arrays

    def _padded(
        self, axis: Axis, fields: list[Field], fixed: int | None, runs: Runs, chunk: Block, request: Request
    ) -> Arrays:
        longest = int(runs.counts.max())
        slots = fixed or max(longest, 1)

        def culprit() -> str:
            return self._place(chunk[IDS][request.rows[runs.counts.argmax()]])

        if longest > slots:
            raise DataError(
                f"{culprit()}: the {self._example} does not fit like=: it has {longest:,} {axis.name}, for "
                f"{slots:,} slots. To keep {axis.first}, open {axis.dataset} with {axis.keyword}={slots}."
            )
        slot_bytes = 1 + sum(field.width * np.dtype(field.dtype).itemsize for field in fields)
        check_batch_bytes(
            len(runs.counts) * slots * slot_bytes,
            lambda: ("" if fixed else f"{culprit()}: ") + f"a batch with {slots:,} slots a {self._example}",
            f'Use layout="packed", or a smaller {axis.keyword} or batch_size.',
        )
        mask = request.empty((len(runs.counts), slots), np.bool_)
        mark(runs.counts, mask)
        padded = {field.name: runs.padded(chunk[field.name].values, slots, request.empty) for field in fields}
        return {axis.mask: mask, **padded}


def _packed(axis: Axis, fields: list[Field], runs: Runs, chunk: Block, request: Request) -> Arrays:
    offsets = offsets_of(runs.counts)
    arrays = {axis.offsets: offsets}
    if axis.index:
        arrays[axis.index] = np.repeat(np.arange(len(runs.counts)), runs.counts)
    for field in fields:
        source = chunk[field.name].values
        out = request.empty((int(offsets[-1]), *field.shape), source.dtype)
        arrays[field.name] = runs.copy(source, offsets, out).astype(field.dtype, copy=False)
    return arrays


def _slots(axis: Axis, layout: str, like: Batch | None) -> int | None:
    """The length that an axis is padded to, if that is the same in every batch."""
    if like is not None:
        return int(getattr(like, axis.mask).shape[1])
    if layout == "fixed" and axis.max_length is None:
        raise ValueError(f'layout="fixed" needs a number of slots: open {axis.dataset} with {axis.keyword}=')
    return axis.max_length if layout == "fixed" else None


def check_like(schema: Schema, like: Batch) -> None:
    """Refuse a batch that has other fields than the schema, or fields of another shape."""
    if not isinstance(like, schema.padded):
        raise ValueError(f"like must be a batch of {schema.contents}, not {like!r}")
    theirs: Arrays = {}
    for name in vars(like).keys() & _declared(schema.padded) - {axis.mask for axis in schema.axes}:
        value = getattr(like, name)
        grouped = isinstance(value, Mapping)
        theirs |= {f"{name}.{key}": item for key, item in value.items()} if grouped else {name: value}
    ours = {field.name: field for field in schema.fields}
    for name in [*ours, *sorted(theirs.keys() - ours.keys())]:
        field, tensor = ours.get(name), theirs.get(name)
        wanted = field.shape if field else (0,)
        found = (0,) if tensor is None else tuple(tensor.shape[2 if field and field.axis else 1 :])
        if found != wanted and math.prod(found) + math.prod(wanted):
            raise DataError(
                f"the {schema.example}s do not fit like=: they have {_size(wanted)} {name}, "
                f"and it has {_size(found)}"
            )


def _declared(cls: type[Batch]) -> set[str]:
    """The fields that a class adds to those of every batch. A user may have put others into an instance."""
    return {name for base in cls.__mro__ if base is not Batch for name in inspect.get_annotations(base)}


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "1"
