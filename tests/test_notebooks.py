import re
from importlib.util import find_spec

import nbformat
import pytest
from nbclient import NotebookClient

from cmrlab.teaching.lessons import shipped_lessons

each_lesson = pytest.mark.parametrize("path", shipped_lessons(), ids=lambda path: path.stem)


def prose(notebook):
    return "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def with_line(path, old, new):
    notebook = nbformat.read(path, 4)
    (cell,) = [cell for cell in notebook.cells if cell.cell_type == "code" and old in cell.source]
    cell.source = cell.source.replace(old, new)
    return notebook


def run(notebook, folder):
    """The lesson's printed text, once it has shown a figure with sliders, or said that it lacks pytorch3d."""
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text, shown = "".join(output.get("text", "") for output in outputs), [o.get("data", {}) for o in outputs]
    assert not re.search("Warning|WARN", text), text
    if "from pytorch3d" in str(notebook) and find_spec("pytorch3d") is None:
        assert "conda env create" in text
    else:
        assert any("Figure with sliders" in data.get("text/html", "") for data in shown)
    return text


@each_lesson
def test_a_lesson_is_stored_clean_and_has_all_its_parts(path):
    notebook = nbformat.read(path, 4)
    text = prose(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert "SCAN = None" in notebook.cells[1].source
    for part in ("**Goals.**", "**Time.**", "> **Predict", "$$", "roken on purpose"):
        assert part in text
    assert 2 <= text.count("<summary>Hint") == text.count("<summary>Solution") <= 3
    words = re.findall(r"[A-Za-z][\w'-]*", re.sub(r"```.*?```|\$\$.*?\$\$|<[^>\n]+>", "", text, flags=re.DOTALL))
    assert 1000 <= len(words) <= 1800
    assert all((path.parent / link).exists() for link in re.findall(r"\((\w+\.ipynb)\)", text))


def test_the_tour_maps_the_whole_course():
    tour, *others = shipped_lessons()
    assert re.findall(r"\((\w+\.ipynb)\)", prose(nbformat.read(tour, 4))) == [path.name for path in others]


LEARNT = {
    "05_registration": "assert losses[-1] < 0.6 * losses[0] and dices[-1] > dices[0] + 0.25",
    "08_training": """
still, ours, _ = (surface_distance(own.surfaces["myocardium"][es], true) for own in results.values())
assert ours < 0.4 * still and [row["step"] for row in history] == list(range(15, 151, 15))""",
}


@each_lesson
def test_a_lesson_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(LEARNT.get(path.stem, "")))
    run(notebook, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("scan", [None, "bivme", "sunnybrook/SCD0000101"])
@each_lesson
def test_a_lesson_and_its_solutions_run_on_any_scan(path, scan, request, tmp_path):
    notebook = with_line(path, "SCAN = None", f"SCAN = {scan and str(request.getfixturevalue('real') / scan)!r}")
    solutions = "".join(re.findall(r"<summary>Solution</summary>(.*?)</details>", prose(notebook), re.DOTALL))
    notebook.cells += map(nbformat.v4.new_code_cell, re.findall(r"```python\n(.*?)```", solutions, re.DOTALL))
    run(notebook, tmp_path)


@pytest.mark.slow
def test_one_line_switches_to_the_papers_recipe(tmp_path):
    """It is cut short here, to three steps on two hearts."""
    cut = "cmrlab.make_plan = partial(cmrlab.make_plan, steps=3, validate_every=1, phantoms=2)"
    line = f'from functools import partial\n{cut}\nRECIPE = "paper"'
    run(with_line(shipped_lessons()[8], 'RECIPE = "quick"', line), tmp_path)
    assert (tmp_path / "runs" / "paper" / "best.safetensors").stat().st_size > 80e6
