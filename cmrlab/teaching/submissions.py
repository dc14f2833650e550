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
from typing import Any

from cmrlab.errors import InputError
from cmrlab.teaching.roster import folded
from cmrlab.teaching.sources import MYSTERY_FOLDER

NOTEBOOK_NAME = re.compile(r"\.ipynb(\.txt|\.json)?$", re.IGNORECASE)  # browsers add these two endings
CLUTTER = re.compile(r"\..*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini")
COPY_NUMBER = r"(?: ?\(|-)(\d+)\)?"  # as browsers and platforms tell a later file from one of the same name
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
    shown: str = ""  # the cells' text, each followed by its pictures as data addresses

    def __post_init__(self) -> None:
        self.file = self.file.encode(errors="replace").decode()  # a name from an old zip file need not be text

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

    A notebook is the student's whose id or name is in its path or its STUDENT_ID. Zips are unpacked in `scratch`.
    """
    is_one = NOTEBOOK_NAME.search(path.name) or (path / "tests").is_dir()  # one notebook, or its folder
    files = _list_files(path, PurePosixPath(path.name if is_one else ""), scratch)
    if not files:
        raise InputError(f"{path} is not a folder with submissions in it")
    notebooks = {place: _read_notebook(place, files[place]) for place in files if NOTEBOOK_NAME.search(place.name)}
    declared = {folded(name): name for own in notebooks.values() if (name := own.constant("STUDENT_ID"))}
    students = _aliases(roster) or declared

    owners = {place: _ids_in(folded(str(place)).replace(folded(assignment), " "), students) for place in files}
    for place, submission in notebooks.items():
        _identify(submission, owners[place], students, bool(roster))
    strays = {}
    for place in (place for place in files if place not in notebooks):
        homes = _notebooks_of(place, owners, notebooks)
        for home in homes if MYSTERY_FOLDER not in place.parts else []:  # the grader makes the heart again
            inside = place.relative_to(home.parent) if home.parent in place.parents else PurePosixPath(place.name)
            notebooks[home].attachments[inside] = files[place]
        if not homes:
            student = owners[place][0] if len(owners[place]) == 1 else ""
            apart = [own for own in (place, *place.parents) if not any(own in home.parents for home in notebooks)]
            file = str(next(own for own in reversed(apart) if own.name))
            strays[student or file] = Submission(student, file, fault="it is not a notebook, and came without one")

    found = [*notebooks.values(), *strays.values()]
    counts = Counter(own.student for own in found)
    for own in found:
        if own.student and counts[own.student] > 1:
            own.notes.append(f"this student has {counts[own.student]} rows; choose one")
    found += [Submission(student, fault="nothing was handed in") for student in roster if student not in counts]
    order = {student: index for index, student in enumerate(roster)}
    return sorted(found, key=lambda own: (order.get(own.student, len(order)), own.student, own.file))


def _aliases(roster: dict[str, str]) -> dict[str, str]:
    """The id that each full name, id, or number without its zeros stands for. A shared name stands for none."""
    names = Counter(map(folded, roster.values()))
    return {
        **{name: own * (names[name] == 1) for own in roster if " " in (name := folded(roster[own]))},
        **{own.lstrip("0") or own: own for own in roster if own.isdigit()},
        **{folded(own): own for own in roster},
    }


def _list_files(path: Path, place: PurePosixPath, scratch: Path) -> Files:
    if path.is_dir():
        children = (own for own in sorted(path.iterdir()) if not CLUTTER.fullmatch(own.name))
        return {at: file for own in children for at, file in _list_files(own, place / own.name, scratch).items()}
    if path.suffix.lower() == ".zip" and str(place).lower().count(".zip") <= 3:
        unpacked = scratch / str(len(list(scratch.iterdir())))
        try:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(unpacked)
            return _list_files(unpacked, place, scratch)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError):
            pass  # a damaged or locked one counts as a file that is no notebook
    return {place: path} if path.is_file() and place.name else {}


def _read_notebook(place: PurePosixPath, path: Path) -> Submission:
    """Only the cells' text and pictures are kept, so the kernel's name and other metadata cannot matter."""
    try:
        stored = json.loads(path.read_bytes())["cells"]
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in stored]
        shown = "\n\n".join(part for cell in stored for part in ("".join(cell["source"]), *_pictures(cell)))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return Submission("", str(place), fault="it is not a notebook, or it is damaged")
    return Submission("", str(place), cells, shown=shown)


def _pictures(cell: dict[str, Any]) -> list[str]:
    drawn, pasted = cell.get("outputs") or [], cell.get("attachments") or {}
    return [
        f"data:{kind};base64," + "".join(bundle[kind]).replace("\n", "")
        for bundle in [*(output.get("data", {}) for output in drawn), *pasted.values()]
        for kind in ("image/png", "image/jpeg")
        if kind in bundle
    ]


def _ids_in(path: str, students: dict[str, str]) -> list[str]:
    """The ids that stand in a path as whole words, but not those that are only part of a longer one."""
    found = []
    for name in sorted((name for name in students if name in path), key=len, reverse=True):
        pattern = rf"(?<![^\W_]){'0*' * name.isdigit()}{re.escape(name)}(?![^\W_])"
        # Platforms add small numbers of their own, so such an id must be a whole name, or end that of the weights.
        if name.isdigit() and len(name) < 5:
            pattern = rf"(?<![^/.])0*{name}(?![^/.])|(?<![^/_]){name}(?=({COPY_NUMBER})?\.safetensors)"
        path, count = re.subn(pattern, " ", path)
        found += [students[name]] * (count > 0)
    return list(dict.fromkeys(filter(None, found)))


def _identify(submission: Submission, in_path: list[str], students: dict[str, str], has_roster: bool) -> None:
    typed = submission.constant("STUDENT_ID")
    declared = students.get(folded(typed)) or (students.get(typed.lstrip("0")) if typed.isdigit() else None)
    if declared and (declared in in_path or not in_path):
        submission.student = declared
    elif declared:
        submission.notes.append(f"its path says {in_path[0]}, but its STUDENT_ID says {declared}")
    elif len(in_path) == 1:
        submission.student = in_path[0]
        submission.notes += [f"its STUDENT_ID, {typed}, is not on the roster"] * bool(typed)
    elif has_roster:
        submission.notes.append("no one student of the roster fits; put the id in the file's name")


def _notebooks_of(
    place: PurePosixPath, owners: dict[PurePosixPath, list[str]], notebooks: dict[PurePosixPath, Submission]
) -> list[PurePosixPath]:
    """Those that a file came with: in a folder that is one student's alone, or else by its id or its name."""
    named = owners[place]
    for folder in list(place.parents)[:-1]:
        within = [home for home in notebooks if folder in home.parents]
        is_shared = any(len(named) == len(owners[home]) == 1 and named != owners[home] for home in within)
        if len({notebooks[home].student or home for home in within}) == 1 and not is_shared:
            return within
    stem = place.with_suffix("")
    return [home for home, own in notebooks.items() if [own.student] == named or home.with_suffix("") == stem]
