"""`make_handouts`: what students get goes into one folder, and solutions and the key into the instructor's."""

from __future__ import annotations

import copy
import json
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from cmrlab.errors import InputError
from cmrlab.files import new_folder, write_csv
from cmrlab.teaching.mystery import mystery_heart
from cmrlab.teaching.roster import file_name, folded, read_roster
from cmrlab.teaching.secret import derive, make_secret, read_secret
from cmrlab.teaching.sources import MYSTERY_FOLDER, Assignment, build_assignment, choose_source, find_sources

SOLUTION_ID, PRIVATE = "solution", "private"
ABOUT_TESTS = """ \
Keep the `tests` folder beside this notebook, and replace each `...` with your code. `grader.check` tells you at \
once whether you are on the right track. The marks come from hidden tests, on other inputs, and the rubrics."""
INSTRUCTIONS = """\
**How to work.** Put your id in the next cell, and type written answers where you are asked to.{tests}

The grader runs your notebook from top to bottom, with a time limit, but passes over everything under \
`if ready():`. Put your own pictures and slow experiments there, and nothing that your answers need. Before you \
hand in, restart the kernel, run all cells, and save.

On Colab, install cmrlab as for the lessons and upload the hand-out's zip file too. Then run `!unzip -n '*.zip'` \
and `%cd {name}` in a new first cell. The grader passes over those."""
SET_UP = """\
from cmrlab.teaching import checker as grader

STUDENT_ID = {student}  # your id in this course, between the quotes
HANDOUT = {stamp}  # leave this as it is"""


def make_handouts(
    out: str | Path,
    names: Sequence[str] = (),
    roster: str | Path | None = None,
    sources: str | Path | None = None,
    instructor: str | Path = "instructor",
) -> tuple[Path, list[str]]:
    """Write a zip file of each named assignment, or of all, into the new folder `out`.

    An assignment with a mystery heart has a zip file for each student of the `roster`. `sources` is a folder of
    the instructor's own. Returns the new folder of solutions, and the assignments left out for want of a roster.
    """
    out, instructor = Path(out).expanduser().resolve(), Path(instructor).expanduser().resolve()
    if instructor.is_relative_to(out) or out.is_relative_to(instructor):
        raise InputError(f"{instructor} keeps the secret and the solutions; give -o a folder apart from it")
    students, found = list(read_roster(roster)) if roster else [], find_sources(sources)
    paths = dict.fromkeys(choose_source(name, found) for name in names or found)
    assignments = [build_assignment(path) for path in paths]
    left_out = [own.name for own in assignments if own.is_personal and not students]
    if names and left_out:
        raise InputError(f"{left_out[0]} has a heart for each student, so it needs --roster")

    solutions = next(path for number in count(1) if not (path := instructor / f"solutions-{number}").exists())
    with empty_folder(out) as public:
        make_secret(instructor)
        secret = read_secret(instructor)
        with empty_folder(solutions) as private:
            for own in assignments:
                if own.name not in left_out:
                    _write_assignment(own, students, secret, public, private)
    return solutions, left_out


def empty_folder(path: str | Path) -> AbstractContextManager[Path]:
    """As `new_folder`, but no file at all is ever replaced: an instructor may have written marks into it."""
    return new_folder(path, overwrite=False, own_files=[""])


def stamp(assignment: Assignment, secret: str, student: str) -> str:
    """What a hand-out calls itself. A personal one shows whether it came from this secret, for this student."""
    code = f"{derive(secret, 'stamp', folded(student)):x}"[:8]
    return assignment.name + f"/{PRIVATE}" * assignment.is_private + f"/{code}" * assignment.is_personal


def write_data(assignment: Assignment, secret: str, student: str, folder: Path) -> dict[str, Any] | None:
    """Write the files that the notebook reads. Returns the key to its mystery heart, if it has one."""
    for name, path in assignment.data.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
    if not assignment.is_personal:
        return None
    scan, key = mystery_heart(secret, student)
    scan.save(folder / MYSTERY_FOLDER)
    return key


def _write_assignment(
    assignment: Assignment, students: list[str], secret: str, public: Path, private: Path
) -> None:
    name = assignment.name
    keys = {SOLUTION_ID: _write_folder(assignment, assignment.solution, secret, SOLUTION_ID, private / name)}
    for student in tqdm(students, name) if assignment.is_personal else [""]:
        unpacked = public / ".unpacked"
        keys[student] = _write_folder(assignment, assignment.handout, secret, student, unpacked / name)
        shutil.make_archive(str(public / name / file_name(student)), "zip", unpacked)
        shutil.rmtree(unpacked)
    if header := keys[SOLUTION_ID]:
        rows = [[student, *key.values()] for student, key in keys.items() if key]
        write_csv(private / f"{name}_key.csv", ["student", *header], rows)


def _write_folder(
    assignment: Assignment, notebook: Any, secret: str, student: str, folder: Path
) -> dict[str, Any] | None:
    from nbformat import v4, write

    (folder / "tests").mkdir(parents=True)
    for name, question in assignment.tested.items():
        (folder / "tests" / f"{name}.py").write_text(question.public, encoding="utf-8")
    quoted = [json.dumps(text, ensure_ascii=False) for text in (student, stamp(assignment, secret, student))]
    set_up = SET_UP.format(student=quoted[0], stamp=quoted[1])
    notebook, after_title = copy.deepcopy(notebook), int(notebook.cells[0].cell_type == "markdown")
    notebook.cells[after_title:after_title] = [
        v4.new_markdown_cell(
            INSTRUCTIONS.format(name=assignment.name, tests=ABOUT_TESTS * bool(assignment.tested))
        ),
        v4.new_code_cell(set_up),
    ]
    for number, cell in enumerate(notebook.cells):
        cell["id"] = f"cell-{number}"
    notebook.nbformat_minor = 5  # the first with ids
    write(notebook, folder / f"{assignment.name}.ipynb")
    return write_data(assignment, secret, student, folder)
