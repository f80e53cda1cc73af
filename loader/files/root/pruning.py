"""Copies of a TTree's branches that do not hold the whole tree in memory.

Each of uproot's branches refers to its tree, and so to all other branches: about 20 MB for a NanoAOD file.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from loader.errors import require


def detached(tree: Any, paths: Sequence[str]) -> list[Any]:
    """These branches, with their parents and counters, in a copy of the tree that has no others."""
    branches = dict(tree.items(full_paths=True))
    wanted = [branches[path] for path in paths]
    kept = set()
    for branch in [*wanted, *(branch.count_branch for branch in wanted)]:
        while branch is not None and branch is not tree:
            kept.add(id(branch))
            branch = branch.parent
    copies: dict[int, Any] = {id(tree.chunk): None, id(tree.cursor.refs): {}}
    absent = SimpleNamespace()
    for branch in branches.values():
        if id(branch) not in kept:
            copies |= dict.fromkeys(map(id, [branch, *branch.member("fLeaves")]), absent)
    return _copied(wanted, copies)


def _copied(root: Any, copies: dict[int, Any]) -> Any:
    """Deep-copy only the objects that can refer to a branch. `copies` is the memo, as in `deepcopy`.

    All else is shared with the original: arrays, the file, its streamers, locks and thread-local state.
    `copy.deepcopy` would follow those too, and some cannot be copied.
    """
    uproot = require("uproot", "root")
    linked = (uproot.Model, uproot.source.cursor.Cursor, uproot.interpretation.Interpretation)
    shared = (str, uproot.streamers.Model_TStreamerInfo, uproot.streamers.Model_TStreamerElement)

    def copy(value: Any) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if type(value) in (list, tuple):
            return type(value)(map(copy, value))
        if type(value) is dict:
            return {key: copy(item) for key, item in value.items()}
        if not isinstance(value, linked) or isinstance(value, shared):
            return value
        twin = copies[id(value)] = object.__new__(type(value))
        unfilled.append((twin, value))
        return twin

    unfilled: list[tuple[Any, Any]] = []
    result = copy(root)
    while unfilled:
        twin, original = unfilled.pop()
        vars(twin).update(copy(vars(original).copy()))  # Another thread may add to the original's caches.
    return result
