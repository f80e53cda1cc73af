"""The Python values that a step depends on, which a graph would freeze.

They are found by following the names in the step's code: its closure and globals, their attributes, and
the functions and methods among those.
"""

import inspect
import operator
import random
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import starmap
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from loader.replay.names import ANY, SELF, is_library, names_in
from loader.replay.snapshot import MOST_ITEMS, PLAIN, SEQUENCES, Snapshot

_OF_A_MODULE = {"training", "_parameters", "_buffers", "_modules"}
_OF_A_MODULE |= {"_forward_pre_hooks", "_forward_hooks", "_backward_hooks"}

Getter = Callable[[Any, str, None], Any]


class Watch:
    """Where those values are, and a snapshot of them.

    Attributes:
        parameters: the tensors among them that gather gradients, by `id`.
        objects: the objects that were reached, by `id`. Holding them keeps those ids unique.
    """

    def __init__(self, step: Callable[..., Any], optimizer: torch.optim.Optimizer | None) -> None:
        self.parameters: dict[int, torch.Tensor] = {}
        self.objects: dict[int, Any] = {}
        self._named: defaultdict[str, set[str]] = defaultdict(set)  # The attributes in use, by owner.
        self._found: dict[tuple[int, str], tuple[Getter, Any, str, str]] = {}
        self._named["optimizer"].update(["step"] if optimizer else [])
        known = -1
        while known != (known := sum(map(len, self._named.values()))):  # New names may lead further.
            self._seen: set[tuple[int, str]] = set()
            self._pending: deque[tuple[Any, str, str]] = deque([(step, "step", "step")])
            self._pending.append((optimizer, "optimizer", "optimizer"))
            while self._pending:
                self._visit(*self._pending.popleft())
        self._places = [(get, holder, key, None) for get, holder, key, _ in self._found.values()]
        self._snapshot = Snapshot(self.values(), [label for *_, label in self._found.values()])

    def changed(self) -> str | None:
        """The name of a value that is no longer what it was."""
        return self._snapshot.changed(self.values())

    def values(self) -> list[Any]:
        return list(starmap(operator.call, self._places))

    def restore(self, values: list[Any]) -> None:
        """Bind each name to what an earlier call of `values` gave for it."""
        for (get, holder, key, _), old, new in zip(self._places, values, self.values(), strict=True):
            if new is old:
                continue
            if get is dict.get:
                holder[key] = old
                continue
            with suppress(AttributeError):  # A read-only number may be a new object at each reading.
                setattr(holder, "cell_contents" if get is _contents else key, old)

    def _watch(self, get: Getter, holder: Any, key: str, label: str, name: str | None = None) -> None:
        self._found.setdefault((id(holder), key), (get, holder, key, label))
        self._pending.append((get(holder, key, None), name or key, label))

    def _visit(self, value: Any, name: str, label: str) -> None:
        """`name` is what the code calls the value, and `label` what a warning calls it."""
        if type(value) in PLAIN or isinstance(value, np.ndarray) or (id(value), name) in self._seen:
            return
        self._seen.add((id(value), name))
        if isinstance(value, torch.Tensor):
            if value.requires_grad and value.is_leaf:
                self.parameters[id(value)] = value
        elif isinstance(value, dict):
            self._items(value, label, name in ("_modules", "_parameters", "_buffers"))
        elif isinstance(value, SEQUENCES):
            self._items(value, label, named=False)
        else:
            self.objects[id(value)] = value
            self._object(value, name, label)

    def _items(self, items: Any, label: str, named: bool) -> None:
        if named:
            self._pending.extend(
                (item, key, f"{label.rpartition('.')[0]}.{key}") for key, item in items.items()
            )
        elif len(items) <= MOST_ITEMS:
            values = items.values() if isinstance(items, dict) else items
            self._pending.extend((item, ANY, f"{label}[...]") for item in values)

    def _object(self, value: Any, name: str, label: str) -> None:
        wanted = self._named[name] | self._named[ANY]
        if isinstance(value, FunctionType):
            self._function(value, label, method=False)
            self._attributes(value, wanted & vars(value).keys(), label)
        elif isinstance(value, MethodType | BuiltinMethodType):
            owner = value.__self__
            if isinstance(function := getattr(value, "__func__", None), FunctionType):
                self._attributes(owner, self._function(function, label, method=True), "self")
            if isinstance(owner, random.Random | np.random.RandomState | np.random.Generator):
                self._watch(getattr, value, "__self__", label)
            elif not isinstance(owner, ModuleType):
                self._pending.append((owner, ANY, "self"))
        elif isinstance(value, partial):
            for part in ("func", "args", "keywords"):
                self._watch(getattr, value, part, label)
        elif isinstance(value, ModuleType) and is_library(value.__name__):
            members = vars(value)
            self._pending.extend((members[key], key, f"{label}.{key}") for key in wanted & members.keys())
        elif isinstance(value, torch.optim.Optimizer):
            if "step" in wanted:
                self._watch(getattr, value, "state", f"{label}.state")
            if wanted & {"step", "param_groups"}:
                self._watch(getattr, value, "param_groups", f"{label}.param_groups")
            self._pending.extend((group["params"], ANY, label) for group in value.param_groups)
        elif isinstance(value, torch.nn.Module):
            self._attributes(value, wanted | _OF_A_MODULE | {"forward", "__call__"}, label)
        elif not type(value).__module__.startswith(__package__):
            self._attributes(value, wanted | {"__call__", "__getitem__", "__enter__"}, label)

    def _function(self, function: FunctionType, label: str, method: bool) -> set[str]:
        """Follow a function, and return the attributes that it names on `self`."""
        names, own = names_in(function, method), set()
        wrapped = getattr(function, "__wrapped__", None)
        if method and isinstance(wrapped, FunctionType):
            own = self._function(wrapped, label, method)
        else:
            self._pending.append((wrapped, ANY, label))
        if not is_library(function.__globals__.get("__name__")):
            for owner, attribute in names.attributes:
                self._named[owner].add(attribute)
            for name in names.globals & function.__globals__.keys():
                self._watch(dict.get, function.__globals__, name, name)
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                self._watch(_contents, cell, name, name)
            for defaults in ("__defaults__", "__kwdefaults__"):
                if getattr(function, defaults):
                    self._watch(getattr, function, defaults, f"a default of {function.__name__}")
        return own | {attribute for owner, attribute in names.attributes if owner == SELF}

    def _attributes(self, value: Any, wanted: set[str], label: str) -> None:
        """Watch these attributes, and those that the methods among them name in turn."""
        is_class = isinstance(value, type)
        classes = value.__mro__ if is_class else type(value).__mro__
        own = {} if is_class else getattr(value, "__dict__", {})
        pending, done = set(wanted), {"__class__", "__dict__", "__init__"}
        while pending := pending - done:
            done.add(key := pending.pop())
            members = [
                vars(base)[key] for base in classes if base is not torch.nn.Module and key in vars(base)
            ]
            if key in own or any(map(_is_data, members[:1])):
                self._watch(getattr, value, key, f"{label}.{key}")
            for member in members:
                function = (
                    member.fget if isinstance(member, property) else getattr(member, "__func__", member)
                )
                if isinstance(function, FunctionType):
                    pending |= self._function(
                        function, f"{label}.{key}", not isinstance(member, staticmethod)
                    )


def _is_data(member: Any) -> bool:
    """Whether a member of a class can be read without running code."""
    return isinstance(member, MemberDescriptorType) or inspect.getattr_static(member, "__get__", None) is None


def _contents(cell: Any, name: str, default: None) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return default
