"""Training cohorts: finding their subjects, and a seeded split."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cmrlab.data.load import load
from cmrlab.data.study import Study
from cmrlab.errors import InputError
from cmrlab.files import checksum
from cmrlab.simulation.anatomy import KINDS
from cmrlab.simulation.phantom import FIRST_EVALUATION_SEED, phantom, training_phantom

PAPER_SPLIT = (400, 50, 80)


@dataclass(frozen=True)
class Source:
    """A study that is read, or simulated, only when it is needed."""

    name: str
    load: Callable[[], Study]
    folder: Path | None = None
    acdc_number: int | None = None


class Split(NamedTuple):
    train: list[Source]
    validation: list[Source]
    test: list[Source]


def phantom_split(train: int, validation: int, test: int) -> Split:
    """Varied phantoms to train and validate on, and phantoms of the five named kinds to test on."""
    if train + validation > FIRST_EVALUATION_SEED:
        raise InputError(f"at most {FIRST_EVALUATION_SEED} phantoms can be trained and validated on")
    # Validation counts down from the top, so that it is the same however many are trained on.
    seeds = [range(train), range(FIRST_EVALUATION_SEED - 1, FIRST_EVALUATION_SEED - 1 - validation, -1)]
    varied = [[Source(f"phantom {s}", partial(training_phantom, s)) for s in own] for own in seeds]
    kinds = {FIRST_EVALUATION_SEED + index: list(KINDS)[index % len(KINDS)] for index in range(test)}
    named = [Source(f"{kind} {s}", partial(phantom, kind, s)) for s, kind in kinds.items()]
    return Split(varied[0], varied[1], named)


def folder_sources(folder: str | Path) -> list[Source]:
    """The subjects of a folder that holds one folder for each, in any layout that `load` reads."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    paths = [path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith((".", "__"))]
    if not paths:
        raise InputError(f"{folder} must hold a folder for each subject; it has none")
    return [Source(path.name, partial(load, path), path, _acdc_number(path)) for path in paths]


def _acdc_number(folder: Path) -> int | None:
    match = re.fullmatch(r"patient(\d{3})", folder.name.lower())
    return int(match[1]) if match and any(path.name.lower() == "info.cfg" for path in folder.iterdir()) else None


def folder_split(folder: str | Path, seed: int = 0) -> Split:
    """Split `folder_sources` in the paper's shares, 400/50/80.

    ACDC is the exception: its patients whose number is a multiple of 5 serve as both validation and test.
    """
    sources = folder_sources(folder)
    if len(sources) < 3:
        raise InputError(f"{folder} must hold a folder for each of at least 3 subjects; it has {len(sources)}")
    held_out = [source for source in sources if source.acdc_number and source.acdc_number % 5 == 0]
    if 0 < len(held_out) < len(sources):
        return Split([source for source in sources if source not in held_out], held_out, held_out)

    shuffled = sorted(sources, key=lambda source: checksum(f"{seed} {source.name}"))
    validation, test = (max(1, round(len(sources) * share / sum(PAPER_SPLIT))) for share in PAPER_SPLIT[1:])
    return Split(shuffled[validation + test :], shuffled[:validation], shuffled[validation : validation + test])


def used_subjects(weights: str | Path | None) -> set[str]:
    """The names that a file of weights, or any that it started from, was trained or validated on.

    They are known while the file lies in its run's folder. Where validation is also the test, it does not count.
    """
    if weights is None or not (split := Path(weights).expanduser().with_name("split.json")).exists():
        return set()
    names = json.loads(split.read_bytes())
    return {*names["train"], *names["earlier"], *(set(names["validation"]) - set(names["test"]))}
