"""The manual names everything public, where a reader would look for it."""

import inspect
import re

import pytest

import loader
from tests.fakes import ROOT


def prose_of(text):
    """An example alone does not explain a name, so blocks of code are left out."""
    return re.sub(r"(?s)```.*?```", "", text)


def names_in(text):
    """The whole names in code spans."""
    return set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`", prose_of(text)))))


def passages_about(name, text):
    """The paragraphs and table rows that have this name."""
    return "\n".join(part for part in re.split(r"\n\n|\n(?=\|)", prose_of(text)) if name in names_in(part))


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


API = read_page("api.md")


def page_of(name):
    """The page that the first table of api.md links for a public name, or else api.md itself."""
    rows = [line for line in API.partition("\n## ")[0].splitlines() if line.startswith("|")]
    (row,) = (row for row in rows if name in names_in(row.split("|")[1]))
    link = re.search(r"\]\((\w+\.md)", row)
    return read_page(link[1]) if link else API


def members_of(public):
    bases = [base for base in getattr(public, "__mro__", ()) if base.__module__.startswith("loader")]
    return {name for base in bases for name in vars(base) if name[0] != "_"}


def keywords_of(function):
    """Its optional and keyword-only parameters."""
    if not inspect.isfunction(function) and not inspect.ismethod(function):
        return set()
    return {
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is not parameter.empty or parameter.kind is parameter.KEYWORD_ONLY
    }


def test_only_whole_names_in_code_spans_count():
    text = "A Batch of `BatchLoader(x)`.\n```python\nloader.Kind\n```\nScaler, `a.b`"
    assert names_in(text) == {"BatchLoader", "x", "a", "b"}
    assert {"load", "transform", "names"} <= members_of(loader.Scaler)
    assert keywords_of(loader.Dataset.head) == {"per_class"}


def test_a_name_in_another_row_paragraph_or_page_does_not_count():
    text = "| `head(n)` | `first` |\n| `split` | `seed` |\n\n`head` takes\n`per_class`.\n\n`by`"
    assert names_in(passages_about("head", text)) == {"head", "n", "first", "per_class"}
    assert page_of("Table") == read_page("tables.md")
    assert page_of("BatchLoader") == API


@pytest.mark.parametrize("name", loader.__all__)
def test_the_keywords_of_a_function_or_class_are_on_its_own_page(name):
    public = getattr(loader, name)
    assert (keywords_of(public) | keywords_of(public.__init__)) - names_in(page_of(name)) == set()


@pytest.mark.parametrize("name", loader.__all__)
def test_members_are_on_their_classes_page_or_the_api_page_with_their_keywords_beside_them(name):
    public, text = getattr(loader, name), f"{page_of(name)}\n\n{API}"
    for member in members_of(public):
        wanted = {member} | keywords_of(getattr(public, member))
        assert wanted - names_in(passages_about(member, text)) == set(), member
