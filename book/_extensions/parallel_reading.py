"""Vouches for two extensions that do nothing while pages are read, but don't declare it."""

from sphinx.application import Sphinx

UNDECLARED = ("sphinx-mathjax-offline", "sphinx_multitoc_numbering")


def setup(app: Sphinx) -> dict[str, bool]:
    for name in UNDECLARED:
        app.setup_extension(name)
        app.extensions[name].parallel_read_safe = True
    return {"parallel_read_safe": True}
