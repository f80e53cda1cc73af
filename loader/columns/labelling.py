"""Settles where a dataset's labels and weights come from, file by file."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns import classes as class_names
from loader.columns import store, targets, values
from loader.columns.shards import Shards
from loader.columns.targets import Target
from loader.columns.vocabulary import as_number
from loader.errors import DataError, listing, warn
from loader.files.csv.dialect import is_number
from loader.files.csv.options import CsvOptions
from loader.files.finding import Found
from loader.files.reader import Reader

# Stands for a recipe's column that the new files lack. With `None`, another column could take its role.
ABSENT = object()


def as_given(label: Any, weight: Any, kept: list[str], csv: Any) -> dict[str, Any]:
    """These keywords as plain data. Arrays belong to the data at hand, and are left out."""
    return {
        "label": label if isinstance(label, str) else targets.names_in(label),
        "weight": weight if isinstance(weight, str) else None,
        "keep": kept or None,
        "csv": None if csv is None else CsvOptions.of(csv).as_given(),
    }


def without_absent(kind: Shards, label: Any, weight: Any, kept: list[str]) -> tuple[Any, Any, list[str]]:
    """The same arguments, less the columns that a recipe names and these files need not have."""
    lacks = partial(kind.expected.lacks, readers=kind.readers)

    def taken(role: str, argument: Any) -> Any:
        """What the source's mapping gives takes the place of the recipe's column."""
        if role == "label" and role in kind.expected.optional and kind.entries[0].label is not None:
            return None
        if not lacks(role, targets.names_in(argument) or ()):
            return argument
        return None if role in kind.entries[0].constants else ABSENT

    return taken("label", label), taken("weight", weight), [n for n in kept if not lacks("keep", [n])]


def labels(kind: Shards, label: Any, classes: Any, kept: list[str]) -> tuple[list[Any], Any]:
    """Each file's labels, and the names of the classes if they have any."""
    if label is ABSENT:
        return [None] * len(kind.readers), classes
    label = _or_constant(kind, "label", label, kept)
    found = _stored_labels(kind, label)
    kind.agreed("the labels", [_described(target, bool(classes)) for target in found])
    if found[0] is None:
        if classes and "label" not in kind.expected.optional:
            raise ValueError("classes= needs labels, and this dataset has none; name them with label=")
        return found, classes if isinstance(classes, list) else None
    as_classes = classes or found[0].text
    if as_classes:
        found = [class_names.from_one_hot(target) for target in found]
    if any(target.names for target in found) and not isinstance(classes, list):
        other = next((file for file, target in enumerate(found) if target.names != found[0].names), None)
        if other is None:
            return found, list(found[0].names)
        if not classes:
            raise DataError(
                f"{kind.readers[other].name}: files disagree on the classes: {found[other].names} here, "
                f"{found[0].names} in {kind.readers[0].name}. To match them by name, pass classes=True."
            )
    if as_classes:
        names = _class_list(kind, found, label, classes)
        return [class_names.numbered(target, names) for target in found], names
    if not all(target.whole for target in found) and len(_stored_types(kind, found)) > 1:
        found = [targets.as_floats(target) for target in found]
    return found, None


def _stored_labels(kind: Shards, label: Any) -> list[Any]:
    """Each file's labels as it holds them, or `None`."""
    if kind.entries[0].label is not None:
        if label is not None:
            raise ValueError("give the labels either in the mapping or as label=, not both")
        return [targets.constant(value) for value in np.array([entry.label for entry in kind.entries])]
    if label is None:
        files = zip(kind.readers, kind.saved, strict=True)
        return [_saved_label(reader, saved) or kind.own_label(reader) for reader, saved in files]
    if isinstance(label, str):
        return [targets.label_column(reader, label) for reader in kind.readers]
    if columns := targets.names_in(label):
        return [kind.several_labels(reader, columns) for reader in kind.readers]
    return [targets.given(label, "label", sum(kind.segment_sizes))] * len(kind.readers)


def _class_list(kind: Shards, found: list[Target], label: Any, classes: Any) -> list[Any]:
    """The classes that the user has listed, or else all labels that the files have."""
    is_listed = isinstance(classes, list)
    if is_listed and (isinstance(classes[0], str) or not all(target.text for target in found)):
        return list(classes)
    present = class_names.distinct_labels(_all_labels(kind, found), kind.origin())
    if is_listed and present and all(as_number(name) is None for name in present):
        raise ValueError(f"the labels are text, but classes has numbers: {listing(map(str, classes))}")
    if not classes and isinstance(label, str):
        _refuse_spoiled_numbers(kind, label, present)
    return list(classes) if is_listed else present


