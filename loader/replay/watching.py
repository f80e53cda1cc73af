"""The Python values that a step depends on, which a graph would freeze.

They are found by following the names in the step's code: its closure and globals, their attributes, and
the functions and methods among those.
"""

import enum
import inspect
import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from loader.engine.device import is_gpu
from loader.replay.reading import ANY, SELF, is_library, names_in

# Of a larger container or array, only the identity and size are watched.
_MOST_ITEMS = 1024
_DEEPEST = 5
_PLAIN = frozenset((type(None), bool, int, float, str, bytes, complex, range, torch.dtype, torch.device))
_SEQUENCES = (list, tuple, deque, set, frozenset)
_DICTS = (dict, OrderedDict)
_TENSORS = (torch.Tensor, torch.nn.Parameter)
_OF_A_MODULE = {"training", "_parameters", "_buffers", "_modules"}
_OF_A_MODULE |= {"_forward_pre_hooks", "_forward_hooks", "_backward_hooks"}

Getter = Callable[[Any, str, None], Any]


class Watch:
    """The values at one moment.

    Attributes:
        parameters: the tensors among them that gather gradients, by `id`.
        objects: the objects that were reached, by `id`. Holding them keeps those ids unique.
    """

    def __init__(self, step: Callable[..., Any], optimizer: torch.optim.Optimizer | None) -> None:
        self.parameters: dict[int, torch.Tensor] = {}
        self.objects: dict[int, Any] = {}
        self._named: defaultdict[str, set[str]] = defaultdict(set)
        self._found: dict[tuple[int, str], tuple[Getter, Any, str, str]] = {}
        self._named["optimizer"].update(["step"] if optimizer else [])
        known = -1
        while known != (known := sum(map(len, self._named.values()))):  # New names may lead further.
            self._seen: set[tuple[int, str]] = set()
            self._pending: deque[tuple[Any, str, str]] = deque([(step, "step", "step")])
            self._pending.append((optimizer, "optimizer", "optimizer"))
            while self._pending:
                self._visit(*self._pending.popleft())
        self._places = [
            (*place, _state(place[0](place[1], place[2], None))) for place in self._found.values()
        ]

    def changed(self) -> str | None:
        """The name of a value that is no longer what it was."""
        for get, holder, key, label, state in self._places:
            value = get(holder, key, None)
            if value is not state and _state(value) != state:
                return label
        return None

    def _watch(self, get: Getter, holder: Any, key: str, label: str, name: str | None = None) -> None:
        self._found.setdefault((id(holder), key), (get, holder, key, label))
        self._pending.append((get(holder, key, None), name or key, label))

    def _visit(self, value: Any, name: str, label: str) -> None:
        if type(value) in _PLAIN or isinstance(value, np.ndarray) or (id(value), name) in self._seen:
            return
        self._seen.add((id(value), name))
        if isinstance(value, torch.Tensor):
            if value.requires_grad and value.is_leaf:
                self.parameters[id(value)] = value
        elif isinstance(value, dict):
            self._items(value, label, name in ("_modules", "_parameters", "_buffers"))
        elif isinstance(value, _SEQUENCES):
            self._items(value, label, named=False)
        else:
            self.objects[id(value)] = value
            self._object(value, name, label)

    def _items(self, items: Any, label: str, named: bool) -> None:
        if named:
            self._pending.extend(
                (item, key, f"{label.rpartition('.')[0]}.{key}") for key, item in items.items()
            )
        elif len(items) <= _MOST_ITEMS:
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


def _state(value: Any, depth: int = 0) -> Any:
    """What a graph would keep of a value. It holds no tensor, so that replaced ones are freed."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind in _DICTS and not value:  # Most of a module's are empty.
        return None, 0
    if kind in _TENSORS and value.layout == torch.strided:
        if is_gpu(value.device):
            return id(value), value.data_ptr(), value.requires_grad
        return value.tolist() if value.is_cpu and value.numel() <= _MOST_ITEMS else id(value)
    if isinstance(value, torch.nn.Module):
        return id(value)
    if isinstance(value, (dict, *_SEQUENCES)):
        if len(value) > _MOST_ITEMS or depth == _DEEPEST:
            return id(value), len(value)
        return [_state(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)]
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes() if value.size <= _MOST_ITEMS else id(value)
    if isinstance(value, random.Random):
        return hash(value.getstate())
    if isinstance(value, np.random.RandomState | np.random.Generator):
        bits = (
            value.get_state(legacy=False)
            if isinstance(value, np.random.RandomState)
            else value.bit_generator.state
        )
        return _state(bits)
    if isinstance(value, Iterator):  # Its position cannot be seen, so it counts as changed.
        return object()
    return value if isinstance(value, enum.Enum | MethodType) else id(value)
