"""Build the executed course, the manual and the API reference as static HTML. Lessons that have run are kept."""

from __future__ import annotations

import argparse
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from jupyter_client.manager import KernelManager
from nbclient import NotebookClient
from sphinx.cmd.build import build_main

from cmrlab.teaching.lessons import shipped_lessons

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("README.md", "CHANGELOG.md", "LICENSE", "docs/*", "cmrlab/networks/weights/*.md", "benchmarks/damage.py")


def execute(lesson: Path, copy: Path, python: str) -> None:
    """Run a lesson in a kernel of `python`, whose widgets show themselves as pages that need no kernel."""
    notebook, kernel = nbformat.read(lesson, 4), KernelManager()
    assert kernel.kernel_spec
    kernel.kernel_spec.argv[0] = python
    start = f"import runpy; runpy.run_path({str(ROOT / 'book' / 'static_widgets.py')!r});"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(start))
    with TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook, kernel, store_widget_state=False, resources={"metadata": {"path": folder}}
        )
        client.execute(cleanup_kc=True)
    del notebook.cells[0]
    nbformat.write(notebook, copy)


def build(out: Path, lessons: list[Path], pytorch3d_python: str = sys.executable) -> int:
    """The pages keep their places in the repository, so that the links between them work in both."""
    source = out / "source"
    for page in (path for pattern in PAGES for path in ROOT.glob(pattern)):
        (source / page.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(page, source / page.relative_to(ROOT))
    for page in (ROOT / "book").glob("*.md"):
        shutil.copyfile(page, source / page.name)

    (source / "notebooks").mkdir(exist_ok=True)
    library_changed = max(path.stat().st_mtime for path in (ROOT / "cmrlab").rglob("*.*") if path.suffix != ".pyc")
    for lesson in lessons:
        copy = source / "notebooks" / lesson.name
        if not copy.exists() or copy.stat().st_mtime < max(library_changed, lesson.stat().st_mtime):
            print(f"Running {lesson.name}", flush=True)
            execute(lesson, copy, pytorch3d_python if "pytorch3d" in lesson.name else sys.executable)
    return build_main(
        ["-q", "-c", str(ROOT / "book"), "-d", str(out / "doctrees"), str(source), str(out / "html")]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the pages go into OUT/html")
    parser.add_argument("--pytorch3d", type=Path, default=sys.executable, help="a Python that has it")
    arguments = parser.parse_args()
    status = build(arguments.out, shipped_lessons(), str(arguments.pytorch3d.absolute()))
    print(f"Open {arguments.out / 'html' / 'index.html'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
