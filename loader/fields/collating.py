"""The collator: from a chunk's fields to a batch's, in each layout."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from loader.errors import DataError
from loader.fields.batch import HEADER, Batch, Request
from loader.fields.block import IDS, Block, longest
from loader.fields.capacities import grown
from loader.fields.gathering import Runs, gather_into, mark, owners, shift_links
from loader.fields.items import is_packed
from loader.fields.limits import check_batch_bytes
from loader.fields.schema import Axis, Field, Role, Schema

Arrays = dict[str, Any]


class Collator:
    """Builds one loader's batches, on any thread.

    Args:
        like: a fixed batch whose shapes to take, or `None`.
        place: names an example by its id, for errors.
        capacities: for one packed shape, the usual number of items of each entry.
    """

    def __init__(
        self,
        schema: Schema,
        layout: str,
        like: Batch | None,
        place: Callable[[int], str],
        capacities: Mapping[str, int] | None = None,
    ) -> None:
        if like is not None:
            check_like(schema, like)
        self._example = schema.example
        self._packed = layout == "packed" or capacities is not None or (like is not None and is_packed(like))
        self._grows = capacities is not None
        self._class = schema.packed if self._packed else schema.padded
        self._place = place
        self._per_example = schema.on(None)
        self._row_bytes = sum(field.width * np.dtype(field.dtype).itemsize for field in self._per_example)
        self._axes = []
        for axis in schema.axes:
            fields = schema.on(axis)
            slots = _slots(axis, layout, like) if capacities is None else capacities.get(fields[0].name, 1)
            self._axes.append((axis, fields, slots))

    def __call__(self, chunk: Block, request: Request) -> Batch:
        return self._class(**self.arrays(chunk, request))

    def arrays(self, chunk: Block, request: Request) -> Arrays:
        """The batch's fields by name."""
        rows, real, _, _, empty = request
        arrays: Arrays = {}
        if real < len(rows):
            cause = f"a batch that is filled up to {len(rows):,} rows"
            check_batch_bytes(len(rows) * self._row_bytes, lambda: cause, "Use a smaller batch_size.")
        for axis, fields, slots in self._axes:
            runs = Runs.of(chunk[fields[0].name].offsets, rows, real)
            if self._packed:
                self._pack(axis, fields, slots, runs, chunk, request, arrays)
            else:
                self._pad(axis, fields, slots, runs, chunk, request, arrays)
        for field in self._per_example:
            out = empty((len(rows), *field.shape), field.dtype)
            gather_into(chunk[field.name], rows, real, out, field.fill)
            if self._packed and field.role is Role.LINK:
                _as_rows(field, out, np.arange(len(rows) + 1), chunk, request)
            field.put(arrays, out)
        return arrays

    def _pad(
        self,
        axis: Axis,
        fields: list[Field],
        fixed: int | None,
        runs: Runs,
        chunk: Block,
        request: Request,
        arrays: Arrays,
    ) -> None:
        most = max(runs.counts.tolist())
        slots = fixed or max(most, 1)

        def culprit() -> str:
            return self._place(chunk[IDS][request.rows[runs.counts.argmax()]])

        if most > slots:
            raise DataError(
                f"{culprit()}: the {self._example} does not fit like=: it has {most:,} {axis.name}, for "
                f"{slots:,} slots. To keep {axis.first}, open {axis.dataset} with {axis.keyword}={slots}."
            )
        slot_bytes = 1 + sum(field.width * _type(field, chunk).itemsize for field in fields)
        check_batch_bytes(
            len(runs.counts) * slots * slot_bytes,
            lambda: ("" if fixed else f"{culprit()}: ") + f"a batch with {slots:,} slots a {self._example}",
            f'Use layout="packed" (the default is "padded"), or a smaller {axis.keyword} or batch_size.',
        )
        arrays[axis.mask] = request.empty((len(runs.counts), slots), np.bool_)
        mark(runs.counts, arrays[axis.mask])
        for field in fields:
            field.put(
                arrays,
                _finished(field, runs.padded(chunk[field.name].values, slots, request.empty, field.fill)),
            )

    def _pack(
        self,
        axis: Axis,
        fields: list[Field],
        fixed: int | None,
        runs: Runs,
        chunk: Block,
        request: Request,
        arrays: Arrays,
    ) -> None:
        offsets = arrays[axis.offsets] = runs.offsets()
        real, counts = int(offsets[-1]), runs.counts
        if fixed is not None:
            if not self._grows and (real >= fixed or request.real == len(counts)):
                raise DataError(
                    f"the {self._example}s do not fit like=: they are {request.real:,} with {real:,} "
                    f"{axis.name}, and it has room for {len(counts) - 1:,} with {fixed - 1:,}. Take the "
                    "shape from a larger budget."
                )
            offsets[-1] = grown(fixed, real + 1)
        if axis.index:
            arrays[axis.index] = owners(offsets, request.empty)
            arrays["longest"] = longest(offsets) if fixed is None else int(offsets[-1])
        if axis.packed_mask or fixed is not None:
            flags = bytearray(b"\1") * real + bytes(int(offsets[-1]) - real)
            arrays[axis.mask] = np.frombuffer(flags, bool)
        for field in fields:
            out = runs.packed(chunk[field.name].values, offsets, request.empty, field.fill)
            if field.role is Role.LINK:
                _as_rows(field, out, offsets, chunk, request)
                if fixed is not None and field.fill == 0:  # Filler edges join the first filler node.
                    out[real:] = Runs.of(chunk[field.target].offsets, request.rows, request.real).counts.sum()
            field.put(arrays, _finished(field, out))


