"""`reopen`: other data, opened by a recipe."""

import inspect
from collections.abc import Container, Mapping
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
from loader.recipe import ITEM_CHOICE, OPENED, SAVED, Code, Recipe, check_reopened, warn_of_conventions

_KINDS = {kind.__name__: kind for kind in (Table, Particles, Jets, Trees, GraphSeries, FactorGraph)}
_ROLES = {"label", "weight", "keep", "links", "node_label"}
# Changing one of these changes what a model gets, so the result is not checked against the recipe.
_RESHAPING = {"columns", "categorical", "max_lengths", "features", "extra", "jet_features", "vocabulary"}
_RESHAPING |= {"targets", "time"}
# These name the particles' columns in the original files, so they do not apply to a store.
_NAMING = {"columns", "valid", "jets", "particles", "index"}
# These apply once when a store is saved, and may be given again, with other values, when it is opened.
_IN_BOTH_STAGES = {*_ROLES, "define", "collections"}


def reopen(recipe: Mapping[str, Any], source: Any, **changes: Any) -> Any:
    """Open `source` just as the dataset of this `recipe` was opened.

    Labels, weights and kept columns may be absent. Formulas, functions, cuts on items and a series' graph are
    no part of a recipe, and must be given again. A `pyarrow.compute` expression that differs from the
    original gives a warning. Functions, constants and graphs are not compared, so take care to pass the same.

    Args:
        recipe: a dataset's `recipe`, or the same read back from JSON.
        source: the new files or data. If the original source named a tree or key, as in `"a.root:Events"`,
            that one is read where this source names none. For a `GraphSeries`, name it again.
        **changes: keywords of the recipe's kind, which replace its own. In `collections=`, a `Collection`
            that names no column supplies only its `where`. In `csv=`, only the keys given are replaced.

    Returns:
        A dataset of the recipe's kind, or `Trees` for a store that was saved from `Jets`.

    Raises:
        DataError: if a column is missing, or the features, classes or vocabularies would differ.
        ValueError: if the recipe is damaged, or something that it does not hold is not given again.
    """
    expected = Recipe.from_json(recipe)
    if expected.kind not in _KINDS:
        raise ValueError(f"the recipe is damaged: it is for the kind {expected.kind!r}")
    kind = _KINDS[expected.kind]
    keywords = list(inspect.signature(kind).parameters)[1:]
    if unknown := expected.options.keys() - keywords:
        raise ValueError(f"the recipe is damaged: {expected.kind} has no keyword {min(unknown)!r}")
    if unknown := changes.keys() - keywords:
        raise TypeError(f"{expected.kind} has no keyword {min(unknown)!r}. It has: {listing(keywords)}")
    if isinstance(changes.get("csv"), Mapping) and isinstance(expected.options.get("csv"), Mapping):
        changes["csv"] = {**expected.options["csv"], **changes["csv"]}
    _, replaced = _split_collections(changes.get("collections"))
    dataset: Any
    if issubclass(kind, ColumnDataset) and (held := _held_by(source)):
        dataset = _open_store(*held, expected, source, changes, replaced)
    else:
        _refuse_choosing_twice(expected.stages, replaced)
        dataset = _open(kind, source, expected, changes)
    reshaping = [name for name in changes.keys() & _RESHAPING if not _code_in(expected.options.get(name))]
    if not reshaping and not replaced:
        numberings = [n for n in dataset._numberings() if n.what != "classes" or "classes" not in changes]
        check_reopened(expected, numberings, repr(dataset))
        warn_of_conventions(_comparable(expected), _comparable(dataset._recipe()), repr(dataset))
    return dataset


def _comparable(recipe: Recipe) -> dict[str, str]:
    """The recipe's conventions, and the text of its formulas and cuts, where they have one."""
    defined, collections = (recipe.options.get(name) or {} for name in ("define", "collections"))
    code = {f"the formula of {name!r}": formula for name, formula in defined.items()}
    code |= {f"the cut on {name!r}": keywords["where"] for name, keywords in collections.items()}
    texts = {what: c.description for what, c in code.items() if isinstance(c, Code) and c.description}
    return recipe.conventions | texts


