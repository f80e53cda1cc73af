"""What every batch has, the request for one, and batches as pytrees."""

import copy
import dataclasses
import json
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.utils import _pytree as pytree

from loader.fields import lengths

# Under this key, a built-in kind may return per-item "labels" and "columns", whose names are reserved.
HEADER = "<header>"
# The unsigned types that torch lacks many kernels for, each with the signed type of its size. Event and run
# numbers often have them.
UNSIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class _Fields:
    """A batch's own fields, as `dataclasses.fields` looks for them. `ids` is first, since its length is B."""

    def __get__(self, batch: "Batch | None", owner: type) -> dict[str, Any] | None:
        if batch is None:  # A subclass that is declared a dataclass inherits nothing.
            return None
        return {name: _field(name) for name in sorted(vars(batch), key="ids".__ne__)}


@cache
def _field(name: str) -> Any:
    (field,) = dataclasses.fields(dataclasses.make_dataclass("One", ["field"]))
    field.name = name
    return field


class Batch:
    """A batch of B rows. Each kind adds its own fields, given here as keywords.

    Every subclass is a pytree. Tensors are its leaves; numbers, text and tuples of those are its structure.

    Attributes:
        ids: int64 (B,), each example's id; -1 in a filler row.
        labels: (B, ...), int64 for classes, 0 in a filler row; `None` without labels.
        weights: float32 (B,), 1 by default, 0 in a filler row.
        mask: bool (B,), false in a filler row.
        columns: the kept columns by name, each (B,). Text and dates are numpy arrays on the host.
        layout: "padded", "packed" or "fixed".
    """

    ids: torch.Tensor
    labels: torch.Tensor | None
    weights: torch.Tensor
    mask: torch.Tensor
    columns: dict[str, Any]
    layout: str

    # Fields that ride along in the pytree without being part of its structure.
    _outside_structure = frozenset[str]()

    # Lightning looks into dataclasses, but not into pytrees, for a batch's size and to change its precision.
    __dataclass_fields__ = _Fields()
    __dataclass_params__ = vars(dataclasses.make_dataclass("Plain", [], repr=False, eq=False))[
        "__dataclass_params__"
    ]

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _register(cls)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """This batch with every tensor on `device`."""
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def __repr__(self) -> str:
        shapes = (f"{name}={tuple(v.shape)}" for name, v in vars(self).items() if hasattr(v, "shape"))
        return f"{type(self).__name__}({', '.join(shapes)})"

    def _tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in pytree.tree_leaves(self) if isinstance(leaf, torch.Tensor)]

    def _map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        """A new batch, with `change` applied to each tensor and each host container copied."""

        def apply(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return change(value)
            return value.copy() if hasattr(value, "copy") else value

        mapped = map_leaves(apply, self)
        if masks := {name: mask for name, mask in mapped._item_masks().items() if not mask.is_cpu}:
            lengths.carry(self._item_masks(), masks)
        return mapped

    def _item_masks(self) -> dict[str, torch.Tensor]:
        """The (B, L) mask of each padded axis of items, if `by_size` can cut this batch into parts."""
        return {}


class Request(NamedTuple):
    """One batch to build. `Kind.build` receives it.

    Attributes:
        rows: int64 (B,), rows of the chunk. A filler repeats a real row.
        real: how many of them, from the start, are not fillers.
        epoch: the epoch's number.
        number: the batch's number in its epoch.
        empty: `empty(shape, dtype)`, like numpy's. On a GPU its memory is pinned, which saves a copy.
    """

    rows: np.ndarray
    real: int
    epoch: int
    number: int
    empty: Callable[[tuple[int, ...], Any], np.ndarray]


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Rebuild batches, dataclasses and pytrees, with `change` applied to all in them but plain values."""
    if type(value) in _ARRAYS:
        return change(value)
    if is_constant(value):
        return value
    if type(value) is dict:
        return {name: map_leaves(change, item) for name, item in value.items()}
    if isinstance(value, dict):
        mapped = copy.copy(value)
        for name, item in value.items():
            mapped[name] = map_leaves(change, item)
        return mapped
    if isinstance(value, Batch):
        batch = object.__new__(type(value))
        vars(batch).update(map_leaves(change, vars(value)))
        return batch
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for name in (member.name for member in dataclasses.fields(value)):
            object.__setattr__(record, name, map_leaves(change, getattr(value, name)))
        return record
    if pytree.tree_is_leaf(value):
        return change(value)
    return pytree.tree_map(partial(map_leaves, change), value, is_leaf=lambda item: item is not value)


@dataclasses.dataclass(frozen=True)
class Structure:
    """All of a batch but its leaves. Arrays that torch cannot hold ride along, and are not compared."""

    names: tuple[str, ...]
    constants: tuple[tuple[str, Any], ...]
    host_fields: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    host_columns: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)


_ARRAYS = (np.ndarray, torch.Tensor)
_PLAIN = frozenset((type(None), bool, int, float, str))


def is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return _PLAIN.issuperset(map(type, value)) or all(map(is_constant, value))
    return type(value) in _PLAIN


def _stays_on_host(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "biufc"


def _flatten(batch: Batch) -> tuple[list[Any], Structure]:
    children: dict[str, Any] = {}
    constants, host_fields, host_columns = [], {}, {}
    # torch.export replaces names as text, in this order, so `inner_mask` must come before `inner`.
    for name in sorted(vars(batch), reverse=True):
        value = getattr(batch, name)
        if isinstance(value, torch.Tensor):
            children[name] = value
        elif _stays_on_host(value) or name in batch._outside_structure:
            host_fields[name] = value
        elif is_constant(value):
            constants.append((name, value))
        elif name == "columns" and isinstance(value, dict):
            host_columns = {key: column for key, column in value.items() if _stays_on_host(column)}
            children[name] = {key: column for key, column in value.items() if key not in host_columns}
        else:
            children[name] = value
    return list(children.values()), Structure(tuple(children), tuple(constants), host_fields, host_columns)


def _flatten_with_keys(batch: Batch) -> tuple[list[tuple[Any, Any]], Structure]:
    children, structure = _flatten(batch)
    return list(zip(map(pytree.GetAttrKey, structure.names), children, strict=True)), structure


def _unflatten(cls: type[Batch], children: Iterable[Any], structure: Structure) -> Batch:
    fields = dict(zip(structure.names, children, strict=True)) | dict(structure.constants)
    if not torch.compiler.is_exporting():  # A program would keep the text of its example for ever.
        fields |= structure.host_fields
        if structure.host_columns:
            fields["columns"] = fields["columns"] | structure.host_columns
    batch = object.__new__(cls)
    for name, value in fields.items():  # torch 2.11 cannot trace an update of `vars(batch)`.
        object.__setattr__(batch, name, value)
    return batch


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _register(cls: type[Batch]) -> None:
    # Saved programs hold this name, so ours leave out the module, which is free to move.
    module = "loader" if cls.__module__.startswith("loader.") else cls.__module__
    if module == "loader":  # They are plain holders of fields, so `torch.load` may make them.
        torch.serialization.add_safe_globals([cls])
    pytree.register_pytree_node(
        cls,
        _flatten,
        partial(_unflatten, cls),
        serialized_type_name=f"{module}.{cls.__qualname__}",
        to_dumpable_context=lambda structure: json.dumps((structure.names, structure.constants)),
        from_dumpable_context=lambda text: Structure(*_as_tuples(json.loads(text))),
        flatten_with_keys_fn=_flatten_with_keys,
    )


_register(Batch)