def _stored_types(kind: Shards, found: list[Target]) -> set[tuple[Any, ...]]:
    """The combinations of types that the files' label columns have."""
    return {
        (target.whole, *(values.item_type(reader.field(name).type) for name in target.columns))
        for reader, target in zip(kind.readers, found, strict=True)
    }


def weights(kind: Shards, weight: Any, kept: list[str]) -> list[Target | None]:
    found: list[Target | None]
    if weight is ABSENT:
        return [None] * len(kind.readers)
    weight = _or_constant(kind, "weight", weight, kept)
    if weight is None:
        found = [_saved_weight(reader) or kind.own_weight(reader) for reader in kind.readers]
        kind.agreed("having weights", [target is not None for target in found])
    elif isinstance(weight, str):
        found = [targets.column(reader, weight, "weight") for reader in kind.readers]
    else:
        found = [targets.given(weight, "weight", sum(kind.segment_sizes))] * len(kind.readers)
    if any(target and target.shape for target in found):
        raise DataError("there must be one weight an example")
    return found


def _saved_label(reader: Reader, found: store.Saved | None) -> Target | None:
    if not found or not reader.has(store.LABEL):
        return None
    label = targets.column(reader, store.LABEL, "label")
    if not found.classes:
        return label
    if not label.whole or label.boolean or label.shape:
        raise DataError(f"{reader.name}: column {store.LABEL!r} has the wrong type")
    names = tuple(found.classes)  # Numbering them again refuses a label that is none of them.
    return class_names.numbered(label._replace(names=names), found.classes)._replace(names=names)


def _saved_weight(reader: Reader) -> Target | None:
    """Pickles of trees, and tree stores of version 1, have this column too."""
    found = reader.schema.get_all_field_indices(store.WEIGHT)
    return targets.column(reader, store.WEIGHT, "weight") if found else None


def _or_constant(kind: Shards, role: str, argument: Any, kept: list[str]) -> Any:
    """A constant column called "label" or "weight" has that role, unless the user gives it to another."""
    if not any(role in entry.constants for entry in kind.entries):
        return argument
    if argument is not None and role not in kind.with_inputs([*(targets.names_in(argument) or ()), *kept]):
        warn(f"The mapping's {role!r} is not used, because {role}= is given. Combine the two in define=.")
    return role if argument is None else argument


def warn_of_misspelt_roles(entries: Sequence[Found], used: Sequence[str]) -> None:
    """Warn of a constant that nothing names, and whose name is nearly that of a role."""
    for name in sorted({name for entry in entries for name in entry.constants} - {*used, "label", "weight"}):
        for role in get_close_matches(name.casefold(), ["label", "weight"], 1, 0.75):
            if role[0] == name[0].casefold():  # A height is no weight.
                warn(f"The mapping's {name!r} is not used. Only one that is called {role!r} takes that role.")


def _all_labels(kind: Shards, found: list[Target]) -> Iterator[Any]:
    """Every label that is there, a piece at a time."""
    yield from (pa.array(target.names) for target in found if target.names)
    for segment, size in enumerate(kind.segment_sizes):
        file = kind.file_of(segment)
        if (target := found[file]).names:
            continue
        for ids, table in kind.pieces(segment, np.arange(size), target.columns):
            if table.num_columns == 1:
                missing = pc.is_null(values.unwrapped(table.column(0)), nan_is_null=True)
                if missing.true_count:
                    table, ids = table.filter(pc.invert(missing)), ids[~missing.to_numpy(False)]
            with kind.placing_errors(file, ids):
                labels = target.read(table, ids)
            yield labels


def _refuse_spoiled_numbers(kind: Shards, label: str, names: list[str]) -> None:
    """One stray word makes text of a CSV file's column of numbers. Those must not become classes unasked."""
    if len(names) / 2 < sum(map(is_number, names)):
        for reader in kind.readers:
            if reader.first_text(reader.resolve(label)):
                values.numeric_field(reader, label, "labels", "; if these are names, pass classes=True")


def _described(label: Target | None, as_classes: bool) -> str:
    """Classes go by name, so they may be text in one file and numbers in another."""
    if label is None:
        return "none"
    sort = "classes" if as_classes else "text" if label.text else "numbers"
    return sort + (f" of shape {label.shape}" if label.shape else "")
