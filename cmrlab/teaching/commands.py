"""The instructor's commands: thin shells over `make_handouts`, `grade` and `score`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

RUNS_CODE = "This runs the students' code with your permissions: see docs/teaching.md."


def add_commands(commands: argparse._SubParsersAction) -> None:
    handouts = commands.add_parser("handouts", help="build the assignments for students, and their solutions")
    handouts.add_argument("names", nargs="*", metavar="ASSIGNMENT", help="names or numbers; by default all")
    handouts.set_defaults(run=_handouts)

    grade = commands.add_parser("grade", help="grade a folder of submissions to an assignment", epilog=RUNS_CODE)
    grade.add_argument("name", metavar="ASSIGNMENT", help="its name or number")
    grade.set_defaults(run=_grade)

    score = commands.add_parser("score", help="score the open project on secret phantoms", epilog=RUNS_CODE)
    score.add_argument("--count", type=int, default=10, help="how many phantoms; by default 10")
    score.set_defaults(run=_score)

    for command, seconds in ((grade, 120), (score, 600)):
        command.add_argument("submissions", help="a folder or zip file of notebooks, in subfolders or not")
        meaning = f"seconds for each submission; by default {seconds}"
        command.add_argument("--timeout", type=float, default=seconds, help=meaning)
    for command in (handouts, grade):
        command.add_argument("--sources", metavar="FOLDER", help="your own source notebooks, beside the shipped")
    for command in (handouts, grade, score):
        command.add_argument("-o", "--out", required=True, help="a new folder for the results")
        command.add_argument("--roster", metavar="CSV", help="the class list, with a column id and perhaps name")
        meaning = "your private folder, with the secret; by default ./instructor"
        command.add_argument("--instructor", metavar="FOLDER", default="instructor", help=meaning)


def _options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("out", "roster", "instructor", *names)}


def _handouts(arguments: argparse.Namespace) -> None:
    from cmrlab.teaching.handouts import make_handouts

    solutions, left_out = make_handouts(**_options(arguments, "names", "sources"))
    print(f"For students: {arguments.out}\nFor you alone: {solutions}")
    print(f"Keep {solutions.parent} and back it up: grading needs its secret.")
    for name in left_out:
        print(f"{name} was left out: it has a heart for each student, so it needs --roster.")


def _grade(arguments: argparse.Namespace) -> None:
    from cmrlab.teaching.grading import grade

    rows = grade(**_options(arguments, "name", "submissions", "sources", "timeout"))
    _print_rows(rows, "tested percent", "{:.0f} %")
    print(f"Wrote grades.csv, answers.html and the feedback to {arguments.out}")


def _score(arguments: argparse.Namespace) -> None:
    from cmrlab.teaching.scoring import score

    _print_rows(score(**_options(arguments, "submissions", "timeout", "count")), "error_mm", "{:.2f} mm")
    print(f"Wrote {Path(arguments.out, 'scores.csv')}")


def _print_rows(rows: list[dict[str, Any]], column: str, form: str) -> None:
    for row in rows:
        value = "" if row[column] is None else form.format(row[column])
        print(f"{row['student'] or row['file']:<28}{value:>9}  {row['status']}")
