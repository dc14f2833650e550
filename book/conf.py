"""Sphinx's settings for the book."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert

project = html_title = "cmrlab"
copyright = "the cmrlab authors"
extensions = ["myst_nb", "sphinx.ext.autodoc"]
html_theme, html_math_renderer = "furo", "mathml"
exclude_patterns = ["README.md"]  # the index includes it
html_static_path, html_css_files = ["book.css"], ["book.css"]
html_copy_source = html_show_sourcelink = False
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
nb_execution_mode, nb_merge_streams = "off", True
autodoc_member_order, autodoc_preserve_defaults = "bysource", True


def write_mathml(writer: Any, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, so the formulas need no network."""
    writer.body.append(convert(node.astext(), display="inline" if isinstance(node, nodes.math) else "block"))
    raise nodes.SkipNode


def keep_layout(app: Any, what: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """The docstrings are plain text, and their line breaks and indents carry meaning."""
    if lines:
        lines[:] = [".. code-block:: text", "", *(f"   {line}" for line in lines)]


def setup(app: Any) -> None:
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("autodoc-process-docstring", keep_layout)
