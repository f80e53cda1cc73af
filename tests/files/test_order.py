"""Files come in the same order on every system."""

import glob
import os

import pytest

from loader.files.finding import find

NAMES = ["run.1/a.csv", "run/a.csv", "run2/a.csv", "runB/a.csv", "runa/a.csv"]


@pytest.mark.parametrize("separator", ["/", "\\"])
@pytest.mark.parametrize("pattern", ["", "*/a.csv"], ids=["folder", "glob"])
def test_the_order_does_not_depend_on_the_separator(tmp_path, monkeypatch, separator, pattern):
    names = [name.replace("/", separator) for name in NAMES]
    paths = [tmp_path / name for name in names]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("x\n1\n")
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", separator)
        patch.setattr(glob, "glob", lambda *_, **__: list(map(str, paths if pattern else names))[::-1])
        found = find(os.path.join(tmp_path, pattern), [".csv"])
    assert [entry.data.name for entry in found] == list(map(str, paths))
