"""What a graph would keep of some Python values, and a quick check that they are still the same."""

import enum
import pickle
import random
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, compress
from operator import attrgetter, methodcaller
from types import MethodType
from typing import Any

import numpy as np
import torch

from loader.runtime.device import is_gpu

# Of a larger container or array, only the identity and size are watched.
MOST_ITEMS = 1024
PLAIN = frozenset((type(None), bool, int, float, str, bytes, complex, range, torch.dtype, torch.device))
SEQUENCES = (list, tuple, deque, set, frozenset)

Probe = Callable[[Any], Any]

_DEEPEST = 5
_ON_GPU = (id, torch.Tensor.data_ptr, attrgetter("requires_grad"))
_ON_HOST = (attrgetter("device", "shape"), torch.Tensor.tolist)
_ARRAY = (attrgetter("shape"), methodcaller("tobytes"))


class Snapshot:
    """A record of some values that holds no tensor and no container, so that replaced ones can be freed.

    A probe is a function, such as `len` or `id`, whose result is recorded for a value. The check comes before
    every replay, so it must be quick: each probe is mapped over all the values that it suits, and the items
    of all containers make one nested snapshot.
    """

    def __init__(self, values: list[Any], labels: list[str], depth: int = 0) -> None:
        self._labels = labels
        opened = [_has_items(value) and depth < _DEEPEST for value in values]
        probes = [(type, *_probes(*pair)) for pair in zip(values, opened, strict=True)]
        self._readings: list[tuple[Probe, list[bool], list[Any]]] = []
        for probe in dict.fromkeys(chain(*probes)):
            suited = [probe in own for own in probes]
            self._readings.append((probe, suited, list(map(probe, compress(values, suited)))))
        self._dicts = [is_open and isinstance(v, dict) for v, is_open in zip(values, opened, strict=True)]
        self._lists = [is_open and not is_dict for is_open, is_dict in zip(opened, self._dicts, strict=True)]
        owners = [
            label
            for sort in (self._dicts, self._lists)
            for value, label in compress(zip(values, labels, strict=True), sort)
            for _ in value
        ]
        self._inner = Snapshot(self._items(values), owners, depth + 1) if owners else None

    def changed(self, values: list[Any]) -> str | None:
        """The label of a value that is not what it was. Types come first, so the other probes fit."""
        for probe, suited, before in self._readings:
            now = list(map(probe, compress(values, suited)))
            if now != before:
                each = zip(compress(self._labels, suited), now, before, strict=True)
                return next(label for label, new, old in each if new is not old and new != old)
        return self._inner.changed(self._items(values)) if self._inner else None

    def _items(self, values: list[Any]) -> list[Any]:
        return list(chain(*map(dict.values, compress(values, self._dicts)), *compress(values, self._lists)))


def _has_items(value: Any) -> bool:
    return isinstance(value, (dict, *SEQUENCES)) and 0 < len(value) <= MOST_ITEMS


def _probes(value: Any, opened: bool) -> tuple[Probe, ...]:
    """The functions whose results stand for a value. The items of an `opened` container are seen apart."""
    if type(value) in PLAIN or isinstance(value, enum.Enum | MethodType):
        return (_itself,)
    if type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided:
        if is_gpu(value.device):
            return _ON_GPU
        return _ON_HOST if value.is_cpu and value.numel() <= MOST_ITEMS else (id,)
    if opened and isinstance(value, dict) and PLAIN.issuperset(map(type, value)):
        return (tuple,)  # Its keys.
    if isinstance(value, (dict, *SEQUENCES)):
        return (len,) if opened or not value else (id, len)
    if isinstance(value, np.ndarray | np.generic) and value.size <= MOST_ITEMS:
        return _ARRAY
    if isinstance(value, Iterator | random.SystemRandom):
        return (_never_the_same,)
    if isinstance(value, random.Random):
        return (random.Random.getstate,)
    return (pickle.dumps,) if isinstance(value, np.random.RandomState | np.random.Generator) else (id,)


def _itself(value: Any) -> Any:
    return value


def _never_the_same(value: Any) -> object:
    """The probe for iterators and the like, whose state cannot be read and so counts as changed."""
    return object()
