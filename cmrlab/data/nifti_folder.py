"""Finding the cines, and their labels, among a folder's NIfTI files."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from cmrlab.data.grouping import group_alike, group_by
from cmrlab.data.likeness import agreement, correlation
from cmrlab.data.limits import FEWEST_FRAMES, LONGEST_GAP, check_shape
from cmrlab.data.nifti import check_total_size, in_file_order, read_cine, read_labels, third_axis_as_time
from cmrlab.data.nifti_header import cycle_ms, grids, same_voxels
from cmrlab.data.study import Cine
from cmrlab.data.views import Candidate
from cmrlab.errors import InputError

# The first that can be read is used. UK Biobank's seg4_ has all four chambers, and its long axes' seg_ the atria.
LABEL_NAMES = ("{}_labels", "{}_gt", "{}_seg", "label_{}", "seg4_{}", "seg_{}")
# Neighbouring frames of a cine correlate by over 0.95, and the two end slices of a stack by under 0.5.
SAME_SCENE = 0.8


def read_candidates(files: dict[str, Path], left_out: list[str]) -> list[Candidate]:
    """The cines among files, each with the labels that are named after it or after one of its frames."""
    label_files = {
        path: [files[name.format(stem)] for name in LABEL_NAMES if name.format(stem) in files]
        for stem, path in files.items()
    }
    are_labels = {path for paths in label_files.values() for path in paths}
    cines, stills = _read_images([path for path in files.values() if path not in are_labels], left_out)

    candidates = []
    for paths, cine in cines.items():
        labels = _first_labels(label_files[paths[0]], cine, None, left_out) if len(paths) == 1 else {}
        frames = _copied_frames(stills, cine) if len(paths) == 1 else {path: t for t, path in enumerate(paths)}
        for path, frame in frames.items():
            stills.pop(path, None)
            if frame not in labels:
                labels.update(_first_labels(label_files[path], cine, frame, left_out))
        source = " to ".join(dict.fromkeys([paths[0].name, paths[-1].name]))
        names = {name for path in paths for name in (path.name, path.name[: path.name.lower().rindex(".nii")])}
        candidates.append(Candidate(replace(cine, labels=labels), source, frozenset(names)))
    left_out += [
        f"{path.name}: it has one frame; give a 4D file, or a numbered file for each frame" for path in stills
    ]
    return _where_views_agree(candidates)


def _read_images(paths: list[Path], left_out: list[str]) -> tuple[dict[tuple[Path, ...], Cine], dict[Path, Cine]]:
    """The cines, each by the files that it is made of, and the single volumes that belong to none."""
    check_total_size(paths)
    cines: dict[tuple[Path, ...], Cine] = {}
    stills: dict[Path, Cine] = {}
    for path in paths:
        cine = read_cine(path)
        if 1 < len(cine.images[:, ::5, ::5].unique()) <= 8:
            left_out.append(f"{path.name}: it holds labels, not images; pass it as labels=")
        elif len(cine.images) > 1:
            cines[path,] = cine
        elif _is_one_slice_in_time(cine):
            cines[path,] = third_axis_as_time(cine, path)
        else:
            stills[path] = cine

    # Beside a 4D stack, numbered volumes are some of its frames, or other scans.
    has_stack = any(cine.grid.shape[2] > 1 for cine in cines.values())
    for series in _numbered_series(
        {p: own for p, own in stills.items() if own.grid.shape[2] == 1 or not has_stack}
    ):
        try:
            numbered = _by_frame_number(series)
            frames = [stills[path] for path in numbered.values()]
            cines[tuple(numbered.values())] = _checked_as_one_scene(join_frames(numbered, frames), series[0])
        except InputError as error:
            left_out.append(str(error))
        stills = {path: still for path, still in stills.items() if path not in series}
    return cines, stills


def _numbered_series(stills: dict[Path, Cine]) -> list[list[Path]]:
    """Sets of files that lie on one grid, and whose names differ only in their numbers."""

    def are_alike(first: Path, other: Path) -> bool:
        return same_voxels(stills[first].grid, stills[other].grid)

    by_name = group_by(stills, lambda path: re.sub(r"\d+", "0", path.name.lower()))
    return [series for paths in by_name for series in group_alike(paths, are_alike) if len(series) > 1]


def _is_one_slice_in_time(still: Cine) -> bool:
    """Whether a file's third axis is time. Its pictures then stay alike, and the last is much like the first."""
    pictures = np.moveaxis(in_file_order(still)[..., 0], 2, 0)
    if len(pictures) < FEWEST_FRAMES or correlation(pictures[0], pictures[-1]) < SAME_SCENE:
        return False
    return min(correlation(pictures[0], picture) for picture in pictures) > SAME_SCENE / 2


