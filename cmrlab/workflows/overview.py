"""A cohort at a glance: its table, and its contact sheet with Bland-Altman plots."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from cmrlab.errors import InputError
from cmrlab.files import write_csv
from cmrlab.viz.plots import plot_bland_altman
from cmrlab.viz.style import data_address, figure_address
from cmrlab.workflows.export import REPORT, THUMBNAIL
from cmrlab.workflows.report import MEASURE_NAMES, page
from cmrlab.workflows.subjects import Subject

RESULTS, SHEET = "results.csv", "index.html"
COLUMNS = ("id", "passed", "verdict", "severity", *MEASURE_NAMES, "ed", "es", "views", "unsupported", "notes")
Row = dict[str, Any]


def check_overview(folder: Path) -> None:
    """Refuse a folder in which a file of the user's would be replaced."""
    for name, mark in {RESULTS: ",".join(COLUMNS[:3]), SHEET: "<title>cmrlab cohort"}.items():
        if (folder / name).exists() and mark.encode() not in (folder / name).read_bytes():
            raise InputError(f"{folder} holds a {name} of your own; move it, or give a new folder")


def tracked_row(subject: Subject, summary: dict[str, Any]) -> Row:
    row = {**summary, **summary["quality"], "id": subject.id}
    row.update({name: " ".join(summary[name]) for name in ("views", "notes")})
    return {**row, "unsupported": "; ".join(dict.fromkeys(summary["reasons"].values()))}


def failed_row(subject: Subject, cause: str) -> Row:
    return {"id": subject.id, "passed": False, "verdict": f"not tracked: {cause}"}


def write_overview(folder: Path, subjects: list[Subject], rows: list[Row], settings: dict[str, Any]) -> list[Row]:
    """Returns the rows as they are written: with the same columns, and each with the settings."""
    record = {**settings, "weights": "; ".join(f"{name} {file}" for name, file in settings["weights"].items())}
    rows = [{**{column: row.get(column) for column in COLUMNS}, **record} for row in rows]
    write_csv(folder / RESULTS, list(rows[0]), [list(row.values()) for row in rows])

    cards: list[Row] = []
    pairs: dict[str, list[tuple[float, float, bool]]] = {}
    for subject, row in zip(subjects, rows):
        thumbnail = folder / subject.folder / THUMBNAIL
        picture = None if row["severity"] is None else data_address(thumbnail.read_bytes(), "jpeg")
        cards.append({**row, "picture": picture, "link": f"{subject.folder}/{REPORT}"})
        for name, reference in subject.references.items():
            if row[name] is not None:
                pairs.setdefault(MEASURE_NAMES[name], []).append((row[name], reference, row["passed"]))
    cards.sort(key=lambda card: math.inf if card["severity"] is None else card["severity"], reverse=True)
    agreement = figure_address(plot_bland_altman(pairs)) if pairs else None
    sheet = page("cohort.html", cards=cards, agreement=agreement, settings=settings)
    (folder / SHEET).write_text(sheet, encoding="utf-8")
    return rows
