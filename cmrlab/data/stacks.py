"""Assembling DICOM slices into cines, by geometry and time alone."""

from __future__ import annotations

import math
import statistics
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cmrlab.data.cycles import Cycle, frames_spanned, read_cycles, timing
from cmrlab.data.dicom import Image
from cmrlab.data.grouping import group_alike, group_by
from cmrlab.data.limits import LONGEST_GAP, LONGEST_SIDE, MOST_VOXELS, check_limit, check_shape
from cmrlab.data.study import Cine, as_tensor
from cmrlab.data.views import Candidate, is_same_sequence
from cmrlab.errors import InputError
from cmrlab.geometry.filters import along, cyclic_weights

Stack = dict[int, Cycle]  # by the index k of each slice that was acquired


def read_dicom(folder: Path, views: Mapping[str, object], left_out: list[str]) -> list[Candidate]:
    """One candidate for each set of parallel cine slices below a folder. `views` is as in `load`."""

    def named_as(cycle: Cycle) -> tuple[str, ...]:
        return tuple(view for view, name in views.items() if str(name) in _names(cycle))

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")  # it warns of each invalid UID, and quotes it
        cycles = sorted(read_cycles(folder, left_out), key=named_as)  # the last to claim a slice keeps it
        parts = group_by(cycles, lambda cycle: frozenset(named_as(cycle)) - {"sax"})
        groups = [group for part in parts for group in group_alike(part, _belong_together)]
        stacks = [stack for group in groups for stack in _as_stacks(group, groups, folder, left_out)]
        shapes = [_shape(stack) for stack in stacks]
        for stack, shape in zip(stacks, shapes):
            check_shape(f"{_describe(stack.values(), folder)} of {folder}", shape)
        check_limit(folder, sum(map(math.prod, shapes)), MOST_VOXELS, "voxels in its cines")
        return [_assemble(stack, shape, folder, left_out) for stack, shape in zip(stacks, shapes)]


def _names(cycle: Cycle) -> set[str]:
    return {cycle[0].series, cycle[0].file.path.parent.name}


def _belong_together(first: Cycle, other: Cycle) -> bool:
    return first[0].plane.is_parallel(other[0].plane) and is_same_sequence(first[0].echo_ms, other[0].echo_ms)


def _normal(cycle: Cycle) -> np.ndarray:
    across = np.cross(*cycle[0].plane.steps)
    return across / np.linalg.norm(across)


def _as_stacks(group: list[Cycle], groups: list[list[Cycle]], folder: Path, left_out: list[str]) -> list[Stack]:
    """Uneven slices that cut across a larger stack are attempts at one long axis, so each stands alone."""
    check_limit(folder, len(group), LONGEST_SIDE, "parallel slices")
    try:
        return [_place(group, folder, left_out)]
    except InputError:
        largest = max(groups, key=len)
        if len(group) == len(largest) or abs(_normal(group[0]) @ _normal(largest[0])) > 0.5:
            raise
        return [{0: cycle} for cycle in group]


def _place(cycles: list[Cycle], folder: Path, left_out: list[str]) -> Stack:
    """Give each slice its index along the normal, leaving gaps where slices are missing."""
    heights = np.array([cycle[0].plane.origin for cycle in cycles]) @ _normal(cycles[0])
    gaps = [gap for gap in np.diff(np.sort(heights)) if gap > 1]

    def merit(spacing: float) -> float:
        indices, fits = _indices(heights, spacing)
        filled = len(set(indices[fits]))
        # A missing slice is likelier than a stray one, but one stray must not halve the spacing.
        return filled - 0.4 * (indices[fits].max() + 1 - filled)

    usual = statistics.median_low(gaps) if gaps else np.inf
    spacings = [usual, *{round(gap, 1): gap for gap in gaps if gap < 0.8 * usual}.values()]
    indices, fits = _indices(heights, max(spacings, key=merit))
    if fits.mean() < 0.7 and len(cycles) > 3:
        listed = ", ".join(f"{gap:.1f}" for gap in gaps)
        raise InputError(
            f"the slices of {_describe(cycles, folder)} are unevenly spaced, by {listed} mm; keep one stack"
        )

    stack: Stack = {}
    frames = statistics.median(map(len, cycles))
    for cycle, index, fit in zip(cycles, indices.tolist(), fits):
        if not fit:
            left_out.append(f"a slice of {_describe([cycle], folder)}: it lies between the slices of its stack")
        elif index in stack and abs(len(cycle) - frames) > abs(len(stack[index]) - frames) + 0.3 * frames:
            left_out.append(f"a slice of {_describe([cycle], folder)}: its frames are unlike its stack's")
        else:
            if index in stack:
                unused, used = (_describe([own], folder) for own in (stack[index], cycle))
                left_out.append(f"a slice of {unused}: it is there twice, and that of {used} is used")
            stack[index] = cycle
    return dict(sorted(stack.items()))


