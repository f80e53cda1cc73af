"""Treebank text: a node is `(LABEL child ...)`, and a leaf `(LABEL word)`. It is read whole when opened."""

import codecs
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import DataError
from loader.fields.block import offsets_of
from loader.files.file import File
from loader.files.memory import MemoryReader, to_lists
from loader.kinds.trees.dicts import CONTENT, PARENTS, ROOT, TREE

SUFFIXES = (".mrg", ".ptb", ".tree", ".trees", ".txt")
TAG, ROOT_TAG = "tag", "root_tag"
Vocabulary = dict[str, list[str]]

_WORDS, _TAGS = "words", "tags"
# A token is a leaf, an opening bracket with its label, a closing one, or stray text.
# Only ASCII spaces separate them: the Stanford Sentiment Treebank has no-break spaces inside words.
_TOKEN = re.compile(
    r"\(\s*([^\s()]+)\s+([^\s()]+)\s*\)|(\()\s*([^\s()]*)|\)|([^\s()]+)",
    re.ASCII,
)
_NUMBER = re.compile(r"-?[0-9]{1,18}")


class _Tree(NamedTuple):
    """Nodes in preorder. An inner node's word is empty."""

    line: int
    parents: list[int]
    tags: list[str]
    words: list[str]


class _Ids(dict[str, int]):
    """Gives each new text the next id or, if a fixed list of `names` is given, the id 0."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self.names = [""] if names is None else list(names)
        self.grows = names is None
        super().__init__({name: number for number, name in enumerate(self.names)} | {"": 0})

    def __missing__(self, name: str) -> int:
        if not self.grows:
            return 0
        self[name] = len(self.names)
        self.names.append(name)
        return self[name]


class Treebank:
    """Opens the files of one dataset, in order, and numbers their words and tags together."""

    def __init__(self, given: Mapping[str, Sequence[str]] | None) -> None:
        if given is not None and not is_vocabulary(given):
            raise ValueError(
                'vocabulary must be another dataset\'s: a dict with "words" and perhaps "tags", '
                "each a list of distinct strings whose first stands for the unknown"
            )
        self.files = 0
        self._words, self._tags = (_Ids((given or {}).get(name)) for name in (_WORDS, _TAGS))
        self._numbered: bool | None = None if self._tags.grows else False

    def vocabulary(self) -> Vocabulary:
        return {_WORDS: self._words.names} | ({} if self._numbered else {_TAGS: self._tags.names})

    def open(self, file: File) -> MemoryReader:
        with file.contents() as handle:
            text = handle.read().removeprefix(codecs.BOM_UTF8).decode()
        parents, words, tags, lines, sizes = (array("q") for _ in range(5))
        roots = []
        for tree in _parse(text, file.name):
            roots.append(tree.tags[0])
            parents.extend(tree.parents)
            words.extend(map(self._words.__getitem__, tree.words))
            tags.extend(self._tag_numbers(tree, file.name))
            lines.append(tree.line)
            sizes.append(len(tree.parents))
        if not sizes:
            raise ValueError("the file has only blank lines")
        self.files += 1
        offsets = offsets_of(sizes)
        per_node = {PARENTS: parents, CONTENT: words, TAG: tags}
        columns = {name: to_lists(np.array(found), offsets) for name, found in per_node.items()}
        columns |= {"label": np.array(tags)[offsets[:-1]], **_as_binary(np.array(parents), offsets)}
        if not self._numbered:
            columns[ROOT_TAG] = pa.array(roots, pa.large_string())
        return _TreebankReader(columns, file, np.array(lines))

    def _tag_numbers(self, tree: _Tree, name: str) -> Iterator[int]:
        """The labels themselves if the first tree's are all integers, and otherwise their ids."""
        if self._numbered is not False:
            text = next((tag for tag in dict.fromkeys(tree.tags) if not _NUMBER.fullmatch(tag)), None)
            if self._numbered and text is not None:
                raise DataError(
                    f"{name}, line {tree.line}: the label {text!r} is no whole number, unlike those before"
                )
            self._numbered = text is None
        return map(int if self._numbered else self._tags.__getitem__, tree.tags)


class _TreebankReader(MemoryReader):
    def __init__(self, columns: dict[str, Any], file: File, lines: np.ndarray) -> None:
        super().__init__(columns, file)
        self._lines = lines

    def place(self, row: int) -> str:
        return f"{self.name}, line {self._lines[row]}"


def is_vocabulary(given: Any) -> bool:
    return (
        isinstance(given, Mapping)
        and {_WORDS} <= given.keys() <= {_WORDS, _TAGS}
        and all(
            isinstance(names, list | tuple)
            and all(isinstance(name, str) for name in names)
            and len(set(names)) == len(names) > 0
            for names in given.values()
        )
    )


def _parse(text: str, name: str) -> Iterator[_Tree]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    tree, path, counted = _Tree(1, [], [], []), [-1], 0  # `path` is the stack of open nodes.

    def fault(token: re.Match[str], cause: str) -> DataError:
        line = tree.line + text.count("\n", counted, token.start())
        return DataError(
            f"{name}, line {line}: {cause}. A node is (LABEL child ...), and a leaf (LABEL word)."
        )

    for token in _TOKEN.finditer(text):
        leaf_tag, word, opening, tag, stray = token.groups()
        if word or opening:
            if len(path) == 1:
                tree = _Tree(tree.line + text.count("\n", counted, token.start()), [], [], [])
                counted = token.start()
            tree.parents.append(path[-1])
            tree.tags.append(leaf_tag or tag)
            tree.words.append(word or "")
            if opening:
                path.append(len(tree.parents) - 1)
        elif stray:
            where = "outside every tree" if len(path) == 1 else "beside other words or nodes"
            raise fault(token, f"{stray[:40]!r} stands {where}")
        elif len(path) == 1:
            raise fault(token, "a bracket closes that was not opened")
        elif path.pop() == len(tree.parents) - 1:
            raise fault(token, "a node has neither a word nor children")
        if len(path) == 1:
            if not tree.tags[0] and tree.parents.count(0) == 1:  # The Penn Treebank's outer brackets.
                yield _Tree(tree.line, [row - 1 for row in tree.parents[1:]], tree.tags[1:], tree.words[1:])
            else:
                yield tree
    if len(path) > 1:
        raise DataError(f"{name}, line {tree.line}: the tree that starts here lacks a closing bracket")


def _as_binary(parents: np.ndarray, offsets: np.ndarray) -> dict[str, Any]:
    """The columns of binary trees, if every inner node has two children."""
    bases = np.repeat(offsets[:-1], np.diff(offsets))
    below = np.flatnonzero(parents >= 0)
    above = (parents + bases)[below]
    counts = np.bincount(above, minlength=len(parents))
    if ((counts != 0) & (counts != 2)).any():
        return {}
    children = np.full((len(parents), 2), -1)
    children[counts > 0] = (below - bases[below])[np.argsort(above, kind="stable")].reshape(-1, 2)
    return {TREE: to_lists(children, offsets), ROOT: np.zeros(len(offsets) - 1, np.int64)}
