"""What ready-made trees are read from, and which reader opens it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from loader.errors import DataError, warn
from loader.files.file import File
from loader.files.finding import find, labelled
from loader.files.formats import ARROW, NESTED, PICKLE_SUFFIXES, Formats
from loader.files.memory import MemoryReader, from_object
from loader.files.reader import IN_MEMORY, Reader
from loader.kinds.trees import dicts, treebank
from loader.kinds.trees.dat import DatReader
from loader.kinds.trees.pickled import open_pickle
from loader.kinds.trees.treebank import Treebank

# What a folder is searched for first, so that notes and particle files beside the trees are left alone.
_FIRST_CHOICE = {*ARROW, *PICKLE_SUFFIXES, ".dat"}
_PICKLE_START = re.compile(rb"\x80|\(+([ld]p\d+\r?\n|[\]}]q|c(__builtin__|builtins|itertools|numpy\S*)\n)")


def formats_for(source: Any, bank: Treebank) -> Formats:
    """The openers by suffix: only those of `_FIRST_CHOICE`, if they serve for every path in `source`."""
    formats: Formats = {
        **NESTED,
        **dict.fromkeys([*PICKLE_SUFFIXES, *treebank.SUFFIXES], partial(_pickle_or_treebank, bank)),
        ".dat": partial(DatReader, on_several_jets=partial(_warn_of_several_jets, [])),
    }
    with suppress(DataError):
        paths = [path for path, _ in labelled(list(source) if isinstance(source, Mapping) else source)]
        found = (entry.data for path in paths if isinstance(path, str) for entry in find(path, _FIRST_CHOICE))
        if all(file.suffix in _FIRST_CHOICE for file in found):
            return {suffix: opener for suffix, opener in formats.items() if suffix in _FIRST_CHOICE}
    return formats


def from_memory(trees: Any) -> Reader:
    """Open a list of dicts, one for each tree, or a table with a row for each tree."""
    if isinstance(trees, Mapping):
        trees = [trees]
    if hasattr(trees, "columns") or hasattr(trees, "fields"):
        return from_object(trees)
    if not isinstance(trees, Sequence | np.ndarray):
        raise TypeError(f"source must be paths, a list of dicts or a table, not {type(trees).__name__}")
    return MemoryReader(dicts.to_columns(list(trees), lambda row: f"{IN_MEMORY}, row {row}"))


def _pickle_or_treebank(bank: Treebank, file: File, member: str | None = None) -> Reader:
    """Both may start with a bracket, so without a pickle's suffix the next bytes decide."""
    with file.contents() as handle:
        pickled = file.suffix in PICKLE_SUFFIXES or _PICKLE_START.match(handle.read(64))
    return open_pickle(file) if pickled else bank.open(file)


def _warn_of_several_jets(warned: list[str], where: str) -> None:
    """Warn once for a dataset, whose files share the list `warned`."""
    if not warned:
        warned.append(where)
        warn(f"{where}: the event has several jets. Only the first of each event is used.")
