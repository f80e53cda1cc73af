"""The Python call that opens some files. The command runs just the call that it prints."""

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import loader
from loader.dataset import Dataset


class KindInfo(NamedTuple):
    """A value of `--kind`.

    Attributes:
        described: what error messages call such data.
        examples, timed: the plural for its examples in the output of `convert`, and of `bench`.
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
class Nested:
    """A call among a dataset's options, such as `loader.Collection(...)`. Its `repr` is its source."""

    module: str
    function: Callable[..., Any]
    arguments: Sequence[Any]
    options: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"{self.module}.{self.function.__name__}({_listed(self.arguments, self.options)})"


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
        dataset = self.info.dataset(self.source, **_evaluated(self.options))
        return dataset if self.head is None else dataset.head(self.head)

    def __str__(self) -> str:
        return f"loader.{self.info.dataset.__name__}({_listed([self.source], self.options)}){self._view}"

    def reopening(self) -> str:
        """The `reopen` call for the same files, with the options that a recipe does not hold."""
        again: dict[str, Any]
        again = {name: self.options[name] for name in ("graph", "skip_factors") if name in self.options}
        cuts = {
            name: Nested("loader", loader.Collection, (), {"where": described.options["where"]})
            for name, described in self.options.get("collections", {}).items()
            if "where" in described.options
        }
        if cuts:
            again["collections"] = cuts
        return f"loader.reopen(recipe, {_listed([self.source], again)}){self._view}"

    @property
    def _view(self) -> str:
        return "" if self.head is None else f".head({self.head})"


def _evaluated(value: Any) -> Any:
    """The value, with each `Nested` call in it replaced by its result."""
    if isinstance(value, Nested):
        return value.function(*map(_evaluated, value.arguments), **_evaluated(value.options))
    return {key: _evaluated(item) for key, item in value.items()} if isinstance(value, dict) else value


def _listed(arguments: Sequence[Any], options: dict[str, Any]) -> str:
    return ", ".join([*map(repr, arguments), *(f"{name}={_literal(v)}" for name, v in options.items())])


def _literal(value: Any) -> str:
    """As `repr`, but NaN and the infinities are valid Python too."""
    if isinstance(value, tuple) and len(value) > 1:
        return f"({', '.join(map(_literal, value))})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
