"""One source notebook, in otter's format, yields the hand-out, the solution and the grader's tests."""

from __future__ import annotations

import ast
import locale
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from cmrlab.errors import InputError, require
from cmrlab.teaching.checker import describe

MYSTERY_FOLDER = "mystery_heart"  # a source whose code names this folder is built for each student
OTTER_SETTINGS = {
    "tests": {"files": True, "ok_format": False},
    "init_cell": False,
    "export_cell": False,
    "show_question_points": True,
    "strip_solutions_from_all_cells": True,
}
ANSWER_STARTS, ANSWER_ENDS = "<!-- answer to {} -->", "<!-- END QUESTION -->"  # the second is otter's
MODEL_ANSWER_OR_END = re.compile(r"#\s*(BEGIN SOLUTION|END QUESTION)", re.IGNORECASE)


@dataclass(frozen=True)
class Tested:
    """A question that is marked by its tests."""

    public: str  # the test file that students get
    whole: str  # the same, with the hidden tests
    points: list[float]  # for each test of the whole file
    all_or_nothing: bool


@dataclass(frozen=True)
class Written:
    """A question that the instructor marks."""

    text: str  # with its rubric
    model_answer: str
    points: float


@dataclass(frozen=True)
class Assignment:
    name: str
    handout: Any  # notebooks, as nbformat reads them
    solution: Any
    tested: dict[str, Tested]
    written: dict[str, Written]
    data: dict[str, Path]  # the files that go with the notebook, by their path from it
    is_personal: bool
    is_private: bool  # whether it comes from an instructor's own source


def find_sources(private: str | Path | None = None) -> dict[str, Path]:
    """The shipped sources by name, and those of an instructor's folder, which replace any of the same name."""
    found = sorted(Path(str(files("cmrlab.notebooks") / "assignments")).glob("*.ipynb"))
    if private is not None:
        own = sorted(Path(private).expanduser().glob("[!.]*.ipynb"))
        if not own:
            raise InputError(f"{private} is not a folder with source notebooks in it")
        found += own
    return {path.stem: path for path in found}


def choose_source(name: str, sources: dict[str, Path]) -> Path:
    """By its name, or by the number that the name starts with."""
    name = name.removesuffix(".ipynb")
    matches = [name] if name in sources else [own for own in sources if own.startswith(f"{name}_")]
    if len(matches) != 1:
        raise InputError(f"the assignment must be one of {', '.join(sources)}; got {name!r}")
    return sources[matches[0]]


def build_assignment(source: Path) -> Assignment:
    require("otter", "teach", "building or grading an assignment")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return _build(source, Path(scratch))
    except Exception as error:  # otter reports a faulty source with many kinds of error
        cause = error if isinstance(error, InputError) else describe(error)
        raise InputError(f"{source} is not a sound source: {cause}") from error


def _build(source: Path, scratch: Path) -> Assignment:
    import nbformat
    from otter.assign import Assignment as Settings
    from otter.assign.blocks import extract_all_fenced_otter_cells
    from otter.assign.notebook_transformer import NotebookTransformer
    from otter.assign.tests_manager import AssignmentTestsManager

    notebook = nbformat.read(source, 4)
    notebook.cells = extract_all_fenced_otter_cells(notebook.cells)
    notebook.metadata.pop("widgets", None)  # their saved state could show a solution's results
    if any(re.search(r"(?im)\n\s*#\s*HIDDEN\s*$", cell.source) for cell in notebook.cells):
        raise InputError("# HIDDEN hides a test only as its cell's first line; in a TEST CONFIG, say hidden: true")
    written = _mark_written_questions(notebook.cells)
    settings = Settings(OTTER_SETTINGS)
    settings.master, settings.lang = source, "python"
    built = NotebookTransformer(settings, AssignmentTestsManager(settings)).transform_notebook(notebook)
    notebooks = []
    for name, is_public in {"public": True, "whole": False}.items():
        (scratch / name).mkdir()
        built.write_tests(scratch / name, include_hidden=not is_public, force_files=True)
        built.write_transformed_nb(scratch / f"{name}.ipynb", sanitize=is_public)
        notebooks.append(nbformat.read(scratch / f"{name}.ipynb", 4))

    code = [cell.source for cell in notebooks[0].cells if cell.cell_type == "code"]
    if any(re.search(r"(?m)^#\s*HIDDEN\b", cell) for cell in code):
        raise InputError("a hidden test lies outside # BEGIN TESTS and # END TESTS, where students would get it")
    names = [config["name"] for config, _ in _questions(notebook.cells)]
    if not names or len(set(names)) < len(names):
        raise InputError("it needs questions, each with a name of its own")
    imports = _imports(code[0]) if code else ""
    tested = {name: _tested(name, scratch, imports) for name in names if name not in written}
    data = {name: source.parent / name for name in settings.files}
    for name, path in data.items():
        if not path.is_file() or Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"it lists {name} under files, which is not a file in or below its own folder")
    is_personal = any(MYSTERY_FOLDER in cell for cell in code)
    is_private = not any(source.samefile(shipped) for shipped in find_sources().values())
    return Assignment(source.stem, notebooks[0], notebooks[1], tested, written, data, is_personal, is_private)


def _questions(cells: list[Any]) -> list[tuple[dict[str, Any], list[Any]]]:
    """Each question's settings, and the cells after them."""
    from otter.assign.blocks import BlockType, get_cell_config, is_block_boundary_cell

    starts = [index for index, cell in enumerate(cells) if is_block_boundary_cell(cell, BlockType.QUESTION)]
    return [(get_cell_config(cells[start]), cells[start + 1 :]) for start in starts]


def _mark_written_questions(cells: list[Any]) -> dict[str, Written]:
    """Find them, and end each one's text with a comment by which to find its answer. Colab keeps comments."""
    written = {}
    for config, rest in _questions(cells):
        if config.get("manual"):
            text = [cell for cell in takewhile(_is_content, rest) if cell.cell_type == "markdown"]
            from_solution = dropwhile(lambda cell: not MODEL_ANSWER_OR_END.match(cell.source), rest)
            answer = takewhile(_is_content, from_solution) if "BEGIN" in next(from_solution).source.upper() else []
            written[config["name"]] = Written(_joined(text), _joined(answer), config.get("points", 0))
            text[-1].source += "\n\n" + ANSWER_STARTS.format(config["name"])
    return written


def _is_content(cell: Any) -> bool:
    return cell.cell_type != "raw"


def _joined(cells: Iterable[Any]) -> str:
    return "\n\n".join(cell.source for cell in cells)


def _imports(cell: str) -> str:
    """The imports of the first code cell, which the tests may use too."""
    statements = ast.parse(re.sub(r"(?m)^[%!].*", "", cell)).body
    return "".join(
        f"{ast.unparse(node)}\n" for node in statements if isinstance(node, (ast.Import, ast.ImportFrom))
    )


def _tested(name: str, scratch: Path, imports: str) -> Tested:
    from otter.test_files import ExceptionTestFile

    if not (scratch / "whole" / f"{name}.py").exists():
        raise InputError(f"question {name} needs tests, or else manual: true")
    encoding = locale.getpreferredencoding(False)  # which is how otter writes them
    public, whole = ((scratch / kind / f"{name}.py").read_text(encoding) for kind in ("public", "whole"))
    tests = ExceptionTestFile.from_string(whole)
    if len(tests.test_cases) != sum(isinstance(node, ast.FunctionDef) for node in ast.parse(whole).body):
        raise InputError(f"two tests of question {name} have the same name")
    points = [test.points for test in tests.test_cases]
    return Tested(imports + public, imports + whole, points, tests.all_or_nothing)