def _indices(heights: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Each slice's index in the evenly spaced stack that most of them fit, and whether it does."""
    steps = (heights[:, None] - heights) / spacing
    fits = np.abs(steps - steps.round()) < 0.12
    anchor = fits.sum(axis=0).argmax()
    indices = steps[:, anchor].round().astype(int)
    return indices - indices[fits[:, anchor]].min(), fits[:, anchor]


def _shape(stack: Stack) -> tuple[int, int, int, int]:
    """(frame, i, j, k), with the frames that most slices were acquired with, as far as any still has them all."""
    acquired = max(statistics.multimode(map(frames_spanned, stack.values())))
    frames = max(len(cycle) for cycle in stack.values() if len(cycle) <= acquired)
    columns, rows = map(max, zip(*(cycle[0].plane.shape for cycle in stack.values())))
    return frames, columns, rows, max(stack) + 1


def _assemble(stack: Stack, shape: tuple[int, int, int, int], folder: Path, left_out: list[str]) -> Candidate:
    frames, count = shape[0], shape[3]
    usual_ms = statistics.median(cycle[-1].time_ms for cycle in stack.values())
    timings = {k: timing(cycle, usual_ms) for k, cycle in stack.items()}
    phases = torch.stack([own for own, _ in timings.values() if len(own) == frames]).median(dim=0).values

    pictures: dict[int, Iterable[np.ndarray]] = {k: map(Image.pixels, cycle) for k, cycle in stack.items()}
    fault = ""
    for k, cycle in stack.items():
        own, name = timings[k][0], _describe([cycle], folder)
        fault = fault or _timing_fault(cycle, own, frames, name)
        if len(cycle) != frames or (frames_spanned(cycle) > frames and (own - phases).abs().max() > 0.5 / frames):
            pictures[k] = along(cyclic_weights(own, phases), as_tensor(list(pictures[k])), 0).numpy()
            left_out.append(f"frames of {name}: its {len(cycle)} are interpolated to {frames}")

    first, lengths = stack[0][0], [length for _, length in timings.values() if length]
    affine, shifts = _geometry(stack)
    cine = Cine.from_arrays(
        _as_volumes(pictures, shape),
        affine,
        phases=phases,
        thickness_mm=first.header.get("SliceThickness"),
        acquired=[k in stack for k in range(count)],
        shifts=shifts,
        cycle_ms=statistics.median(lengths) if lengths else None,
    )
    names = frozenset(name for cycle in stack.values() for name in _names(cycle))
    return Candidate(cine, _describe(stack.values(), folder), names, first.echo_ms, fault)


def _as_volumes(pictures: dict[int, Iterable[np.ndarray]], shape: tuple[int, int, int, int]) -> Tensor:
    """Each slice's pictures (j, i), in time order, as (frame, i, j, k). A smaller picture is padded."""
    _, columns, rows, count = shape
    volumes, by_row = torch.from_numpy(np.empty(shape, np.float32)), np.zeros((rows, count, columns), np.float32)
    # Copying whole rows and then transposing is several times faster than writing straight to (i, j, k).
    for volume, at_this_time in zip(volumes, zip(*pictures.values())):
        for k, picture in zip(pictures, at_this_time):
            by_row[: picture.shape[0], k, : picture.shape[1]] = picture
        volume.view(columns, -1).copy_(torch.from_numpy(by_row).view(-1, columns).T)
    return volumes


def _timing_fault(cycle: Cycle, phases: Tensor, frames: int, name: str) -> str:
    if (gap := float(torch.cat([phases, phases[:1] + 1]).diff().max())) > LONGEST_GAP:
        return f"a slice of {name} has no image for {gap:.0%} of its heartbeat; add its missing files"
    spanned = frames_spanned(cycle)
    lacks_an_end = spanned < frames and spanned != cycle[0].header.get("CardiacNumberOfImages")
    if not cycle[-1].time_ms and (lacks_an_end or spanned > 1.5 * frames):
        return (
            f"a slice of {name} has {len(cycle)} images where its stack has {frames}, and no trigger times to "
            "place them by; give one whole set of its files"
        )
    return ""


def _geometry(stack: Stack) -> tuple[np.ndarray, np.ndarray]:
    """The affine, and each slice's shift (k, 3): scanners may move the field of view, which no affine can say."""
    first, normal, last = stack[0][0], _normal(stack[0]), max(stack)
    offsets = np.zeros((last + 1, 3))
    offsets[list(stack)] = [cycle[0].plane.origin - first.plane.origin for cycle in stack.values()]
    spacing = offsets[last] @ normal / last if last else first.header.get("SliceThickness") or 1
    affine = np.eye(4)
    affine[:3] = np.stack([*first.plane.steps, normal * spacing, first.plane.origin], axis=1)
    sideways = offsets - np.outer(offsets @ normal, normal)
    return affine, np.where(np.linalg.norm(sideways, axis=1, keepdims=True) > 0.1, sideways, 0)


def _describe(cycles: Collection[Cycle], folder: Path) -> str:
    numbers = dict.fromkeys(cycle[0].series for cycle in cycles)
    parents = [cycle[0].file.path.parent for cycle in cycles]
    folders = dict.fromkeys(parent.name for parent in parents if parent not in (folder, folder.parent))
    return f"series {', '.join(numbers)}" + (f" (in {', '.join(folders)})" if folders else "")
