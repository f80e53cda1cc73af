"""The manual names everything public."""

import inspect
import re

import pytest

import loader
from tests.fakes import ROOT


def names_in(text):
    """The whole names in code spans. An example alone does not explain a name, so blocks are left out."""
    spans = re.findall(r"`[^`]+`", re.sub(r"(?s)```.*?```", "", text))
    return set(re.findall(r"\w+", " ".join(spans)))


def parts_of(public):
    """The public members of a class, and the optional parameters of its methods or of a function."""
    bases = [base for base in getattr(public, "__mro__", ()) if base.__module__.startswith("loader")]
    members = {name for base in bases for name in vars(base) if name[0] != "_"}
    functions = [public, *(getattr(public, name) for name in [*members, "__init__"])]
    return members | {
        parameter.name
        for function in functions
        if inspect.isfunction(function) or inspect.ismethod(function)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is not parameter.empty or parameter.kind is parameter.KEYWORD_ONLY
    }


API = names_in((ROOT / "docs" / "api.md").read_text(encoding="utf-8"))
MANUAL = set().union(*(names_in(page.read_text(encoding="utf-8")) for page in ROOT.glob("docs/*.md")))


def test_only_whole_names_in_code_spans_count():
    text = "A Batch of `BatchLoader(x)`.\n```python\nloader.Kind\n```\nScaler, `a.b`"
    assert names_in(text) == {"BatchLoader", "x", "a", "b"}
    assert {"load", "transform", "names"} <= parts_of(loader.Scaler)


@pytest.mark.parametrize("name", loader.__all__)
def test_every_public_name_member_and_keyword_is_in_the_manual(name):
    assert name in API
    assert parts_of(getattr(loader, name)) - MANUAL == set()
