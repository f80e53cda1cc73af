"""`reopen`: other data, opened by a recipe."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from loader.columns import store
from loader.columns.expected import Expected
from loader.columns.items.description import Collection, check_collections, from_keywords
from loader.dataset import Dataset
from loader.errors import DataError, listing
from loader.files.file import File
from loader.files.finding import find_with_constants
from loader.files.formats import NESTED, open_file
from loader.kinds.dataset import ColumnDataset
from loader.kinds.factors.dataset import FactorGraph
from loader.kinds.particles.dataset import Particles
from loader.kinds.series.dataset import GraphSeries
from loader.kinds.tables.table import Table
from loader.kinds.trees.jets import Jets
from loader.kinds.trees.ready import Trees
from loader.recipe import Code, Recipe, check_reopened, warn_of_conventions

_KINDS = {kind.__name__: kind for kind in (Table, Particles, Jets, Trees, GraphSeries, FactorGraph)}
_MAY_BE_ABSENT = {"label", "weight", "keep", "links", "node_label", "collections"}
# Changing these leaves what a model gets as it was, so the result is still checked against the recipe.
_HARMLESS = {"label", "weight", "keep", "links", "node_label", "csv", "define", "graph", "stride", "window"}
# A store has been through these already.
_BEFORE_SAVING = {*_HARMLESS, "collections", "valid", "jets", "particles", "index"}


def reopen(recipe: Mapping[str, Any], source: Any, **changes: Any) -> Any:
    """Open `source` just as the dataset of this `recipe` was opened, or raise and name what is missing.

    Labels, weights and kept columns may be absent. Formulas, functions, cuts on items and a series' graph are
    no part of a recipe, and must be given again. `changes` are keywords of the recipe's kind, and replace its
    own. In `collections=`, a `Collection` that names no column supplies only its `where`.
    """
    expected = Recipe.from_json(recipe)
    if expected.kind not in _KINDS:
        raise ValueError(f"the recipe is damaged: it is for the kind {expected.kind!r}")
    kind, options = _KINDS[expected.kind], dict(expected.options)
    holds = _held_by(source) if issubclass(kind, ColumnDataset) else None
    given_again = {name for name in changes if _code_in(options.get(name))}
    changed = changes.keys() - _HARMLESS - given_again - {"collections"}
    if holds:
        dataset = _open_store(holds, expected, source, changes)
    else:
        if "collections" in options:
            cuts, replaced = _split_collections(changes.get("collections"))
            changes["collections"] = _collections(options["collections"] or {}, cuts, replaced)
            changed |= {"collections"} if replaced else set()
        _require_code(options, changes)
        if issubclass(kind, ColumnDataset):
            source = Expected(source, expected.types, _MAY_BE_ABSENT - (changes.keys() - {"collections"}))
        dataset = kind(source, **(options | changes))
    if not changed:
        check_reopened(expected, dataset._numberings(), repr(dataset))
        warn_of_conventions(expected.conventions, dataset._conventions(), repr(dataset))
    return dataset


def _code_in(option: Any) -> bool:
    return isinstance(option, Code) or (isinstance(option, dict) and any(map(_code_in, option.values())))


def _require_code(options: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    defined = changes.get("define")
    if lacking := [name for name in options.get("define") or () if name not in (defined or ())]:
        raise ValueError(
            f"a recipe holds no formulas, so give these again in define=: {listing(map(repr, lacking))}"
        )
    for name, option in options.items():
        if name not in changes and _code_in(option):
            raise ValueError(f"a recipe holds no functions and no data, so give {name}= again")


def _split_collections(given: Any) -> tuple[dict[str, Any], dict[str, Collection]]:
    """The cuts of those collections that name no column, and the others."""
    if not isinstance(given, Mapping):
        return {}, check_collections(given)
    cuts = {name: c._where for name, c in given.items() if isinstance(c, Collection) and not c._named()}
    return cuts, check_collections({name: c for name, c in given.items() if name not in cuts})


def _collections(
    described: Mapping[str, Any], cuts: Mapping[str, Any], replaced: Mapping[str, Collection]
) -> dict[str, Collection] | None:
    """The recipe's collections. A cut is required where there was one, and may be added where not."""
    if unknown := cuts.keys() - described.keys():
        raise ValueError(f"the recipe has no collection {min(unknown)!r}. It has: {listing(described)}")
    found = {}
    for name, keywords in described.items():
        if isinstance(cut := keywords.get("where"), Code) and name not in cuts and name not in replaced:
            raise ValueError(
                f"the items of {name!r} were cut on {cut.description}, which a recipe does not hold. Give "
                f"the cut again, as collections={{{name!r}: loader.Collection(where=...)}}."
            )
        found[name] = from_keywords({**keywords, "where": cuts.get(name)})
    return {**found, **replaced} or None


def _held_by(source: Any) -> str | None:
    """What the source holds if it is a store, going by its first file."""
    with suppress(DataError, OSError):
        first = find_with_constants(source, [".arrow"])[0].data
        if isinstance(first, File) and first.suffix == ".arrow":
            saved = store.saved(open_file(first, None, NESTED))
            return saved.holds if saved else None
    return None


def _open_store(holds: str, expected: Recipe, source: Any, changes: Mapping[str, Any]) -> Dataset:
    """Formulas and cuts were applied when it was saved, and saved trees have been built."""
    kind = Trees if holds == "trees" and expected.kind == "Jets" else _KINDS[expected.kind]
    skipped = _BEFORE_SAVING | ({"columns"} if kind is not Table else set())
    made = {name: value for name, value in expected.options.items() if name not in skipped}
    taken = {"classes"} if kind is Trees else inspect.signature(kind).parameters.keys()
    options = {name: value for name, value in made.items() if name in taken}
    applied = {name for name, value in expected.options.items() if _code_in(value) and name not in options}
    changes = {name: value for name, value in changes.items() if name not in applied}
    _require_code(options, changes)
    dataset: Dataset = kind(Expected(source, optional=("label",)), **(options | changes))
    found = Recipe.from_json(dataset.recipe).options
    for name in made.keys() & found.keys() - changes.keys():
        if found[name] != made[name]:
            raise DataError(
                f"{dataset!r}: it was saved with {name}={found[name]!r}, and the recipe has {made[name]!r}"
            )
    return dataset
