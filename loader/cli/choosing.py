"""The options that a table needs and the user did not give, chosen from what its columns hold."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from loader.cli import terminal
from loader.cli.call import Call
from loader.cli.profile import MOST_NUMBERS, MOST_TEXTS, Column, Profile
from loader.columns import opening, store, targets, values
from loader.files.csv.dialect import is_number
from loader.files.formats import FLAT, NESTED, with_csv
from loader.files.memory import from_object
from loader.files.reader import Reader

_LABEL_NAMES = ("label", "labels", "target", "class", "y")
_LONGEST_PADDED = 1024
_THOUSANDS_MARK = re.compile(r"(?<=\d)[.,'\s](?=\d{3}\b)")
# With fewer rows than this, text that seldom repeats is still taken for a category, not an identifier.
_FEWEST_TO_JUDGE = 8


def named_columns(options: dict[str, Any]) -> list[str]:
    """The columns that these options name, in the order in which a dataset looks for them."""
    found: list[str] = []
    for role in ("label", "columns", "max_lengths", "categorical", "weight", "keep"):
        names = options.get(role) or ()
        if role == "columns" and isinstance(names, dict):
            names = names.values()
        found += [names] if isinstance(names, str) else names
    return found


def readers_of(call: Call, others: Sequence[str] = ()) -> list[Reader]:
    formats = with_csv({**NESTED, **FLAT}, call.options.get("csv"))
    return opening.open_all(call.source, formats, from_object, {}, [*named_columns(call.options), *others])[0]


def is_saved_table(readers: Sequence[Reader]) -> bool:
    """Whether the source is a saved table. That records its own options, so none need be chosen."""
    saved = store.saved(readers[0])
    return bool(saved and saved.holds == "table")


def completed(call: Call, profile: Profile) -> Call:
    """Add the options without which some profiled row would be refused. The user's own stay as they are."""
    first, given = profile.readers[0], call.options
    if is_saved_table(profile.readers):
        return call
    if first.sparse_width is not None:
        return _allowing_gaps(call, profile.columns)
    by_name = {column.name: column for column in profile.columns}

    def columns(*roles: str) -> list[Column]:
        names = (name for role in roles for name in targets.names_in(given.get(role)) or ())
        return [by_name[name] for name in map(first.resolve, names) if name in by_name]

    taken = {column.name for column in columns("label", "weight", "keep", "columns", "categorical")}
    padded = set(given.get("max_lengths", ()))
    free = [column for column in profile.columns if column.name not in taken]
    unused: list[Column] = []
    if "label" not in given and not first.has(store.LABEL) and (label := _likely_label(free)):
        free.remove(label)
        call, unused = _with_label(call, label)
    free = [column for column in free if column.name not in first.incidental]
    if "columns" in given:
        features = columns("columns")
    else:
        causes = {c.name: cause for c in free if c.name not in padded and (cause := _unfit(c, first, call))}
        features = [column for column in free if column.name not in causes]
        unused += [column for column in free if column.name in causes]
        call = _set_aside(call, unused, features, causes)
    texts = [column.name for column in features if values.is_text(column.type)]
    if texts and "categorical" not in given:
        call = call.adding("Text gives categories; --categorical names others.", categorical=texts)
    lengths = {
        column.name: max(column.lengths[1], 1)
        for column in features
        if column.lengths and values.fixed_shape(column.type) is None and column.name not in padded
    }
    if lengths:
        note = "Lists are padded to the longest in the files."
        call = call.adding(note, max_lengths={**given.get("max_lengths", {}), **lengths})
    return _allowing_gaps(call, features)


def _likely_label(columns: list[Column]) -> Column | None:
    """The column named like a label. A "y" of many values beside an "x" is taken for a coordinate."""
    by_name = {column.name.casefold(): column for column in columns if not column.fault}
    for name in filter(by_name.__contains__, _LABEL_NAMES):
        column = by_name[name]
        numbers = values.is_numeric(column.type) and values.fixed_shape(column.type) is not None
        if name == "y" and column.counts is None and "x" in by_name and not values.is_list(by_name["x"].type):
            continue
        if numbers or values.is_text(column.type):
            return column
    return None


