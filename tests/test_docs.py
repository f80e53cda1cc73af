"""The manual's code runs, and its links lead somewhere."""

import re

import awkward as ak
import numpy as np
import pytest
import uproot

from tests.factors.graphs import write_random_graph
from tests.fakes import ROOT
from tests.trees.test_tree_files import LINES

pytestmark = pytest.mark.slow
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_code_on_a_page_runs_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("tree_tt.dat", "tree_qcd.dat"):
        (tmp_path / name).write_text("\n".join(LINES))
    with uproot.recreate("events.root") as file:
        file["tree"] = {
            "x": np.ones(3000),
            "hits": ak.Array([[1.0], []] * 1500),
            "y": np.arange(3000) % 2,
            "w": np.ones(3000),
        }
    (tmp_path / "coin").mkdir()
    write_random_graph(tmp_path / "coin", 0)

    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), names)
    assert "loader" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
