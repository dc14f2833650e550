"""What the tests of the assignments and of grading share."""

import functools
import json

import pytest

from cmrlab.teaching.sources import build_assignment, find_sources

TINY = [
    ("markdown", "# Doubling"),
    ("code", "from math import isclose"),
    ("raw", "# BEGIN QUESTION\nname: q1\npoints: 4"),
    ("markdown", "Write `double`."),
    ("raw", "# BEGIN SOLUTION"),
    ("code", "def double(x):\n    # BEGIN SOLUTION\n    return 2 * x\n    # END SOLUTION"),
    ("raw", "# END SOLUTION"),
    ("raw", "# BEGIN TESTS"),
    ("code", "def test_two(double):\n    assert double(2) == 4, 'Twice 2 is 4.'"),
    (
        "code",
        "# HIDDEN\ndef test_any(double, rng):\n    x = rng.random()\n    assert isclose(double(x), x + x), 'No.'",
    ),
    ("raw", "# END TESTS"),
    ("raw", "# END QUESTION"),
    ("raw", "# BEGIN QUESTION\nname: w1\npoints: 2\nmanual: true"),
    ("markdown", "Why? **Rubric.** 2 points: a reason."),
    ("raw", "# BEGIN SOLUTION"),
    ("markdown", "Because it is a sum."),
    ("raw", "# END SOLUTION"),
    ("raw", "# END QUESTION"),
]


@functools.cache
def shipped(name):
    pytest.importorskip("otter")
    return build_assignment(find_sources()[name])


def code_of(notebook):
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def cells_of(path):
    return [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(path.read_bytes())["cells"]]


def write_notebook(path, cells, kernel="python3"):
    """Cells are (kind, text), or the text of a code cell. They have no ids, as Colab saves them."""
    pairs = [("code", cell) if isinstance(cell, str) else cell for cell in cells]
    more = {"code": {"outputs": [], "execution_count": None}}
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 0,
        "metadata": {"kernelspec": {"name": kernel, "display_name": kernel, "language": "python"}},
        "cells": [
            {"cell_type": kind, "metadata": {}, "source": text.splitlines(True), **more.get(kind, {})}
            for kind, text in pairs
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(notebook), encoding="utf-8")
