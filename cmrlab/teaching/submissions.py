"""Finding each student's work in a folder, however a learning platform has named and nested the files."""

from __future__ import annotations

import json
import re
import shutil
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from cmrlab.errors import InputError
from cmrlab.teaching.roster import folded
from cmrlab.teaching.sources import MYSTERY_FOLDER

NOTEBOOK_NAME = re.compile(r"\.ipynb(\.txt|\.json)?$", re.IGNORECASE)  # browsers add these two endings
CLUTTER = re.compile(r"\..*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini")
Files = dict[PurePosixPath, Path]  # where each lies among the submissions, zip files included -> where on disk


@dataclass
class Submission:
    """One row of the results: a notebook, or else the reason that a student has none."""

    student: str  # empty if that cannot be told
    file: str = ""
    cells: list[tuple[str, str]] = field(default_factory=list)  # each one's kind and text
    attachments: Files = field(default_factory=dict)  # relative to the notebook
    fault: str = ""  # why it has no marks
    notes: list[str] = field(default_factory=list)

    @property
    def code(self) -> list[str]:
        return [text for kind, text in self.cells if kind == "code"]

    def constant(self, name: str) -> str:
        """The text or the digits that the code last assigns to `name`, found without running it."""
        found = re.findall(rf"""(?m)^{name}\s*=\s*(?:"([^"\n]*)"|'([^'\n]*)'|(\d+))""", "\n".join(self.code))
        return "".join(found[-1]).strip() if found else ""

    def copy_attachments(self, folder: Path) -> None:
        for place, path in self.attachments.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / place)


def find_submissions(path: Path, roster: dict[str, str], assignment: str, scratch: Path) -> list[Submission]:
    """A submission for each notebook, and one with a fault for each student or stray file without a notebook.

    A notebook is the student's whose id is in its path or in its STUDENT_ID. Zip files are unpacked in `scratch`.
    """
    is_one = path.is_file() or (path / "tests").is_dir()  # one file, or one hand-out's folder
    files = _list_files(path, PurePosixPath(path.name if is_one else ""), scratch)
    if not files:
        raise InputError(f"{path} is not a folder with submissions in it")
    notebooks = {place: _read_notebook(place, files[place]) for place in files if NOTEBOOK_NAME.search(place.name)}
    declared = {folded(name): name for own in notebooks.values() if (name := own.constant("STUDENT_ID"))}
    students = {folded(student): student for student in roster} or declared

    owners = {place: _ids_in(folded(str(place)).replace(folded(assignment), " "), students) for place in files}
    for place, submission in notebooks.items():
        _identify(submission, owners[place], students, bool(roster))
    strays = [place for place in files if place not in notebooks]
    for place in list(strays):
        for home in _notebooks_of(place, owners[place], notebooks):
            inside = place.relative_to(home.parent) if home.parent in place.parents else PurePosixPath(place.name)
            if MYSTERY_FOLDER not in place.parts:  # the grader makes the heart again
                notebooks[home].attachments[inside] = files[place]
            strays = [other for other in strays if other != place]

    found = list(notebooks.values())
    without = {(owners[place][0] if len(owners[place]) == 1 else "", place.parts[0]): place for place in strays}
    found += [
        Submission(student, str(place), fault="it is not a notebook (.ipynb), and came without one")
        for (student, _), place in without.items()
    ]
    counts = Counter(own.student for own in found)
    for own in found:
        if own.student and counts[own.student] > 1:
            own.notes.append(f"this student has {counts[own.student]} rows; choose one")
    found += [Submission(student, fault="nothing was handed in") for student in roster if student not in counts]
    order = {student: index for index, student in enumerate(roster)}
    return sorted(found, key=lambda own: (order.get(own.student, len(order)), own.student, own.file))


def _list_files(path: Path, place: PurePosixPath, scratch: Path) -> Files:
    if path.is_dir():
        children = (own for own in sorted(path.iterdir()) if not CLUTTER.fullmatch(own.name))
        return {at: file for own in children for at, file in _list_files(own, place / own.name, scratch).items()}
    if path.suffix.lower() == ".zip" and str(place).lower().count(".zip") <= 3:
        unpacked = scratch / str(len(list(scratch.iterdir())))
        try:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(unpacked)
            return _list_files(unpacked, place, scratch) or {place: path}
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError):
            pass  # a damaged or locked one counts as a file that is no notebook
    return {place: path} if path.is_file() else {}


def _read_notebook(place: PurePosixPath, path: Path) -> Submission:
    """Only the cells' text is kept, so the kernel's name, outputs and other metadata cannot matter."""
    try:
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(path.read_bytes())["cells"]]
    except (OSError, ValueError, LookupError, TypeError):
        return Submission("", str(place), fault="it is not a notebook, or it is damaged")
    return Submission("", str(place), cells)


def _ids_in(text: str, students: dict[str, str]) -> list[str]:
    """The ids that stand in a text as whole words, but not those that are only part of a longer one."""
    found = []
    for name in sorted((name for name in students if name in text), key=len, reverse=True):
        text, count = re.subn(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", " ", text)
        found += [students[name]] * (count > 0)
    return found


def _identify(submission: Submission, in_path: list[str], students: dict[str, str], has_roster: bool) -> None:
    typed = submission.constant("STUDENT_ID")
    declared = students.get(folded(typed))
    if declared and (declared in in_path or not in_path):
        submission.student = declared
    elif len(in_path) == 1:  # the platform's word counts for more than a notebook's, which may be a copy
        submission.student = in_path[0]
        submission.notes += [f"its STUDENT_ID is another student's, {declared}"] * bool(declared)
    elif has_roster:
        submission.notes.append("no one student of the roster fits; put the id in the file's name")


def _notebooks_of(
    place: PurePosixPath, owners: list[str], notebooks: dict[PurePosixPath, Submission]
) -> list[PurePosixPath]:
    """Those that a file came with: by its student's id, its name, or a folder that is one student's alone."""
    named = [
        home
        for home, own in notebooks.items()
        if [own.student] == owners or home.with_suffix("") == place.with_suffix("")
    ]
    for folder in list(place.parents)[:-1]:
        within = [home for home in notebooks if folder in home.parents]
        students = {notebooks[home].student or str(home) for home in within}
        if len(students) == 1 and (
            not owners or students <= set(owners) or folded(*students) in folded(str(folder))
        ):
            return within
    return named
