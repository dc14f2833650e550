"""The class list, from a CSV file as a spreadsheet or a learning platform saves it."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from cmrlab.errors import InputError

# Headers without their case and punctuation. Of several, the first in each list counts.
ID_HEADERS = ("id", "studentid", "idnumber", "studentnumber", "username")
NAME_HEADERS = ("name", "fullname", "studentname", "student")


def read_roster(path: str | Path) -> dict[str, str]:
    """Each student's id, with their name if the file has one. Lines above the header are passed over."""
    path = Path(path).expanduser()
    try:
        text = path.read_text(encoding="utf-8-sig")
        tables = [_from_header(text, delimiter) for delimiter in ",;\t"]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except (OSError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    rows = next(filter(None, tables), None)
    if not rows:
        raise InputError(f"{path} needs a header with the column id, and then a line for each student")

    students = [(_cell(row, ID_HEADERS), _cell(row, NAME_HEADERS)) for row in rows]
    for student, count in Counter(folded(student) for student, _ in students).items():
        if count > 1 or not student:
            raise InputError(f"each line of {path} needs an id of its own; {count} have {student or 'none'!r}")
    return dict(students)


def _from_header(text: str, delimiter: str) -> list[dict[str, str]]:
    lines = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for line in lines:
        header = [re.sub(r"[\s_.:-]", "", name.lower()) for name in line]
        if set(header) & set(ID_HEADERS):
            rows = (row + [""] * len(header) for row in lines if "".join(row).strip())
            return [dict(zip(header, row)) for row in rows]
    return []


def _cell(row: dict[str, str], headers: tuple[str, ...]) -> str:
    return next((row[name].strip() for name in headers if name in row), "")


def folded(student: str) -> str:
    """The form in which ids are compared: without letter case, and however a system composes accents."""
    return unicodedata.normalize("NFKC", student).strip().casefold()


def file_name(student: str) -> str:
    """A name that every system allows, and that no other id shares."""
    return re.sub(r"[^\w @.-]|^\.|\.$", lambda found: quote(found[0], safe="").replace(".", "%2E"), student)
