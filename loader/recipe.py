"""The format of `Dataset.recipe`, and the checks that two datasets give a model the same inputs.

A recipe has `version`, `kind`, and

- `options`: the kind's keywords. A dict among them is `{"pairs": [[key, value], ...]}`, to keep its order.
- `types`: pairs of a stored column in use and its type.
- `numberings`: the lists that a model knows by position, such as ["features", ["pt", "eta"]].
- `conventions`: other properties of the files that affect the features, each with its value as text.
- `member`, if the source named the same one for every file: the ROOT tree or HDF5 key.
- `stages`, only for a store: the options that it was "saved" with and "opened" with. `options` merges them.

A formula, function, cut or graph is `{"code": TEXT}`. The text is only for comparing, and may be empty.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loader.errors import DataError, listing, warn

VERSION = 1
SAVED, OPENED = "saved", "opened"
# The keywords of a collection whose effect on the items is permanent once they are saved in a store.
ITEM_CHOICE = ("prefix", "index", "where", "sort", "max_length", "nan", "ends", "between")
_OF_A_COLLECTION = {*ITEM_CHOICE, "columns", "categorical", "keep", "links"}
_PAIRS, _CODE = "pairs", "code"


class Code(NamedTuple):
    """In a recipe's options, stands for a formula, function, cut or graph."""

    description: str = ""


class Numbering(NamedTuple):
    """A list whose order a trained model depends on: features, classes, a vocabulary or nodes.

    Attributes:
        what: its name in messages. Recipes store it, so it must not be reworded.
        member: the dataset's keyword or property that sets the order.
        names: whether the values only name the places of a tensor, so that renaming them can be harmless.
    """

    what: str
    member: str
    values: Sequence[Any]
    names: bool = False


def features_of(collection: str) -> str:
    """The `what` of a collection's features."""
    return f"features of {collection!r}"


def numberings_of(vocabulary: Mapping[str, Sequence[Any]], member: str = "vocabulary") -> list[Numbering]:
    each = (Numbering(f"values of {name!r}", member, values) for name, values in vocabulary.items())
    return [Numbering("categorical columns", member, list(vocabulary)), *each]


class Recipe(NamedTuple):
    """A recipe with plain dicts. `kind` is the name of a dataset's class."""

    kind: str
    options: dict[str, Any]
    types: dict[str, str]
    numberings: dict[str, list[Any]]
    conventions: dict[str, str]
    stages: Mapping[str, dict[str, Any]] = {}
    member: str | None = None

    def as_json(self) -> dict[str, Any]:
        recipe = {"version": VERSION, "kind": self.kind, "options": _each(_encoded, self.options)}
        for name in ("types", "numberings", "conventions"):
            recipe[name] = _encoded(getattr(self, name))[_PAIRS]
        if self.stages:
            recipe["stages"] = {name: _each(_encoded, options) for name, options in self.stages.items()}
        return recipe | {"member": self.member} if self.member else recipe

    @classmethod
    def from_json(cls, recipe: Any) -> "Recipe":
        if not isinstance(recipe, Mapping) or "version" not in recipe:
            raise TypeError(
                "a recipe is the dict that dataset.recipe gives, or json.load of the file that you wrote it "
                f"to, not {recipe!r:.80}"
            )
        if recipe["version"] != VERSION:
            raise ValueError(
                f"the recipe has format version {recipe['version']!r}, and this level-loader reads version "
                f"{VERSION}. Upgrade level-loader."
            )
        try:
            options = _options(recipe["options"])
            stages = {
                name: _options(recipe["stages"][name]) for name in (SAVED, OPENED) if "stages" in recipe
            }
            types, conventions = (
                {str(k): str(v) for k, v in recipe[name]} for name in ("types", "conventions")
            )
            numberings = {what: list(values) for what, values in recipe["numberings"]}
            hash(tuple(map(tuple, numberings.values())))  # Their values are compared as sets.
            member = str(recipe["member"]) if "member" in recipe else None
            return cls(str(recipe["kind"]), options, types, numberings, conventions, stages, member)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"the recipe is damaged: {type(error).__name__}: {error}") from None


def _each(function: Callable[[Any], Any], options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: function(value) for name, value in options.items()}


def _options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Decode the options. The kind checks most of them, but `reopen` reads these two before it does."""
    options = _each(_decoded, stored)
    if not isinstance(options.get("define") or {}, dict):
        raise TypeError(f"define is {options['define']!r}")
    for keywords in (options.get("collections") or {}).values():
        if keywords.keys() != _OF_A_COLLECTION or not isinstance(keywords["ends"], list):
            raise TypeError(f"a collection is {keywords!r}")
    return options


def _encoded(value: Any) -> Any:
    if isinstance(value, Code):
        return {_CODE: value.description}
    if isinstance(value, Mapping):
        return {_PAIRS: [[key, _encoded(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return list(map(_encoded, value))
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    if isinstance(value, int | float) and not math.isfinite(value):  # A huge integer raises OverflowError.
        raise ValueError(f"an option is {value}")
    if not isinstance(value, Mapping):
        return value
    return Code(value[_CODE]) if _CODE in value else {str(key): _decoded(item) for key, item in value[_PAIRS]}


def overlaid(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """The options `over`, with those of `under` in the place of any that are `None`."""
    return {name: under.get(name) if value is None else value for name, value in over.items()}


def check_reopened(recipe: Recipe, numberings: Iterable[Numbering], where: str) -> None:
    """Refuse data that a model trained on the recipe's data would misread."""
    for what, _, values, names in numberings:
        expected = recipe.numberings.get(what, values)
        if (not names or (values and expected)) and list(values) != list(expected):
            raise DataError(
                f"{where}: the data does not fit the recipe: {_difference(what, values, expected)}"
            )


def check_validation(training: Iterable[Numbering], validation: Iterable[Numbering]) -> None:
    """Refuse validation data that orders its features, classes, words or nodes differently."""
    others = {numbering.what: list(numbering.values) for numbering in validation}
    cure = "open it with loader.reopen(train.recipe, source)"
    for what, member, values, names in training:
        theirs = others.get(what, [])
        if not names and any(a != b for a, b in zip(values, theirs, strict=False)):
            raise ValueError(
                f"the validation data numbers the {what} differently from the training data; {cure}, or "
                f"with the training data's `{member}`"
            )
        if names and values and theirs and list(values) != theirs:
            if sorted(map(str, values)) == sorted(map(str, theirs)):
                raise ValueError(
                    f"the validation data has the {what} in another order; {cure}, or set the order "
                    f"with {member}="
                )
            warn(f"The validation data differs from the training data: {_difference(what, theirs, values)}.")


def warn_of_conventions(expected: Mapping[str, str], found: Mapping[str, str], subject: str) -> None:
    for what in sorted(expected.keys() & found.keys()):
        if found[what] != expected[what]:
            warn(f"{subject} differs from the training data in {what}: {found[what]}, not {expected[what]}.")


def _difference(what: str, found: Sequence[Any], expected: Sequence[Any]) -> str:
    there, here = set(expected), set(found)
    lacking, further = [v for v in expected if v not in here], [v for v in found if v not in there]
    if not lacking and not further:
        return f"its {what} are {listing(map(repr, found))}, in place of {listing(map(repr, expected))}"
    parts = [("lack", lacking), ("include", further)]
    return f"its {what} " + ", and ".join(
        f"{verb} {listing(map(repr, some))}" for verb, some in parts if some
    )
