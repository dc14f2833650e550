"""Prepared subjects on disk. Training reads each when it is drawn, so a cohort may be larger than memory."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors.torch import save_file
from torch import Tensor
from tqdm.auto import tqdm

from cmrlab.data.folders import files_below
from cmrlab.data.study import Study
from cmrlab.errors import InputError
from cmrlab.files import checksum
from cmrlab.training.cohort import Source
from cmrlab.training.subjects import prepare_subject

CACHE_VERSION = 2  # raise it when the preparation or the phantom changes

Item = TypeVar("Item")
Groups = Sequence[tuple[float, Sequence[Item]]]  # each with its share of the samples


def cache_subjects(
    sources: Sequence[Source],
    cache: Path,
    prepare: Callable[[Study], dict[str, Tensor]] = prepare_subject,
    variant: str = "motion",
) -> list[Path]:
    """Prepare the subjects that `cache` lacks, one at a time. Those that cannot be used are named and left out.

    `variant` must differ between ways to `prepare`.
    """
    cache.mkdir(parents=True, exist_ok=True)
    paths = []
    for source in tqdm(sources, desc="preparing subjects", delay=1.5, leave=False):
        try:
            path = cache / _file_name(source, variant)
            if not path.exists():
                arrays = {name: array.cpu().contiguous().clone() for name, array in prepare(source.load()).items()}
                save_file(arrays, path.with_suffix(".partial"))
                path.with_suffix(".partial").replace(path)
            paths.append(path)
        except InputError as error:
            tqdm.write(f"left out {source.name}: {error}", file=sys.stderr)
    return paths


def _file_name(source: Source, variant: str) -> str:
    """Its first half survives copying the subject. The second tells any change to its files."""
    files = [(path.name, path.stat()) for path in (sorted(files_below(source.folder)) if source.folder else [])]
    identity = checksum([variant, source.name, [(name, status.st_size) for name, status in files]])
    return f"{identity}-{checksum([CACHE_VERSION, [status.st_mtime_ns for _, status in files]])}.safetensors"


def cohort_checksum(groups: Groups[Path]) -> str:
    """Differs between runs that draw other subjects."""
    return checksum([(share, [path.name.partition("-")[0] for path in paths]) for share, paths in groups])


def draw_from(groups: Groups[Item], rng: np.random.Generator) -> Item:
    """Choose a group by its share, and then any of its items."""
    shares = np.array([share for share, _ in groups])
    _, items = groups[rng.choice(len(groups), p=shares / shares.sum())]
    return items[int(rng.integers(len(items)))]


class OnDemand(Sequence[Any]):
    """A list whose items are read from their files each time, so that it takes no memory."""

    def __init__(self, paths: Sequence[Path], read: Callable[[Path], Any]) -> None:
        self.paths, self.read = paths, read

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        return self.read(self.paths[index])