def _open(kind: type, source: Any, recipe: Recipe, changes: Mapping[str, Any]) -> Any:
    """Labels, weights and kept columns may be absent, unless `changes` name them."""
    options = recipe.options
    if "collections" in options:
        cuts, replaced = _split_collections(changes.get("collections"))
        changes = {**changes, "collections": _collections(options["collections"] or {}, cuts, replaced)}
    _require_code(options, changes)
    if issubclass(kind, ColumnDataset):
        optional = [name for name in _ROLES if changes.get(name) is None]
        source = Expected(source, recipe.types, [*optional, "collections"], recipe.member, recipe.numberings)
    return kind(source, **{**options, **changes})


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
    """Split `collections=` into bare cuts, which name no column, and whole descriptions."""
    if not isinstance(given, Mapping):
        return {}, check_collections(given)
    cuts = {name: c._where for name, c in given.items() if isinstance(c, Collection) and not c._named()}
    for name, cut in cuts.items():
        if repr(given[name]) != repr(Collection(where=cut)):
            raise ValueError(
                f"a Collection that names no column supplies only where=, but {name!r} is {given[name]!r}. "
                "To change more, describe the whole collection, with its columns."
            )
    return cuts, check_collections({name: c for name, c in given.items() if name not in cuts})


def _collections(
    described: Mapping[str, Any], cuts: Mapping[str, Any], replaced: Mapping[str, Collection]
) -> dict[str, Collection] | None:
    """The recipe's collections. A cut is required where there was one, and may be added where not."""
    if unknown := cuts.keys() - described.keys():
        raise ValueError(f"the recipe has no collection {min(unknown)!r}. It has: {listing(described)}")
    found = {}
    for name, keywords in described.items():
        if isinstance(cut := keywords.get("where"), Code) and cuts.get(name) is None and name not in replaced:
            raise ValueError(
                f"the items of {name!r} were cut on {cut.description}, which a recipe does not hold. Give "
                f"the cut again, as collections={{{name!r}: loader.Collection(where=...)}}."
            )
        found[name] = from_keywords({**keywords, "where": cuts.get(name)})
    return {**found, **replaced} or None


def _refuse_choosing_twice(stages: Mapping[str, Any], replaced: Container[str]) -> None:
    """A collection cuts and sorts before it truncates, so it cannot repeat a store that truncated first."""
    saved, opened = (stages.get(stage, {}).get("collections") or {} for stage in (SAVED, OPENED))
    for name, then in opened.items():
        first = saved.get(then["prefix"] or name, {})
        chosen_again = then["where"] or then["sort"] not in (None, first.get("sort"))
        if first.get("max_length") and chosen_again and name not in replaced:
            raise ValueError(
                f"the items of {name!r} were truncated as a store was saved, and then cut or sorted. Save "
                "the new data in the same way, and reopen that store."
            )


def _held_by(source: Any) -> tuple[str, Recipe | None] | None:
    """If the source is a store, what it holds and its recipe, going by its first file."""
    with suppress(DataError, OSError):
        first = find_with_constants(source, [".arrow"])[0].data
        if isinstance(first, File) and first.suffix == ".arrow":
            reader = open_file(first, None, NESTED)
            if saved := store.saved(reader):
                recipe = store.recipe_of(reader)
                return saved.holds, recipe and Recipe.from_json(recipe)
    return None


