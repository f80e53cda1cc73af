"""What a store says of itself. A store is a folder with one Arrow IPC file; see docs/formats.md."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from loader.errors import DataError
from loader.files.reader import Reader

# A store without collections is written in version 1, which earlier releases read.
VERSION = 2
LABEL, WEIGHT, FILE, ROW = "example.label", "example.weight", "example.file", "example.row"
RESERVED = frozenset([LABEL, WEIGHT, FILE, ROW])

_METADATA_KEY = b"level-loader.store"
RECIPE_KEY = b"level-loader.recipe"
COUNT = range(1, 2**63)
_FORM = {
    "holds": str,
    "made": dict,
    "keep": [str],
    "classes": (None, [str], [(int, float)]),
    "files": [(str, None)],
    "items": dict,
}


class Saved(NamedTuple):
    """What a store says of itself.

    Attributes:
        holds: the kind of its examples, such as "table".
        made: that kind's options, from `ColumnKind.description`.
        keep, classes: the kept columns, and the names of the classes.
        files: the original files, which the column `FILE` indexes.
        items: the collections, from `Collections.recipe`.
    """

    holds: str
    made: dict[str, Any]
    keep: list[str]
    classes: list[Any] | None
    files: list[str | None]
    items: dict[str, Any] | None = None

    def metadata(self, examples: int) -> dict[bytes, str]:
        content = {"version": VERSION if self.items else 1, "examples": examples, **self._asdict()}
        if not self.items:
            del content["items"]
        return {_METADATA_KEY: json.dumps(content)}


def saved(reader: Reader) -> Saved | None:
    """The description of a store, once it is known to be whole. `None` if the file is no store."""
    text = (reader.schema.metadata or {}).get(_METADATA_KEY)
    if text is None:
        return None
    with reader.reading():
        found = json.loads(text)
        if found["version"] != (VERSION if "items" in found else 1):
            raise DataError(
                f"{reader.name}: it was saved in format version {found['version']!r}, and this level-loader "
                f"reads up to version {VERSION}. Upgrade level-loader."
            )
        if found["examples"] != sum(reader.segments):
            raise ValueError(
                f"it has {sum(reader.segments):,} examples, but was saved with {found['examples']}"
            )
        require_form(reader, found, _FORM)
        for name in (FILE, ROW):
            if not pa.types.is_integer(reader.field(name).type):
                raise ValueError(f"column {name!r} has the wrong type")
        return Saved(**{name: found[name] for name in Saved._fields if name != "items" or name in found})


def recipe_of(reader: Reader) -> Any:
    """The recipe of the dataset that a store was saved from, if it holds one."""
    with reader.reading():
        return json.loads((reader.schema.metadata or {}).get(RECIPE_KEY, "null"))


def require_form(reader: Reader, description: Mapping[str, Any], forms: Mapping[str, Any]) -> None:
    """Refuse a description whose entries do not have these forms. An entry may be absent.

    A form is a type, a range, a value, a tuple of choices, `[form]` for a list, or `{str: form}` for a dict.
    """
    for name, form in forms.items():
        if name in description and not _fits(description[name], form):
            raise DataError(f"{reader.name}: the store's description of {name!r} is damaged")


def _fits(value: Any, form: Any) -> bool:
    if isinstance(form, tuple):
        return any(_fits(value, choice) for choice in form)
    if isinstance(form, list):
        return isinstance(value, list) and all(_fits(item, form[0]) for item in value)
    if isinstance(form, dict):
        return isinstance(value, dict) and all(_fits(item, form[str]) for item in value.values())
    if isinstance(form, range):
        return type(value) is int and value in form
    if isinstance(form, type):
        return isinstance(value, form) and (not isinstance(value, float) or math.isfinite(value))
    return bool(value == form)
