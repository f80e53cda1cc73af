"""A link to the public files, and a list of the trees in their ROOT files."""

import json
import re

import uproot

_NUMBER = r"(bool|float|double|Double32_t|Float16_t|(std::)?u?int\d+_t)"
_SORTS = {
    "numbers": rf"{_NUMBER}(\[\d+\])*",
    "lists": rf"{_NUMBER}\[\]|std::vector<{_NUMBER}>|ROOT::VecOps::RVec<{_NUMBER}>",
    "text": r"char\*|std::string|TString",
}


def write(folder, public):
    (folder / "shared").symlink_to(public)
    trees = [tree for path in sorted(folder.glob("shared/public/root/*.root")) for tree in _trees(path)]
    (folder / "root_trees.json").write_text(json.dumps(trees))


def _trees(path):
    """Each tree's source, and its branches by sort. No branch is read."""
    with uproot.open(path) as file:
        for key in file.keys(filter_classname=["TTree", "TNtuple*", "*RNTuple"], cycle=False):
            types = _types(file[key])
            branches = {
                sort: [name for name in types if re.fullmatch(pattern, types[name])]
                for sort, pattern in _SORTS.items()
            }
            yield {"source": f"shared/public/root/{path.name}:{key}", **branches}


def _types(tree):
    types = {}
    for name in tree.keys():  # noqa: SIM118  Iterating over a tree gives its branches.
        try:
            types[name] = tree[name].typename
        except Exception:  # uproot cannot describe every C++ class, and fails in many ways.
            continue
    return types
