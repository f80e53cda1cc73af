"""The Python call that opens some files. The command runs just the call that it prints."""

import inspect
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import loader
from loader.dataset import Dataset


class KindInfo(NamedTuple):
    """A value of `--kind`.

    Attributes:
        described: what error messages call such data.
        examples, timed: what `convert` and `bench` call its examples.
    """

    dataset: type[Dataset]
    described: str
    examples: str
    timed: str

    @property
    def keywords(self) -> Collection[str]:
        return inspect.signature(self.dataset).parameters.keys() - {"source"}


KINDS = {
    "jets": KindInfo(loader.Jets, "jets that are clustered", "trees", "jets"),
    "particles": KindInfo(loader.Particles, "jets as particles", "jets", "jets"),
    "trees": KindInfo(loader.Trees, "ready-made trees", "trees", "jets"),
    "table": KindInfo(loader.Table, "a table", "rows", "rows"),
    "series": KindInfo(loader.GraphSeries, "a graph series", "windows", "windows"),
    "factors": KindInfo(loader.FactorGraph, "a factor graph", "variables", "variables"),
}


@dataclass(frozen=True)
class Call:
    """`kind` is a key of `KINDS`. `notes` explain the options that the command chose by itself."""

    kind: str
    source: Any
    options: dict[str, Any]
    head: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def info(self) -> KindInfo:
        return KINDS[self.kind]

    def adding(self, *notes: str, **options: Any) -> "Call":
        return replace(self, options={**self.options, **options}, notes=(*self.notes, *notes))

    def open(self) -> Any:
        dataset = self.info.dataset(self.source, **self.options)
        return dataset if self.head is None else dataset.head(self.head)

    def __str__(self) -> str:
        arguments = [repr(self.source), *(f"{name}={_literal(v)}" for name, v in self.options.items())]
        view = "" if self.head is None else f".head({self.head})"
        return f"loader.{self.info.dataset.__name__}({', '.join(arguments)}){view}"


def _literal(value: Any) -> str:
    if isinstance(value, tuple) and len(value) > 1:
        return f"({', '.join(map(_literal, value))})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
