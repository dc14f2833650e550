"""Assembling DICOM slices into cines, by geometry and time alone."""

from __future__ import annotations

import statistics
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cmrlab.data.dicom import Image, number, read_slices
from cmrlab.data.study import Cine
from cmrlab.data.views import Candidate
from cmrlab.errors import InputError
from cmrlab.geometry.filters import along, cyclic_weights

Slice = list[Image]  # one cardiac cycle in one plane


def read_dicom(folder: Path, left_out: list[str]) -> list[Candidate]:
    """One candidate for each set of parallel cine slices below a folder."""
    stacks: list[list[Slice]] = []
    for cycle in read_slices(folder, left_out):
        for stack in stacks:
            if stack[0][0].is_parallel(cycle[0]):
                stack.append(cycle)
                break
        else:
            stacks.append([cycle])
    return [_assemble(stack, folder, left_out) for stack in stacks]


def _assemble(stack: list[Slice], folder: Path, left_out: list[str]) -> Candidate:
    first = stack[0][0]
    normal = np.cross(*first.steps) / np.linalg.norm(np.cross(*first.steps))
    thickness = number(first.dataset, "SliceThickness") or None
    placed, spacing = _place(stack, normal, folder, left_out)
    count = max(placed) + 1

    affine = np.eye(4)
    affine[:3] = np.stack([*placed[0][0].steps, normal * (spacing or thickness or 1), placed[0][0].origin], axis=1)
    # Scanners may move the field of view from slice to slice, which no affine can say.
    shifts = np.zeros((count, 3))
    for k, cycle in placed.items():
        offset = cycle[0].origin - placed[0][0].origin
        sideways = offset - (offset @ normal) * normal
        shifts[k] = sideways if np.linalg.norm(sideways) > 0.1 else 0

    usual_ms = statistics.median(cycle[-1].time_ms or 0 for cycle in placed.values())
    timings = {k: _timing(cycle, usual_ms) for k, cycle in placed.items()}
    for k, (own, _) in timings.items():
        if (gap := float(torch.cat([own, own[:1] + 1]).diff().max())) > 0.35:
            name = _describe([placed[k]], folder)
            raise InputError(f"a slice of {name} has no image for {gap:.0%} of its heartbeat; are files missing?")
    frames = max(statistics.multimode(len(cycle) for cycle in placed.values()))
    phases = torch.stack([own for own, _ in timings.values() if len(own) == frames]).median(dim=0).values
    images = torch.zeros(count, frames, *np.max([cycle[0].shape for cycle in placed.values()], axis=0).tolist())
    for k, cycle in placed.items():
        pixels = torch.from_numpy(np.stack([image.pixels() for image in cycle]))
        if len(cycle) != frames:
            pixels = along(cyclic_weights(timings[k][0], phases), pixels, 0)
            left_out.append(
                f"frames of {_describe([cycle], folder)}: its {len(cycle)} are interpolated to {frames}"
            )
        images[k, :, : pixels.shape[1], : pixels.shape[2]] = pixels

    lengths = [length for _, length in timings.values() if length]
    cine = Cine.from_arrays(
        images.movedim(0, 3),
        affine,
        phases=phases,
        thickness_mm=thickness,
        acquired=[k in placed for k in range(count)],
        shifts=shifts,
        cycle_ms=statistics.median(lengths) if lengths else None,
    )
    names = {name for cycle in placed.values() for name in (cycle[0].series[1], cycle[0].path.parent.name)}
    return Candidate(cine, _describe(list(placed.values()), folder), frozenset(names))


def _place(
    stack: list[Slice], normal: np.ndarray, folder: Path, left_out: list[str]
) -> tuple[dict[int, Slice], float]:
    """Give each slice its index along the normal, leaving gaps where slices are missing; and the spacing."""
    heights = np.array([cycle[0].origin @ normal for cycle in stack])
    gaps = [gap for gap in np.diff(np.sort(heights)) if gap > 1]
    spacing = float(statistics.median_low(gaps)) if gaps else 0.0
    steps = (heights[:, None] - heights) / (spacing or np.inf)
    fits = np.abs(steps - steps.round()) < 0.12
    anchor = fits.sum(axis=0).argmax()
    indices = steps[:, anchor].round().astype(int)
    if fits[:, anchor].mean() < 0.7 and len(stack) > 3:
        listed = ", ".join(f"{gap:.1f}" for gap in gaps)
        raise InputError(
            f"the slices of {_describe(stack, folder)} are unevenly spaced, by {listed} mm; keep one stack"
        )

    placed: dict[int, Slice] = {}
    frames = statistics.median(len(cycle) for cycle in stack)
    for cycle, index, fit in zip(stack, indices - indices[fits[:, anchor]].min(), fits[:, anchor]):
        if not fit:
            left_out.append(f"a slice of {_describe([cycle], folder)}: it lies between the slices of its stack")
            continue
        if index in placed and abs(len(cycle) - frames) > abs(len(placed[index]) - frames) + 0.3 * frames:
            left_out.append(f"a slice of {_describe([cycle], folder)}: its frames are unlike its stack's")
            continue
        if index in placed:
            left_out.append(f"a slice of {_describe([placed[index]], folder)}: it was acquired again later")
        placed[int(index)] = cycle
    last = max(placed)
    spacing = float((placed[last][0].origin - placed[0][0].origin) @ normal / max(last, 1))
    return dict(sorted(placed.items())), spacing


def _timing(cycle: Slice, usual_ms: float) -> tuple[Tensor, float | None]:
    """The phase of each image, and the length of this slice's own heartbeat in ms.

    `usual_ms` is the last trigger time in most of its stack's slices.
    """
    times = np.array([image.time_ms or 0.0 for image in cycle])
    nominal = number(cycle[0].dataset, "NominalInterval", 0)
    if np.ptp(times) == 0:
        return torch.arange(len(cycle)) / len(cycle), nominal or None
    step = float(np.median(np.diff(times)))
    last = times[-1] if times[-1] > 0.6 * usual_ms else usual_ms
    length = nominal if times[-1] < nominal < 2500 else last + step - times[0] % step
    return torch.from_numpy((times / length).clip(0)).float(), float(length)


def _describe(stack: list[Slice], folder: Path) -> str:
    numbers = dict.fromkeys(cycle[0].series[1] for cycle in stack)
    folders = dict.fromkeys(cycle[0].path.parent.name for cycle in stack if cycle[0].path.parent != folder)
    return f"series {', '.join(numbers)}" + (f" (in {', '.join(folders)})" if folders else "")