def _with_label(call: Call, label: Column) -> tuple[Call, list[Column]]:
    """Make this column the label. If it cannot be, return it too, so that it does not become a feature."""
    if isinstance(call.source, dict):
        return call.adding(f"{label.name!r} is no feature, since it is named like a label."), [label]
    if label.gaps or label.null_lists or label.infinite:
        note = f"{label.name!r} is named like a label, but has gaps. Cut those rows with where() to use it."
        return call.adding(note), [label]
    note = f"{label.name!r} is the label by its name; --label names another."
    return call.adding(note, label=label.name), []


def _unfit(column: Column, first: Reader, call: Call) -> str:
    """Why a column can be neither a feature nor a category. Empty if it can."""
    kind = column.type
    if column.fault:
        return "cannot be read"
    # Beside collections, "jets/pt" is a feature although "tracks/pt" shares its short name.
    if column.name in first.unlisted and not ("collections" in call.options and "/" in column.name):
        return "a feature only if --columns names it"
    if "collections" in call.options and column.name in _LABEL_NAMES:
        return "named like a label, but a list"
    if column.gaps == column.items:
        return "no values"
    if values.is_text(kind):
        return _unfit_text(column, first, "categorical" not in call.options)
    if not values.is_numeric(kind):
        return "not numbers"
    if column.infinite or column.inexact:
        return "numbers that float32 cannot hold"
    if column.null_lists:
        return "lists that are null"
    if values.fixed_shape(kind) is None:
        if values.fixed_shape(values.plain(kind).value_type) is None:
            return "lists of lists"
        if column.lengths and column.lengths[1] > _LONGEST_PADDED:
            return f"lists longer than {_LONGEST_PADDED:,}, unless --max-lengths cuts them"
    return ""


def _unfit_text(column: Column, reader: Reader, may_be_category: bool) -> str:
    present = column.items - column.gaps
    seldom = column.counts is None or (present >= _FEWEST_TO_JUDGE and 2 * len(column.counts) > present)
    varied = seldom or len(column.counts or ()) > MOST_NUMBERS
    numbers = sum(is_number(_THOUSANDS_MARK.sub("", text.strip())) for text in column.examples)
    if varied and 2 * numbers > len(column.examples) and (stray := reader.first_text(column.name)):
        cures = "; --csv nulls=... names what marks a gap, and --csv thousands=... what marks thousands"
        return f"numbers, but {stray}{'' if 'thousands' in stray else cures}"
    if column.counts is None:
        return f"text with more than {MOST_TEXTS:,} values"
    if seldom:
        return "text that seldom repeats"
    return "" if may_be_category else "text that --categorical does not name"


def _set_aside(call: Call, unfit: list[Column], features: list[Column], causes: dict[str, str]) -> Call:
    """Put the unfit columns in `keep`, so that `convert` saves them. Leave out those it cannot hold."""
    kept = [column.name for column in unfit if _can_keep(column)]
    groups: dict[tuple[str, str], list[str]] = {}
    for name, cause in causes.items():
        fate = "Kept, not a feature" if name in kept else "Left out"
        groups.setdefault((fate, cause), []).append(repr(name))
    for (fate, cause), names in groups.items():
        call = call.adding(f"{fate}: {terminal.some(names)} ({cause}).")
    if len(kept) < len(unfit) or "collections" in call.options:
        call = call.adding(columns=[column.name for column in features if not values.is_text(column.type)])
    return call.adding(keep=[*call.options.get("keep", ()), *kept]) if kept else call


def _can_keep(column: Column) -> bool:
    kind = values.item_type(column.type)
    if column.fault or column.null_lists or values.fixed_shape(column.type) is None or kind == pa.null():
        return False
    if values.is_numeric(kind):
        return not (column.gaps and values.is_whole(kind))
    return not values.is_list(column.type) and not pa.types.is_nested(kind)


def _allowing_gaps(call: Call, features: list[Column]) -> Call:
    gaps = any(column.gaps and not values.is_text(column.type) for column in features)
    if not gaps or "nan" in call.options:
        return call
    return call.adding("Gaps arrive as NaN; --nan fills them.", nan="allow")
