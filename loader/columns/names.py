"""Column names: checking a user's lists of them, and finding the members of a collection."""

from collections.abc import Mapping, Sequence

import numpy as np

from loader.columns import formulas, values
from loader.errors import DataError, missing_name, warn
from loader.files.reader import Reader

# What stands between a collection and its member: in NanoAOD, in records, and in HDF5.
MARKS = "_./"
JET_INDEX = "jetIdx"


def name_list(argument: str | Sequence[str] | None, role: str) -> list[str]:
    if argument is not None and not np.iterable(argument):
        hint = "; give a formula in define=, and its name here" if formulas.is_formula(argument) else ""
        raise TypeError(f"{role} takes a column's name or a list of names, not {argument!r}{hint}")
    names = [argument] if isinstance(argument, str) else list(() if argument is None else argument)
    if isinstance(argument, Mapping) and any(map(formulas.is_formula, argument.values())):
        raise TypeError(f"{role} takes column names; give the formulas in define=")
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"{role} takes distinct column names, not {argument!r}")
    if isinstance(argument, set | frozenset) and len(names) > 1 and role != "keep":
        warn(f"{role} is a set, whose order differs from one process to the next. Pass a list.")
    return names


def one_name(argument: str | None, role: str) -> str | None:
    if argument is not None and not isinstance(argument, str):
        raise TypeError(
            f"{role} takes the name of one column, not {type(argument).__name__}. Put the values in a column "
            "of the source, or make one from others with define=."
        )
    return argument


def members(reader: Reader, collection: str | None, required: bool = False) -> list[str]:
    """The columns of a collection: `Jet_pt`, `Jet.pt` or `Jet/pt`."""
    if collection is None:
        return []
    starts = tuple(collection.casefold() + mark for mark in MARKS)
    named = [(name, [name]) for name in reader.names] + list(reader.aliases.items())
    found = [
        columns[0] for name, columns in named if name.casefold().startswith(starts) and len(columns) == 1
    ]
    if required and not found:
        stems = (name.replace(".", "_").replace("/", "_").partition("_") for name in reader.names)
        known = dict.fromkeys(stem for stem, mark, _ in stems if mark)
        raise missing_name(reader.name, "collection", collection, known)
    return [name for name in dict.fromkeys(found) if name not in reader.faults]


def member(reader: Reader, collection: str, name: str) -> str | None:
    """How the file spells this member of a collection, if it has it."""
    return next(filter(reader.has, (collection + mark + name for mark in MARKS)), None)


def groups_of(reader: Reader, name: str) -> set[str]:
    """The records and HDF5 groups that hold a column, by each name that they have. Empty at the top level."""
    column = reader.resolve(name)
    spellings = [column, *(alias for alias, columns in reader.aliases.items() if list(columns) == [column])]
    cuts = ((spelling, max(spelling.rfind("/"), spelling.rfind("."))) for spelling in spellings)
    return {spelling[:cut] for spelling, cut in cuts if cut > 0}


def is_whole_name(reader: Reader, name: str) -> bool:
    """Whether a name fits a column by itself, and not as the short name of some group's member."""
    if len(reader.fitting(name)) != 1:
        return False
    return "/" in name or "." in name or reader.is_computed(name) or not groups_of(reader, name)


def item_index(reader: Reader, index: str, collection: str) -> str:
    """The column of an index collection that numbers the items, such as `FatJetSVs_sVIdx`."""
    if named := member(reader, index, f"{collection}Idx"):
        return reader.resolve(named)
    found = [
        name
        for name in members(reader, index, required=True)
        if name.endswith("Idx") and not name.endswith(JET_INDEX) and values.is_whole(reader.field(name).type)
    ]
    if len(found) != 1:
        raise DataError(
            f"{reader.name}: the index {index!r} must have one column beside {JET_INDEX} that numbers the "
            f"items, such as {collection}Idx"
        )
    return found[0]
