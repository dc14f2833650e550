"""Running the test files that otter writes. Students and the grader both use this, so students need no otter."""

from __future__ import annotations

import ast
import dis
import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cmrlab.errors import InputError

is_grading = False
EMPTY_BODY = {"RESUME", "NOP", "LOAD_CONST", "RETURN_CONST", "RETURN_VALUE"}


def check(question: str) -> None:
    """Run a question's checks on the notebook that calls this, and print what they find."""
    if is_grading:
        return
    path = Path("tests", f"{question}.py")
    if not path.is_file():
        raise InputError(f"there is no {path.resolve()}; keep the hand-out's tests folder beside the notebook")
    faults = run_tests(path.read_text(encoding="utf-8"), inspect.stack(0)[1].frame.f_globals)
    print(f"{question}: {faults.count(None)} of {len(faults)} checks passed")
    for fault in dict.fromkeys(filter(None, faults)):
        print(f"  - {fault}")


def ready(*functions: Callable[..., Any]) -> bool:
    """Whether to run a picture or an experiment: only once these functions are written, and never in grading."""
    if missing := [function.__name__ for function in functions if is_blank(function)]:
        print(f"This cell runs once you have written {', '.join(missing)}.")
    return not missing and not is_grading


def is_blank(function: Callable[..., Any]) -> bool:
    """Whether a function's body is still `...`."""
    return inspect.isfunction(function) and {step.opname for step in dis.get_instructions(function)} <= EMPTY_BODY


def run_tests(source: str, answers: dict[str, Any], seed: int = 0, key: Any = None) -> list[str | None]:
    """What each test in a test file finds wrong, or None if it passes.

    A test's parameters name the `answers` that it needs. Two are special: `rng` is a NumPy generator that
    starts from the `seed`, and `key` is the truth about the student's mystery heart.
    """
    module = ast.parse(source)
    module.body = [node for node in module.body if getattr(node, "module", None) != "otter.test_files"]
    tests: list[Callable[..., None]] = []
    exec(compile(module, "<tests>", "exec"), {"test_case": lambda **settings: tests.append})
    return [_fault(test, {**answers, "rng": np.random.default_rng(seed), "key": key}) for test in tests]


def _fault(test: Callable[..., None], answers: dict[str, Any]) -> str | None:
    names = inspect.signature(test).parameters
    for name in names:
        if name not in answers:
            return f"{name} is not defined. Run the cell that defines it, and keep its name."
        if answers[name] is ... or is_blank(answers[name]):
            return f"{name} is not written yet."
    try:
        test(**{name: answers[name] for name in names})
    except AssertionError as error:
        return str(error) or "The answer is not right."
    except (Exception, SystemExit) as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        own = [frame.f_code.co_name for frame in frames if frame.f_globals.get("__name__") == "__main__"]
        return f"{own[-1] if own else 'The test'} raised {describe(error)}"
    return None


def describe(error: BaseException) -> str:
    """An error as one line of bounded length."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
