"""`score`: the open project's trackers, on phantoms whose seeds derive from the instructor's secret."""

from __future__ import annotations

import shutil
import tempfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np

from cmrlab.errors import InputError, require
from cmrlab.simulation.anatomy import KINDS
from cmrlab.teaching.grading import Row, each_submission, first_columns, write_rows
from cmrlab.teaching.handouts import empty_folder
from cmrlab.teaching.project import Case, errors_mm, library_tracker, make_case, save_questions
from cmrlab.teaching.roster import read_roster
from cmrlab.teaching.runner import run_submission
from cmrlab.teaching.secret import derive, read_secret
from cmrlab.teaching.submissions import Submission

PROJECT, BASELINES = "7_project", ("none", "fit", "mesh-net")
# The student's process gets the scans and the points, but neither the true motion nor the seeds.
PREDICT = """\
from cmrlab.teaching.project import save_predictions
@test_case()
def predict(my_tracker):
    save_predictions(my_tracker, {folder!r})
"""


def score(
    submissions: str | Path,
    out: str | Path,
    roster: str | Path | None = None,
    instructor: str | Path = "instructor",
    timeout: float = 600,
    count: int = 10,
) -> list[Row]:
    """Run each notebook's `my_tracker` on `count` phantoms, and return the rows of `scores.csv` in the new `out`.

    The library's own methods follow the students. This runs the students' code.
    """
    require("IPython", "teach", "scoring the project")
    if count < 1:
        raise InputError(f"the count of phantoms must be 1 or more; got {count}")
    secret, names = read_secret(instructor), read_roster(roster) if roster else {}
    # Only the kind follows from the number. So a seed that became known would give away no other.
    seeds = [derive(secret, "project", str(number)) * len(KINDS) + number for number in range(count)]
    with empty_folder(out) as folder, tempfile.TemporaryDirectory() as scratch:
        found = each_submission(submissions, names, PROJECT, out, timeout)
        cases, questions, rows = [make_case(seed) for seed in seeds], Path(scratch), []
        save_questions(cases, questions)
        for submission in found:
            start = time.perf_counter()
            errors = [] if submission.fault else _errors(submission, cases, questions, timeout)
            rows.append({**first_columns(submission, names), **_columns(errors, count, start)})
        for method in BASELINES:
            start, columns = time.perf_counter(), first_columns(Submission("", f"cmrlab.track: {method}"), {})
            errors = errors_mm(library_tracker(method), cases)
            rows.append({**columns, "status": "baseline", **_columns(errors, count, start)})
        write_rows(folder / "scores.csv", rows)
    return rows


def _errors(submission: Submission, cases: list[Case], questions: Path, timeout: float) -> list[float]:
    """In mm for each case. If there are none, the submission's `fault` says why."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            work, own = Path(scratch, "work"), shutil.copytree(questions, Path(scratch, "cases"))
            work.mkdir()
            submission.copy_attachments(work)
            tests = {"my_tracker": PREDICT.format(folder=str(own))}
            if fault := run_submission(submission.code, tests, work, timeout)[0]["my_tracker"][0]:
                raise InputError(fault)
            return [case.error_mm(np.load(own / f"{number}-predicted.npy")) for number, case in enumerate(cases)]
    except (InputError, OSError) as error:
        submission.fault = str(error)
        return []


def _columns(errors: list[float], count: int, start: float) -> Row:
    kinds = list(KINDS)[:count]
    return {
        "error_mm": fmean(errors) if errors else None,
        **{
            f"{kind}_mm": fmean(errors[index :: len(KINDS)]) if errors else None
            for index, kind in enumerate(kinds)
        },
        "seconds": round(time.perf_counter() - start, 1) if errors else None,
    }
