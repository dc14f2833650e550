"""Running a submission in a process of its own, with a time limit. That contains accidents, not attacks."""

from __future__ import annotations

import ast
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from cmrlab.errors import InputError
from cmrlab.teaching import checker

# No windows, and no install into the instructor's environment.
ENVIRONMENT = {"MPLBACKEND": "Agg", "PIP_DRY_RUN": "1", "PIP_NO_INDEX": "1", "PYTHONUTF8": "1"}
MAGICS_THAT_RUN_CODE = ("time", "capture", "prun")


def run_submission(
    cells: list[str], tests: dict[str, str], folder: Path, seconds: float, seed: int = 0, key: Any = None
) -> tuple[dict[str, list[str | None]], list[str]]:
    """Run code cells in `folder`, and then test files by name. Returns the tests' faults and the cells' errors.

    Raises an InputError that says where the run stopped, if it takes too long or Python dies.
    """
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        report.write_text(json.dumps("the start"), encoding="utf-8")
        job = {"cells": cells, "tests": tests, "seed": seed, "key": key, "report": str(report)}
        try:
            subprocess.run(
                [sys.executable, "-m", __name__],
                input=json.dumps(job).encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env={**os.environ, **ENVIRONMENT, "IPYTHONDIR": scratch},
                timeout=seconds,
            )
            trouble = "Python crashed or quit"
        except subprocess.TimeoutExpired:
            trouble = f"it was still running after {seconds:g} s"
        outcome = json.loads(report.read_bytes() or '"an unknown place"')
    if isinstance(outcome, str):
        raise InputError(f"{trouble}, at {outcome}")
    return outcome["faults"], outcome["errors"]


def _run_job(cells: list[str], tests: dict[str, str], seed: int, key: Any, report: str) -> None:
    """In the new process. The report names the current step until it holds the results."""

    def write(state: object) -> None:
        Path(report).write_text(json.dumps(state), encoding="utf-8")

    checker.is_grading = True
    shell, folder, errors, faults = _harmless_shell(), Path.cwd(), [], {}
    for number, cell in enumerate(cells, start=1):
        place = f"code cell {number}, which starts {cell.strip().partition(chr(10))[0][:60]!r}"
        write(place)
        errors += [f"In {place}: {error}" for error in _run_cell(shell, cell)]
        os.chdir(folder)
    for name, source in tests.items():
        write(f"the tests of {name}")
        faults[name] = checker.run_tests(source, shell.user_ns, seed, key)
    write({"faults": faults, "errors": errors})


def _harmless_shell() -> Any:
    """An IPython that passes over shell commands, and over magics such as %pip and %cd."""
    from IPython.core.interactiveshell import InteractiveShell

    shell: Any = InteractiveShell.instance()
    shell.system = shell.getoutput = lambda *arguments, **options: []
    for magics in shell.magics_manager.magics.values():
        magics.update(dict.fromkeys(magics.keys() - set(MAGICS_THAT_RUN_CODE), lambda *arguments: None))
    return shell


def _run_cell(shell: Any, cell: str) -> list[str]:
    """Statement by statement, so that one that works only on Colab does not take the rest of its cell with it."""
    try:
        statements = ast.parse(shell.transform_cell(cell)).body
    except (SyntaxError, ValueError) as error:
        return [checker.describe(error)]
    errors = []
    for statement in statements:
        try:
            exec(shell.compile(ast.Module([statement], []), "<cell>", "exec"), shell.user_ns)
        except (Exception, SystemExit) as error:
            errors.append(checker.describe(error))
    return errors


if __name__ == "__main__":
    _run_job(**json.load(sys.stdin))
    os._exit(0)  # without waiting for any thread that the notebook left running
