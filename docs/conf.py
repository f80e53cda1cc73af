"""Sphinx settings for the manual's site, which `make docs` builds."""

import loader

project = "level-loader"
release = loader.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"  # Docstrings put code in single backticks, as Markdown does.
smartquotes = False  # Quotes in docstrings are mostly those of Python strings.
myst_heading_anchors = 3  # The same anchors as a repository browser gives the headings.

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # Many annotations name private aliases. The docstrings give types and shapes.
napoleon_use_ivar = True
napoleon_attr_annotations = False

html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def skip_tuple_fields(app, what, name, member, skip, options):
    """A named tuple's own docstring describes its fields. Theirs only give their numbers."""
    return skip or (member.__doc__ or "").startswith("Alias for field number")


def setup(app):
    app.connect("autodoc-skip-member", skip_tuple_fields)