def _open_store(
    holds: str,
    recipe: Recipe | None,
    expected: Recipe,
    source: Any,
    changes: Mapping[str, Any],
    replaced: Container[str],
) -> Dataset:
    """Open a store, which `holds` and `recipe` describe, by the recipe `expected`.

    Most options took effect when the store was saved, so they are compared with its own and not applied
    again. Only if `expected` is itself the recipe of a store are the options that opened that one applied.
    """
    kind = Trees if holds == "trees" and expected.kind == "Jets" else _KINDS[expected.kind]
    naming = set() if expected.kind == "Table" else _NAMING
    applied = {name: value for name, value in expected.options.items() if name in {*_IN_BOTH_STAGES, *naming}}
    others = {name: value for name, value in expected.options.items() if name not in {*applied, "csv"}}
    accepted = {"classes"} if kind is Trees else inspect.signature(kind).parameters.keys()
    saved, opened = expected.stages.get(SAVED, applied), expected.stages.get(OPENED, {})
    if (kind is Trees and opened.get("algorithm")) or (recipe and recipe.stages == expected.stages):
        saved, opened = applied, {}  # This store was saved from another, so both stages have taken effect.
    options = {name: value for name, value in others.items() if name in accepted}
    options |= {name: opened[name] for name in (*_IN_BOTH_STAGES, "features") if opened.get(name)}
    again = _not_yet_applied(changes, expected.options, options)
    if holds == "particles":  # Its per-particle columns have other names, and would seem to be absent.
        again = {role: options[role] for role in ("label", "keep") if role in options} | again
    dataset: ColumnDataset = _open(kind, source, Recipe(expected.kind, options, {}, {}, {}), again)
    found = Recipe.from_json(dataset.recipe)
    compared = {name: (found.options[name], others[name]) for name in others.keys() & found.options.keys()}
    if theirs := found.stages.get(SAVED):
        compared |= {name: (theirs.get(name), saved.get(name)) for name in naming}
        compared |= _roles_and_formulas(theirs, saved, options, expected.types)
        compared |= _item_choices(theirs, saved, replaced)
    for name, (there, here) in sorted(compared.items()):
        if name not in again and there != here:
            raise DataError(
                f"{dataset!r}: it was saved with {name}={there!r:.80}, and the recipe has {here!r:.80}. "
                "Reopen the files that it was made from."
            )
    return dataset


def _not_yet_applied(
    changes: Mapping[str, Any], whole: Mapping[str, Any], left: Mapping[str, Any]
) -> dict[str, Any]:
    """The changes, without the functions, formulas and cuts that already ran when the store was saved.

    Those are in the recipe's options, `whole`, but not among the ones that are `left` to apply.
    """
    found = {name: value for name, value in changes.items() if name in left or not _code_in(whole.get(name))}
    if isinstance(defined := found.get("define"), Mapping):
        applied = (whole.get("define") or {}).keys() - (left.get("define") or {}).keys()
        found["define"] = {name: formula for name, formula in defined.items() if name not in applied}
    if "collections" in changes:
        cuts, replaced = _split_collections(changes["collections"])
        before, after = whole.get("collections") or {}, left.get("collections") or {}
        applied = {name for name in before if before[name]["where"] and not after.get(name, {}).get("where")}
        rest = {name: changes["collections"][name] for name in [*cuts, *replaced] if name not in applied}
        if cuts.keys() - applied and not after:
            raise ValueError(
                "to cut a store's items further, describe the whole collection, with its columns"
            )
        found["collections"] = rest | replaced or None
    return found


def _roles_and_formulas(
    theirs: Mapping[str, Any], ours: Mapping[str, Any], replaced: Container[str], columns: Container[str]
) -> dict[str, tuple[Any, Any]]:
    """Pairs to compare: the store's label, weight and names of formulas, and the recipe's.

    A formula that only the store has matters only if it redefines one of the recipe's `columns`.
    """
    roles = (role for role in ("label", "weight", "node_label") if theirs.get(role) and ours.get(role))
    found = {role: (theirs[role], ours[role]) for role in roles if role not in replaced}
    needed = sorted(ours.get("define") or ())
    applied = sorted(name for name in theirs.get("define") or () if name in needed or name in columns)
    return found | {"the formulas": (applied, needed)}


def _item_choices(
    theirs: Mapping[str, Any], ours: Mapping[str, Any], replaced: Container[str]
) -> dict[str, tuple[Any, Any]]:
    """Pairs to compare: how the store's items were chosen, and how the recipe chooses them."""
    stored, found = theirs.get("collections") or {}, dict[str, tuple[Any, Any]]()
    for name, keywords in (ours.get("collections") or {}).items():
        if name not in stored:
            found["the collections"] = list(stored), list(ours["collections"])
        elif name not in replaced:
            found |= {f"{name}.{key}": (stored[name][key], keywords[key]) for key in ITEM_CHOICE}
    return found
