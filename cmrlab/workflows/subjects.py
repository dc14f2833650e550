"""The subjects of a cohort: from a list of paths, or from a CSV file with overrides and reference values."""

from __future__ import annotations

import math
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import quote

from cmrlab.data.folders import native_path
from cmrlab.data.study import VIEWS
from cmrlab.errors import InputError
from cmrlab.files import read_csv
from cmrlab.workflows.report import MEASURE_NAMES

COLUMNS = ("id", "path", "labels", "ed", *VIEWS, *MEASURE_NAMES)
BLANK = ("", "na", "n/a", "nan")


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower().replace("%", "percent"))


# A header may differ in case and punctuation, start with LV, and leave out its unit, as in "LVEF" and "EDV (mL)".
SPELLINGS = {"subject": "id", "subjectid": "id", "edframe": "ed", **{name: name for name in COLUMNS}}
SPELLINGS.update(
    (_squashed(prefix + spelling), name)
    for name in MEASURE_NAMES
    for prefix in ("", "lv")
    for spelling in (name, re.sub("_(ml|g|mm|percent)$", "", name))
    if prefix or spelling not in ("mass", "thickness")  # which may be the body's and the slice's
)


@dataclass(frozen=True)
class Subject:
    id: str
    path: Path
    label_file: Path | None = None
    ed: int | None = None
    views: dict[str, str | None] = field(default_factory=dict)  # as for `load`
    references: dict[str, float] = field(default_factory=dict)  # the user's own values, by measure
    fault: str | None = None  # what is wrong with its row

    @property
    def folder(self) -> str:
        """Where in a cohort its results go: a name that every system allows, and that no other ID shares."""
        return f"subjects/{quote(self.id, safe=' ').replace('.', '%2E')}"


def list_subjects(paths: Sequence[str | Path]) -> list[Subject]:
    """Paths are numbered in their order, since a folder's name often says who the patient is."""
    expanded = [Path(path).expanduser() for path in paths]
    if not any(map(is_table, expanded)):
        return [Subject(f"subject-{number:03d}", path) for number, path in enumerate(expanded, start=1)]
    if len(expanded) > 1:
        raise InputError("give either one CSV file or the scans' paths")
    return read_subjects(expanded[0])


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def read_subjects(table: Path) -> list[Subject]:
    """Columns are parted by commas, semicolons or tabs. Paths may be relative to the file's folder."""
    header, *rows = read_csv(table, _is_header) or [[]]
    names = [SPELLINGS.get(_squashed(name), name) for name in header]
    others = [name for name in names if name and name not in COLUMNS]  # the user's own, unless one is a slip
    for name in others:
        if "labels" not in names and get_close_matches(name.lower(), ["labels"], cutoff=0.8):
            raise InputError(f"{table} has a column {name!r}; rename it, perhaps to 'labels'")
    if not {"id", "path"} <= set(names) or not rows:
        raise InputError(f"{table} needs a line with the columns id and path, and then a line per subject")
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise InputError(f"{table} has two columns {twice[0]!r}")

    if others:
        print(f"These columns of {table.name} are not used: {', '.join(others)}", file=sys.stderr)

    subjects = [_subject(dict(zip(names, row)), table.parent, any(row[len(names) :])) for row in rows]
    for name, count in Counter(subject.id.casefold() for subject in subjects).items():
        if count > 1 or not name:
            raise InputError(f"each line of {table} needs an id of its own; {count} have {name or 'none'!r}")
    return subjects


def _is_header(cells: list[str]) -> bool:
    return {"id", "path"} <= {SPELLINGS.get(_squashed(cell)) for cell in cells}


def _subject(row: dict[str, str], folder: Path, overflows: bool) -> Subject:
    name, cells = row.get("id", ""), {column: cell for column, cell in row.items() if cell.lower() not in BLANK}

    def path(column: str) -> Path:
        return folder / native_path(cells[column]).expanduser()

    numbers = {column: _number(cells[column]) for column in ("ed", *MEASURE_NAMES) if column in cells}
    faults = [f"its {column} is not a number" for column, number in numbers.items() if not math.isfinite(number)]
    faults += ["its ed is not a whole number"] * (numbers.get("ed", 0) % 1 > 0)
    faults += ["it has no path"] * ("path" not in cells) + ["its line has more cells than the header"] * overflows
    if faults:
        return Subject(name, folder, fault=faults[-1])
    ed = int(numbers.pop("ed")) if "ed" in numbers else None
    views = {view: None if cells[view].lower() == "none" else cells[view] for view in VIEWS if view in cells}
    return Subject(name, path("path"), path("labels") if "labels" in cells else None, ed, views, numbers)


def _number(cell: str) -> float:
    """No measure reaches a thousand, so a comma is a decimal point."""
    try:
        return float(cell.rstrip("% ").replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan
