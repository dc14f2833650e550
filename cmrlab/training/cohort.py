"""Training cohorts: finding their subjects, a seeded split, and a cache of prepared subjects on disk."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import save_file
from torch import Tensor
from tqdm.auto import tqdm

from cmrlab.data.load import load
from cmrlab.data.study import Study
from cmrlab.errors import InputError
from cmrlab.simulation.anatomy import KINDS
from cmrlab.simulation.phantom import FIRST_EVALUATION_SEED, phantom, training_phantom
from cmrlab.training.subjects import prepare_subject

CACHE_VERSION = 1  # raise it when `prepare_subject` or the phantom changes
PAPER_SPLIT = (400, 50, 80)


@dataclass(frozen=True)
class Source:
    """A study that is read, or simulated, only when it is needed."""

    name: str
    load: Callable[[], Study]
    fingerprint: str  # changes when the study does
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
    varied = [[Source(f"phantom {s}", partial(training_phantom, s), f"varied {s}") for s in own] for own in seeds]
    kinds = {FIRST_EVALUATION_SEED + index: list(KINDS)[index % len(KINDS)] for index in range(test)}
    named = [Source(f"{kind} {s}", partial(phantom, kind, s), f"{kind} {s}") for s, kind in kinds.items()]
    return Split(varied[0], varied[1], named)


def folder_sources(folder: str | Path) -> list[Source]:
    """The subjects of a folder that holds one folder for each, in any layout that `load` reads."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    paths = [path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith((".", "__"))]
    if not paths:
        raise InputError(f"{folder} must hold a folder for each subject; it has none")
    return [Source(path.name, partial(load, path), _fingerprint(path), _acdc_number(path)) for path in paths]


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

    shuffled = sorted(sources, key=lambda source: _checksum(f"{seed} {source.name}"))  # adding some moves few
    validation, test = (max(1, round(len(sources) * share / sum(PAPER_SPLIT))) for share in PAPER_SPLIT[1:])
    return Split(shuffled[validation + test :], shuffled[:validation], shuffled[validation : validation + test])


def _fingerprint(folder: Path) -> str:
    files = [(str(path), path.stat()) for path in sorted(folder.resolve().rglob("*")) if path.is_file()]
    return repr([(name, status.st_size, status.st_mtime_ns) for name, status in files])


def _checksum(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def cache_subjects(
    sources: Sequence[Source], cache: Path, prepare: Callable[[Study], dict[str, Tensor]] = prepare_subject
) -> list[Path]:
    """Prepare the subjects that `cache` lacks, one at a time. Those that cannot be used are named and left out."""
    cache.mkdir(parents=True, exist_ok=True)
    paths = []
    for source in tqdm(sources, desc="preparing subjects", delay=1.5, leave=False):
        path = cache / f"{_checksum(f'{CACHE_VERSION} {prepare.__name__} {source.fingerprint}')}.safetensors"
        try:
            if not path.exists():
                arrays = {name: array.cpu().contiguous().clone() for name, array in prepare(source.load()).items()}
                save_file(arrays, path.with_suffix(".partial"))
                path.with_suffix(".partial").replace(path)
            paths.append(path)
        except InputError as error:
            tqdm.write(f"left out {source.name}: {error}", file=sys.stderr)
    if sources and not paths:
        raise InputError(f"none of {len(sources)} subjects can be used, such as {sources[0].name}")
    return paths


def cohort_checksum(groups: Sequence[tuple[float, list[Path]]]) -> str:
    """Differs between runs that draw other subjects, or the same ones after their files have changed."""
    return _checksum(repr([(share, [path.name for path in paths]) for share, paths in groups]))


class OnDemand(Sequence[Any]):
    """A list whose items are read from their files each time, so that it takes no memory."""

    def __init__(self, paths: Sequence[Path], read: Callable[[Path], Any]) -> None:
        self.paths, self.read = paths, read

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        return self.read(self.paths[index])
