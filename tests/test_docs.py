"""The manual's code runs. `make docs` checks its links."""

import re

import pytest
import torch

from tests.factors.graphs import write_random_graph
from tests.fakes import ROOT
from tests.trees.test_tree_files import LINES

pytestmark = pytest.mark.slow
ONE_RANK = {
    "RANK": "0",
    "WORLD_SIZE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}


def blocks_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run(page):
    """The names that the page's blocks leave behind."""
    torch.manual_seed(0)
    names = {}
    for block in blocks_of(page):
        exec(compile(block, page.name, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_example_in_the_readme_learns():
    names = run(ROOT / "README.md")
    assert names["right"] / len(names["test"]) > 0.8


@pytest.mark.parametrize("page", sorted((ROOT / "docs" / "how-to").glob("*.md")), ids=lambda page: page.stem)
def test_a_recipe_is_one_block_that_checks_its_own_result(page, monkeypatch):
    for name, value in ONE_RANK.items():  # As torchrun would set them.
        monkeypatch.setenv(name, value)
    (block,) = blocks_of(page)
    assert "assert " in block
    run(page)


@pytest.mark.parametrize(
    "page",
    [page for page in sorted((ROOT / "docs").glob("*.md")) if blocks_of(page)],
    ids=lambda page: page.stem,
)
def test_the_code_on_a_page_runs_in_order(page, tmp_path):
    for name in ("tree_tt.dat", "tree_qcd.dat"):
        (tmp_path / name).write_text("\n".join(LINES))
    (tmp_path / "coin").mkdir()
    write_random_graph(tmp_path / "coin", 0)
    assert "loader" in run(page)