def _as_rows(field: Field, out: np.ndarray, offsets: np.ndarray, chunk: Block, request: Request) -> None:
    """Turn links from places in their example into rows of the packed batch. `offsets` are those of `out`."""
    shift_links(out.reshape(-1), offsets * field.width, chunk[field.target].offsets, request.rows)


def _type(field: Field, chunk: Block) -> np.dtype:
    return np.dtype(chunk[field.name].values.dtype if field.dtype is None else field.dtype)


def _finished(field: Field, out: np.ndarray) -> np.ndarray:
    if field.transposed:
        return out.swapaxes(-1, -2).copy()
    return out if field.dtype is None else out.astype(field.dtype, copy=False)


def _slots(axis: Axis, layout: str, like: Batch | None) -> int | None:
    """The length that an axis is padded to, or its packed items, if that is the same in every batch."""
    if like is not None:
        return int(getattr(like, axis.mask).shape[-1])
    if layout == "fixed" and axis.max_length is None:
        raise ValueError(f'layout="fixed" needs a number of slots: open {axis.dataset} with {axis.keyword}=')
    return axis.max_length if layout == "fixed" else None


def check_like(schema: Schema, like: Batch) -> None:
    """Refuse a batch that has other fields than the schema, or fields of another shape."""
    packed = is_packed(like)
    if not isinstance(like, schema.packed if packed else schema.padded):
        raise ValueError(f"like must be a batch of {schema.contents}, not {like!r}")
    ours = {".".join(field.path).removeprefix(f"{HEADER}.") or field.name: field for field in schema.fields}
    theirs: Arrays = {}
    for name in {*schema.optional, *(path.partition(".")[0] for path in ours)}:
        value = getattr(like, name, None)
        theirs |= (
            {f"{name}.{key}": item for key, item in value.items()}
            if isinstance(value, Mapping)
            else {name: value}
        )
    others = (
        name for name in sorted(theirs.keys() - ours.keys()) if name.partition(".")[0] in schema.optional
    )
    for name in [*ours, *others]:
        field, tensor = ours.get(name), theirs.get(name)
        wanted, found = field.shape if field else (0,), (0,)
        if tensor is not None:
            shape = tensor.mT.shape if field and field.transposed else tensor.shape
            found = tuple(shape[2 if field and field.axis and not packed else 1 :])
        if found != wanted and math.prod(found) + math.prod(wanted):
            raise DataError(
                f"the {schema.example}s do not fit like=: they have {_size(wanted)} {schema.prefix}{name}, "
                f"and it has {_size(found)}"
            )


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "1"
