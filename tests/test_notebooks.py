from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def run(notebook, folder):
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    run(notebook, tmp_path)


def test_the_tour_runs_on_a_real_scan(real, tmp_path):
    notebook = nbformat.read(NOTEBOOKS[0], 4)
    assert "SCAN = None" in notebook.cells[1].source
    notebook.cells[1].source = notebook.cells[1].source.replace("SCAN = None", f"SCAN = {str(real / 'bivme')!r}")
    run(notebook, tmp_path)
