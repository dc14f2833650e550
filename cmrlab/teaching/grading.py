"""`grade`: from a folder of submissions to a table of marks, feedback, and the written answers."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from cmrlab.errors import InputError
from cmrlab.files import write_csv
from cmrlab.teaching.feedback import Marked, write_answers, write_feedback
from cmrlab.teaching.handouts import PRIVATE, empty_folder, stamp, write_data
from cmrlab.teaching.roster import read_roster
from cmrlab.teaching.runner import run_submission
from cmrlab.teaching.secret import derive, read_secret
from cmrlab.teaching.sources import Assignment, build_assignment, choose_source, find_sources
from cmrlab.teaching.submissions import Submission, find_submissions

Row = dict[str, Any]


def grade(
    name: str,
    submissions: str | Path,
    out: str | Path,
    roster: str | Path | None = None,
    sources: str | Path | None = None,
    instructor: str | Path = "instructor",
    timeout: float = 120,
) -> list[Row]:
    """Grade one assignment into the new folder `out`, and return the rows of its `grades.csv`.

    This runs the students' code. A submission that cannot be run gets no marks, not zeros, and a reason.
    """
    secret, names = read_secret(instructor), read_roster(roster) if roster else {}
    assignment = build_assignment(choose_source(name, find_sources(sources)))
    with empty_folder(out) as folder:
        marked = [
            _mark(assignment, submission, secret, timeout)
            for submission in each_submission(submissions, names, assignment.name, out, timeout)
        ]
        write_feedback(assignment, marked, folder / "feedback")
        write_answers(assignment, [own.submission for own in marked], folder / "answers.html")
        rows = [_row(assignment, own, names) for own in marked]
        write_rows(folder / "grades.csv", rows)
    return rows


def each_submission(
    path: str | Path, names: dict[str, str], assignment: str, out: str | Path, timeout: float
) -> Iterator[Submission]:
    """With a progress bar. Their unpacked files last until the loop ends."""
    path = Path(path).expanduser().resolve()
    if Path(out).expanduser().resolve().is_relative_to(path):
        raise InputError(f"{out} lies among the submissions; give -o a folder outside {path}")
    if not timeout > 0:
        raise InputError(f"the timeout must be above 0 seconds; got {timeout}")
    with tempfile.TemporaryDirectory() as scratch:
        for submission in tqdm(find_submissions(path, names, assignment, Path(scratch)), assignment):
            if (handout := submission.constant("HANDOUT").partition("/")[0]) not in ("", assignment):
                submission.fault = f"it is the notebook of another assignment, {handout}"
            yield submission


def first_columns(submission: Submission, names: dict[str, str]) -> Row:
    status = f"not graded: {submission.fault}" if submission.fault else "graded"
    return {
        "student": submission.student,
        "name": names.get(submission.student, ""),
        "file": submission.file,
        "status": "; ".join([status, *submission.notes]),
    }


def write_rows(path: Path, rows: list[Row]) -> None:
    write_csv(path, list(rows[0]), [list(row.values()) for row in rows])


def _mark(assignment: Assignment, submission: Submission, secret: str, timeout: float) -> Marked:
    handout = submission.constant("HANDOUT").split("/")
    if PRIVATE in handout[1:] and not assignment.is_private:
        submission.fault = submission.fault or "it was handed out from a source of your own; pass --sources"
    if assignment.is_personal and not submission.fault:
        if not submission.student:
            submission.fault = "its student is not known, so neither is its heart"
        elif handout[-1] != stamp(assignment, secret, submission.student).split("/")[-1]:
            submission.fault = (
                "its HANDOUT line is missing, or was made for another student or from another secret"
            )
    if submission.fault or not assignment.tested:
        return Marked(submission)

    tests = {name: question.whole for name, question in assignment.tested.items()}
    weights = sum(place.suffix == ".safetensors" for place in submission.attachments)
    if weights != 1 and any("handed_in_network(" in source for source in tests.values()):
        submission.notes.append(f"{weights} files of weights came with it")
    seed = derive(secret, "tests", assignment.name)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            submission.copy_attachments(Path(scratch))
            key = write_data(assignment, secret, submission.student, Path(scratch))
            faults, errors = run_submission(submission.code, tests, Path(scratch), timeout, seed, key)
    except (InputError, OSError) as error:
        submission.fault = str(error)
        return Marked(submission)

    points = {}
    for name, question in assignment.tested.items():
        earned = sum(worth for worth, fault in zip(question.points, faults[name]) if fault is None)
        points[name] = 0.0 if question.all_or_nothing and any(faults[name]) else float(earned)
    return Marked(submission, points, faults, errors)


def _row(assignment: Assignment, marked: Marked, names: dict[str, str]) -> Row:
    possible = sum(sum(question.points) for question in assignment.tested.values())
    total = sum(marked.points.values()) if marked.points else None
    return {
        **first_columns(marked.submission, names),
        **{f"{name} ({sum(own.points):g})": marked.points.get(name) for name, own in assignment.tested.items()},
        f"tested total ({possible:g})": total,
        "tested percent": 100 * total / possible if total is not None and possible else None,
        **{f"{name} (written, {own.points:g})": None for name, own in assignment.written.items()},
    }
