"""The class list, from a CSV file as a spreadsheet or a learning platform saves it."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from cmrlab.errors import InputError
from cmrlab.files import read_csv

# Headers without their case and punctuation. Of several, the first in each list counts.
ID_HEADERS = ("id", "studentid", "idnumber", "studentnumber", "username")
NAME_HEADERS = ("name", "fullname", "studentname", "student")


def read_roster(path: str | Path) -> dict[str, str]:
    """Each student's id, with their name if the file has one. Lines above the header are passed over."""
    path = Path(path).expanduser()
    header, *lines = read_csv(path, lambda cells: bool({*_squashed(cells)} & {*ID_HEADERS})) or [[]]
    rows = [dict(zip(_squashed(header), line + [""] * len(header))) for line in lines]
    if not rows:
        raise InputError(f"{path} needs a header with the column id, and then a line for each student")

    column = next((name for name in ID_HEADERS if any(row.get(name) for row in rows)), "")
    students = [(row.get(column, ""), _name(row)) for row in rows if _name(row) != "Points Possible"]  # Canvas's
    for student, name in students:
        if not student:
            raise InputError(f"each line of {path} needs an id; that of {name or 'one student'} has none")
    for student, count in Counter(folded(student) for student, _ in students).items():
        if count > 1:
            raise InputError(f"each line of {path} needs an id of its own; {count} have {student!r}")
    return dict(students)


def _squashed(header: list[str]) -> list[str]:
    return [re.sub(r"[\s_.:-]", "", name.lower()) for name in header]


def _name(row: dict[str, str]) -> str:
    in_parts = " ".join(row[name] for name in ("firstname", "lastname", "surname") if row.get(name))
    return next((row[name] for name in NAME_HEADERS if name in row), in_parts)


def folded(student: str) -> str:
    """The form in which ids are compared: without letter case, and however a system composes accents."""
    return unicodedata.normalize("NFKC", student).strip().casefold()


def file_name(student: str) -> str:
    """A name that every system allows, and that no other id shares."""
    return re.sub(r"[^\w @.-]|^\.|\.$", lambda found: quote(found[0], safe="").replace(".", "%2E"), student)
