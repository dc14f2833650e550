"""Subjects to evaluate on, each with what is known of it at end-systole. Trackers see none of that."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from scipy.spatial import ConvexHull
from torch import Tensor
from tqdm.auto import tqdm

from cmrlab.data.dicom import LPS_TO_RAS
from cmrlab.data.load import load
from cmrlab.data.study import LV, MYOCARDIUM, Cine, Study
from cmrlab.errors import InputError
from cmrlab.geometry.raster import outline
from cmrlab.training.cohort import folder_sources, phantom_split, used_subjects

# biv-me's names for the points on the LV's wall. The septum's outer side is filed under the RV.
WALL_POINTS = ("LV_ENDOCARDIAL", "LV_EPICARDIAL", "RV_SEPTUM")
TRAINED_ON = {number for number in range(1, 101) if number % 5}  # the ACDC patients that the shipped weights saw

Labeller = Callable[[Study], dict[int, Tensor]]  # as `segment`


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    study: Study  # with its labels and any truth
    ed: int
    es: int
    contours: dict[str, list[Tensor]]  # for each view that has them, the wall's on each slice, as world points


def find_cases(
    data: str | Path, count: int | None = None, weights: Sequence[Path] = (), labeller: Labeller | None = None
) -> Iterator[Case]:
    """The cases in "phantoms", in biv-me's example folder, or in a folder of labelled subjects.

    Subjects that the shipped weights were trained on are passed over, as are the `used_subjects` of `weights`.
    With a `labeller`, its short-axis labels replace all others, and the subjects need none.
    """

    def make_case(name: str, study: Study) -> Case:
        if labeller is None:
            return labelled_case(name, study)
        views = {view: replace(cine, labels={}) for view, cine in study.views.items()}
        return labelled_case(
            name, replace(study, views={**views, "sax": replace(views["sax"], labels=labeller(study))})
        )

    folder = Path(data).expanduser()
    if (folder / "guidepoints").is_dir():
        case = guide_point_case(folder)
        yield case if labeller is None else make_case(case.name, case.study)
        return
    sources = phantom_split(0, 0, count or 20).test if str(data) == "phantoms" else folder_sources(folder)
    seen = {source.name for source in sources if source.acdc_number in TRAINED_ON}
    seen = seen.union(*map(used_subjects, weights))
    unseen = [source for source in sources if source.name not in seen]
    if not unseen:
        raise InputError(f"every subject in {folder} was trained on, so none can be scored")
    for source in tqdm(unseen[:count], desc="evaluating", delay=1.5, leave=False):
        try:
            yield make_case(source.name, source.load())
        except InputError as error:
            tqdm.write(f"left out {source.name}: {error}", file=sys.stderr)


def wall_contours(labels: Tensor, cine: Cine) -> list[Tensor]:
    """The outline of the myocardium in labels (i, j, k) on each slice of a cine, as world points (n, 3)."""
    contours = []
    for k, mask in enumerate((labels == MYOCARDIUM).cpu().unbind(dim=2)):
        voxels = torch.nn.functional.pad(outline(mask), (0, 1), value=k)
        contours.append(cine.grid.to_world(voxels) + cine.shifts[k])
    return contours


def labelled_case(name: str, study: Study) -> Case:
    """Unless the files name them, ED and ES are the labelled frames with the fullest and the emptiest LV."""
    sax = study.views["sax"]
    cavities = {frame: int((labels == LV).sum()) for frame, labels in sax.labels.items()}
    if len(cavities) < 2 or not {study.ed, study.es} <= {None, *cavities}:
        raise InputError("scoring needs short-axis labels at end-diastole and end-systole")
    ed = max(cavities, key=cavities.__getitem__) if study.ed is None else study.ed
    es = min(cavities, key=cavities.__getitem__) if study.es is None else study.es
    es = study.truth.es if study.truth else es

    frames = {view: int(cine.frames_at(sax.phases[[es]])) for view, cine in study.views.items()}
    contours = {
        view: wall_contours(cine.labels[frames[view]], cine)
        for view, cine in study.views.items()
        if frames[view] in cine.labels
    }
    return Case(name, study, ed, es, contours)


def read_guide_points(folder: Path, kinds: tuple[str, ...]) -> list[Tensor]:
    """For each frame, biv-me's guide points (n, 3) whose type ends in one of `kinds`, in RAS+ mm."""
    frames = []
    for path in sorted(folder.glob("GPFile_*.txt")):
        rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
        points = [[float(value) for value in row[:3]] for row in rows if len(row) > 3 and row[3].endswith(kinds)]
        frames.append(torch.tensor(points).reshape(-1, 3) * torch.from_numpy(LPS_TO_RAS).float())
    if not frames:
        raise InputError(f"{folder} holds no GPFile_NNN.txt")
    return frames


def guide_point_case(folder: Path) -> Case:
    """ED is frame 0, and ES the frame whose endocardial points enclose least."""
    study = replace(load(folder / "dicoms"), ed=0)
    volumes = [ConvexHull(points).volume for points in read_guide_points(folder / "guidepoints", WALL_POINTS[:1])]
    es = volumes.index(min(volumes))
    sax, long_axes = (
        read_guide_points(folder / "guidepoints", tuple(f"{view}_{kind}" for kind in WALL_POINTS))[es]
        for view in ("SAX", "LAX")
    )
    contours = {}
    for view, cine in study.views.items():
        points = sax if view == "sax" else long_axes
        depths = cine.grid.to_voxel(points)[:, 2] * cine.grid.spacing[2]
        contours[view] = [
            points[(depths - k * cine.grid.spacing[2]).abs() < 0.1] for k in range(cine.grid.shape[2])
        ]
    return Case("biv-me", study, 0, es, contours)
