"""Everything public is explained, in the API reference or on a page of the manual."""

import inspect
import re

import pytest

import loader
from tests.fakes import ROOT


def names_in(text):
    """The whole names in code spans. An example alone explains nothing, so blocks of code are left out."""
    spans = re.findall(r"`[^`]+`", re.sub(r"(?s)```.*?```", "", text))
    return set(re.findall(r"\w+", " ".join(spans)))


def explained_by(docstring):
    """The names in its code spans, and those that head an entry under `Args:` or `Attributes:`."""
    heads = re.findall(r"(?m)^    (\w+(?:, \w+)*):", docstring)
    return names_in(docstring) | set(re.findall(r"\w+", " ".join(heads)))


def keywords_of(function):
    """Its optional and keyword-only parameters."""
    if not inspect.isroutine(function):
        return set()
    return {
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is not parameter.empty or parameter.kind is parameter.KEYWORD_ONLY
    }


def members_of(public):
    bases = [base for base in getattr(public, "__mro__", ()) if base.__module__.startswith("loader")]
    return {name: getattr(public, name) for base in bases for name in vars(base) if name[0] != "_"}


PAGES = [page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("*.md")]
PASSAGES = [names_in(passage) for page in PAGES for passage in re.split(r"\n\n|\n(?=\|)", page)]


def unexplained_keywords(name, function, docstring):
    """Those that neither the docstring has, nor a paragraph or table row that has this name."""
    beside = set().union(*(names for names in PASSAGES if name in names))
    return keywords_of(function) - explained_by(docstring) - beside


def test_only_code_spans_and_entries_explain_a_name():
    text = "A Batch of `BatchLoader(x)`.\n```python\nloader.Kind\n```\nArgs:\n    a, b: like c."
    assert explained_by(text) == {"BatchLoader", "x", "a", "b"}
    assert {"load", "transform"} <= members_of(loader.Scaler).keys()
    assert unexplained_keywords("nowhere", loader.Dataset.head, "The first `n`.") == {"per_class"}


@pytest.mark.parametrize("name", loader.__all__)
def test_a_public_name_is_in_the_manual_and_its_keywords_are_explained(name):
    public = getattr(loader, name)
    assert any(name in names for names in PASSAGES)
    function = public.__init__ if inspect.isclass(public) else public
    assert unexplained_keywords(name, function, inspect.getdoc(public)) == set()


@pytest.mark.parametrize("name", loader.__all__)
def test_every_member_is_in_the_api_reference_and_its_keywords_are_explained(name):
    public = getattr(loader, name)
    for member, value in members_of(public).items():
        if inspect.isroutine(value) or isinstance(value, property):
            docstring = inspect.getdoc(value)
            assert docstring, member
            assert unexplained_keywords(member, value, docstring) == set(), member
        else:
            assert member in explained_by(inspect.getdoc(public))
