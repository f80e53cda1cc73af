"""The Python call that opens some files. The command runs just the call that it prints."""

import inspect
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import loader
from loader.dataset import Dataset


class Sort(NamedTuple):
    """A kind of data: its dataset, and what messages, `convert` and `bench` call it and its examples."""

    dataset: type[Dataset]
    described: str
    examples: str
    timed: str

    @property
    def keywords(self) -> Collection[str]:
        return inspect.signature(self.dataset).parameters.keys() - {"source"}


SORTS = {
    "jets": Sort(loader.Jets, "jets that are clustered", "trees", "jets"),
    "particles": Sort(loader.Particles, "jets as particles", "jets", "jets"),
    "trees": Sort(loader.Trees, "ready-made trees", "trees", "jets"),
    "table": Sort(loader.Table, "a table", "rows", "rows"),
    "series": Sort(loader.GraphSeries, "a graph series", "windows", "windows"),
    "factors": Sort(loader.FactorGraph, "a factor graph", "variables", "variables"),
}


@dataclass(frozen=True)
class Call:
    """`kind` is a key of `SORTS`. `notes` explain the options that the command chose by itself."""

    kind: str
    source: Any
    options: dict[str, Any]
    head: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def sort(self) -> Sort:
        return SORTS[self.kind]

    def adding(self, *notes: str, **options: Any) -> "Call":
        return replace(self, options={**self.options, **options}, notes=(*self.notes, *notes))

    def open(self) -> Any:
        dataset = self.sort.dataset(self.source, **self.options)
        return dataset if self.head is None else dataset.head(self.head)

    def __str__(self) -> str:
        arguments = [repr(self.source), *(f"{name}={_literal(v)}" for name, v in self.options.items())]
        view = "" if self.head is None else f".head({self.head})"
        return f"loader.{self.sort.dataset.__name__}({', '.join(arguments)}){view}"


def _literal(value: Any) -> str:
    if isinstance(value, tuple) and len(value) > 1:
        return f"({', '.join(map(_literal, value))})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
