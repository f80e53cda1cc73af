"""What a run of a program leaves behind, and how two runs differ."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

# What a release raises for a name or keyword that it does not have, and the steps that depend on that.
_UNSUPPORTED = ("AttributeError", "TypeError", "NameError")
# torch gives this warning once in a process, in whichever program comes first.
_ONCE = "Sparse CSR tensor support is in beta"


class Array(NamedTuple):
    """A recorded array or tensor. `data` is its bytes or, for text, objects and records, its repr."""

    container: str
    dtype: str
    shape: tuple
    data: bytes | str

    def values(self):
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class Raised(NamedTuple):
    """An exception, or the end of the process."""

    type: str
    message: str

    def __str__(self):
        return f"{self.type}: {self.message}"


@dataclass
class Run:
    """`results` maps (number, source) of each step that was tried to `Raised`, or to its fields by path."""

    results: dict = field(default_factory=dict)
    warnings: set = field(default_factory=set)
    crash: Raised | None = None

    def batches(self):
        """How many batches were recorded."""
        recorded = (result for result in self.results.values() if not isinstance(result, Raised))
        return sum(path.endswith("<class>") for fields in recorded for path in fields)


class Difference(NamedTuple):
    """`aspect` is "raises", "missing", "added", "container", "dtype", "shape" or "values"."""

    step: str
    path: str
    aspect: str
    old: Any
    new: Any

    def __str__(self):
        place = f"result{self.path}"
        if self.aspect == "raises":
            return f"now raises {self.new}"
        if self.aspect in ("missing", "added"):
            return f"{place} is {self.aspect}: {_brief(self.old or self.new)}"
        if self.aspect != "values":
            old, new = getattr(self.old, self.aspect), getattr(self.new, self.aspect)
            return f"{place} had the {self.aspect} {old}, and now has {new}"
        if _are_numbers(self.old, self.new):
            old, new = self.old.values(), self.new.values()
            places = np.argwhere(_unequal(old, new))
            first = tuple(places[0].tolist())
            count = f"{len(places)} of {old.size} values differ"
            return f"{place}: {count}; at {first} it was {old[first]!r}, and is now {new[first]!r}"
        return f"{place} was {_brief(self.old)}, and is now {_brief(self.new)}"


def differences(old, new):
    """Yield each difference in the steps that ran in `old`. What raised there may do anything in `new`."""
    ran = {step: result for step, result in old.results.items() if not isinstance(result, Raised)}
    if new.crash and ran:
        yield Difference("the whole program", "", "raises", None, new.crash)
        return
    for step, before in ran.items():
        after = new.results.get(step)
        if isinstance(after, Raised):
            yield Difference(step[1], "", "raises", None, after)
        elif after is not None and after != before:  # It is `None` after an assignment that raised.
            yield from _in_fields(step[1], before, after)


def changed_warnings(old, new):
    if old.results.keys() == new.results.keys():  # A run that stops early misses the later warnings.
        for text in sorted(old.warnings ^ new.warnings):
            if _ONCE not in text:
                yield f"{'now' if text in new.warnings else 'no longer'} warns: {text}"


def changed_errors(old, new):
    for step, before in old.results.items():
        after = new.results.get(step)
        refused = isinstance(before, Raised) and before.type not in _UNSUPPORTED
        if refused and isinstance(after, Raised) and before != after:
            yield f"raised {before}; now raises {after}"


def _in_fields(step, before, after):
    for path, old in before.items():
        if path not in after:
            yield Difference(step, path, "missing", old, None)
        elif aspect := _aspect(old, after[path]):
            yield Difference(step, path, aspect, old, after[path])
    for path, new in after.items():
        if path not in before:
            yield Difference(step, path, "added", None, new)


def _aspect(old, new):
    if old == new:
        return None
    if isinstance(old, Array) and isinstance(new, Array):
        for aspect in ("shape", "dtype"):
            if getattr(old, aspect) != getattr(new, aspect):
                return aspect
        same = (
            not _unequal(old.values(), new.values()).any() if _are_numbers(old, new) else old.data == new.data
        )
        if same:
            return "container" if old.container != new.container else None
    return "values"


def _are_numbers(*recorded):
    return all(isinstance(item, Array) and isinstance(item.data, bytes) for item in recorded)


def _unequal(old, new):
    """All NaNs count as equal, and so do 0.0 and -0.0."""
    return (old != new) & ((old == old) | (new == new))


def _brief(value):
    if isinstance(value, Array):
        value = value.data if isinstance(value.data, str) else f"{value.dtype} {value.shape}"
    return value if len(value) <= 400 else f"{value[:400]}..."
