"""The open project's benchmark: how far a tracker's points are from the true motion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cmrlab.data.load import load
from cmrlab.data.study import MYOCARDIUM, Study
from cmrlab.errors import InputError
from cmrlab.simulation.anatomy import KINDS
from cmrlab.simulation.phantom import phantom
from cmrlab.teaching.expectations import as_numbers
from cmrlab.teaching.mystery import without_answers
from cmrlab.tracking.track import track

FRAMES, POINTS, BREATH_HOLD_MM, VIEWS = 10, 1000, 2.0, ("sax", "4ch")
Tracker = Callable[[Study, Tensor], Any]  # a scan and points (n, 3) of its ED -> (frame, n, 3)


@dataclass(frozen=True, eq=False)
class Case:
    scan: Study
    paths: Tensor  # (frame, n, 3): where points of the wall truly are; frame 0 is ED

    @property
    def points(self) -> Tensor:
        return self.paths[0].clone()

    def error_mm(self, predicted: Any) -> float:
        """The mean distance from the true paths, over the points and all frames but ED."""
        predicted = as_numbers(predicted)
        if predicted.shape != self.paths.shape:
            raise InputError(
                f"the tracker must give shape {tuple(self.paths.shape)}; got {tuple(predicted.shape)}"
            )
        if not predicted.isfinite().all():
            raise InputError("the tracker gave NaN or infinite positions")
        return float((predicted - self.paths)[1:].norm(dim=-1).mean())


def make_case(seed: int) -> Case:
    """A scan with misaligned slices and one long axis. Consecutive seeds go through the five kinds of heart."""
    study = phantom(list(KINDS)[seed % len(KINDS)], seed, FRAMES, BREATH_HOLD_MM)
    truth, scan = study.truth, without_answers(study)
    assert truth is not None
    grid = scan.views["sax"].grid
    voxels = np.random.default_rng(seed).uniform(0, grid.shape, (100 * POINTS, 3))
    anywhere = grid.to_world(torch.from_numpy(voxels).float())
    points = anywhere[truth.labels(anywhere) == MYOCARDIUM][:POINTS]
    paths = torch.stack([truth.move(points, frame) for frame in range(FRAMES)])
    return Case(Study({name: scan.views[name] for name in VIEWS}, ed=0), paths)


def library_tracker(method: str) -> Tracker:
    """One of `cmrlab.track`'s methods, in the form that the project asks for."""
    return lambda scan, points: track(scan, method).forward.move(points)


def errors_mm(tracker: Tracker, cases: Sequence[Case]) -> list[float]:
    return [case.error_mm(tracker(case.scan, case.points)) for case in cases]


def save_questions(cases: Sequence[Case], folder: Path) -> None:
    """What a tracker may see of each case: the scan and the points at ED."""
    for number, case in enumerate(cases):
        case.scan.save(folder / str(number))
        np.save(folder / f"{number}.npy", case.points.numpy())


def save_predictions(tracker: Tracker, folder: str) -> None:
    """In a submission's process: answer each case that `save_questions` wrote."""
    for path in sorted(Path(folder).glob("*.npy")):
        predicted = tracker(load(path.with_suffix("")), torch.from_numpy(np.load(path)))
        np.save(path.with_stem(f"{path.stem}-predicted"), as_numbers(predicted).numpy())