def _checked_as_one_scene(cine: Cine, path: Path) -> Cine:
    volumes = cine.images[:, ::2, ::2].numpy()
    if min(map(correlation, volumes, volumes[1:])) < SAME_SCENE:
        raise InputError(
            f"{path} and the files numbered like it are too unlike to be frames of one cine; "
            "give each scan a folder of its own"
        )
    return cine


def _copied_frames(stills: dict[Path, Cine], cine: Cine) -> dict[Path, int]:
    """The single volumes that repeat a frame of the cine, as UK Biobank's sa_ED does, with that frame."""
    return {
        path: frame
        for path, still in stills.items()
        for frame, volume in enumerate(cine.images)
        if torch.equal(volume, still.images[0])
    }


def _by_frame_number(paths: list[Path]) -> dict[int, Path]:
    """Files whose names differ only in their numbers, by the one number that varies."""
    columns = zip(*(map(int, re.findall(r"\d+", path.name)) for path in paths))
    varying = [numbers for numbers in columns if len(set(numbers)) > 1]
    if not varying or any(len(set(numbers)) < len(paths) for numbers in varying):
        raise InputError(
            f"{paths[0]} and the files named like it have no one order; keep one cine's, numbered by frame"
        )
    return dict(sorted(zip(varying[-1], paths)))


def join_frames(paths: dict[int, Path], stills: list[Cine]) -> Cine:
    """One cine from a file for each frame, by ascending frame number. A missing number keeps its place in time."""
    (first, *others), numbers = paths.values(), torch.tensor(list(paths), dtype=torch.float64)
    for path, before, still in zip(others, stills, stills[1:]):
        if still.images.shape != before.images.shape or len(still.images) > 1:
            raise InputError(f"{first} and {path.name} must each hold one volume of the same shape")
    check_shape(first.parent, (len(stills), *stills[0].grid.shape))
    steps = numbers.diff()
    length = numbers[-1] - numbers[0] + steps.median()
    if steps.max() > steps.median() and (gap := steps.max() / length) > LONGEST_GAP:
        raise InputError(f"the frames from {first} on leave out {gap:.0%} of the heartbeat; add the missing files")
    return replace(
        stills[0],
        images=torch.cat([still.images for still in stills]),
        phases=((numbers - numbers[0]) / length).float(),
        cycle_ms=cycle_ms(stills[0].header, round(float(length / steps.median()))),
    )


def _first_labels(paths: list[Path], cine: Cine, frame: int | None, left_out: list[str]) -> dict[int, Tensor]:
    for path in paths:
        try:
            return read_labels(path, cine, frame)
        except InputError as error:  # nobody asked for these labels, and the images are sound
            left_out.append(str(error))
    return {}


def _where_views_agree(candidates: list[Candidate]) -> list[Candidate]:
    """Where sform and qform differ, take for each view the one that makes it show what the stack shows there."""
    options = {c: [replace(c.cine, grid=grid) for grid in grids(c.cine.header)[0]] for c in candidates}
    planes = [candidate for candidate in candidates if candidate.cine.grid.shape[2] == 1]
    if len(planes) in (0, len(candidates)) or all(len(cines) == 1 for cines in options.values()):
        return candidates
    stack = max(candidates, key=lambda candidate: candidate.cine.grid.shape[2])

    def best(scores: list[float]) -> int:
        return int(scores[-1] > scores[0] + 0.01)  # the sform, unless the qform is clearly better

    totals = [fmean(max(agreement(v, own) for own in options[plane]) for plane in planes) for v in options[stack]]
    chosen = {stack: options[stack][best(totals)]}
    chosen.update({p: options[p][best([agreement(chosen[stack], own) for own in options[p]])] for p in planes})
    return [replace(candidate, cine=chosen.get(candidate, candidate.cine)) for candidate in candidates]
