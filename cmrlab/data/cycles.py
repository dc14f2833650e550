"""Sorting DICOM images into cycles: the frames of one slice through one heartbeat."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cmrlab.data.dicom import Image, read_images, trigger_ms
from cmrlab.data.grouping import group_alike, group_by
from cmrlab.data.limits import FEWEST_FRAMES
from cmrlab.errors import InputError

SHORTEST_CINE_MS, LONGEST_CYCLE_MS = 100, 2500
Cycle = list[Image]  # in time order


def read_cycles(folder: Path, left_out: list[str]) -> list[Cycle]:
    """Every cine slice below a folder: processed copies first, and then the originals as they were acquired."""
    passed_over: Counter[str] = Counter()
    cycles = []
    for series in group_by(read_images(folder, passed_over), _series_key):
        for images in [own for plane in _by_plane(series) for own in _by_series_uid(plane)]:
            if any(trigger_ms(image.header) is None for image in images):  # some times alone give no order
                images = [replace(image, time_ms=0.0) for image in images]
            images = _without_copies(images)
            if reason := _why_no_cine(images):
                passed_over[f"of series {images[0].series}, {reason}"] += len({image.file for image in images})
            else:
                cycles += _in_time_order(images)
    left_out += [f"{count} file{'s' * (count > 1)} {reason}" for reason, count in passed_over.items()]
    return sorted(cycles, key=_precedence)


def _series_key(image: Image) -> Hashable:
    return image.header.get("SeriesNumber", image.header.get("SeriesInstanceUID"))


def _by_plane(series: list[Image]) -> list[list[Image]]:
    exact = group_by(series, lambda image: image.plane)
    close = group_alike(exact, lambda first, other: first[0].plane.coincides(other[0].plane))
    return [[image for images in group for image in images] for group in close]


def _by_series_uid(plane: list[Image]) -> list[list[Image]]:
    """Anonymisers drop these UIDs, or give each file its own. They count only where they part whole cines."""
    groups = group_by(plane, lambda image: image.header.get("SeriesInstanceUID"))
    all_have_one = all("SeriesInstanceUID" in image.header for image in plane)
    return groups if all_have_one and max(map(len, groups)) >= FEWEST_FRAMES else [plane]


def _without_copies(images: list[Image]) -> list[Image]:
    kept: list[Image] = []
    for twins in group_by(images, lambda image: (image.instance, image.time_ms)):
        kept += twins if len(twins) == 1 else {hash(image.pixels().tobytes()): image for image in twins}.values()
    return kept


def _why_no_cine(images: list[Image]) -> str | None:
    times, echoes = [image.time_ms for image in images], [image.echo_ms for image in images]
    if len(images) < FEWEST_FRAMES:
        return f"with under {FEWEST_FRAMES} frames a slice"
    if (any(times) and np.ptp(times) < SHORTEST_CINE_MS) or np.ptp(echoes) > 0.5:
        return "which show several echoes or one moment of the cycle"
    if np.ptp(times) > LONGEST_CYCLE_MS:
        return "which span many heartbeats, as a perfusion scan's do"
    return None


def _in_time_order(images: list[Image]) -> list[Cycle]:
    """A slice that was acquired twice gives two cycles."""
    images = sorted(images, key=lambda image: image.instance)
    times, instances = [image.time_ms for image in images], len({image.instance for image in images})
    path = images[0].file.path
    if not any(times):  # so the instance numbers must give the order
        if instances < len(images):
            raise InputError(
                f"{path} and its series have no trigger times, and no instance numbers of their own to order them "
                "by; export them with their trigger times"
            )
        return [images]
    restarts = [0, *(np.flatnonzero(np.diff(times) < 0) + 1), len(images)]
    runs = [images[start:end] for start, end in zip(restarts, restarts[1:])]
    are_whole = all(
        len(run) >= FEWEST_FRAMES and run[-1].time_ms - run[0].time_ms > 0.6 * np.ptp(times) for run in runs
    )
    if instances == len(images) and are_whole and all(len({i.time_ms for i in run}) == len(run) for run in runs):
        return runs
    if len(set(times)) < len(times) or 1 < instances < len(images):
        raise InputError(
            f"{path} shares its slice with different images of the same trigger time or number; keep one set"
        )
    return [sorted(images, key=lambda image: image.time_ms)]


def _precedence(cycle: Cycle) -> tuple[bool, int, str]:
    header = cycle[0].header
    is_original = "DERIVED" not in header.get("ImageType", ())
    return is_original, header.get("SeriesNumber", 0), header.get("AcquisitionTime", "")


def _ticks(cycle: Cycle) -> np.ndarray:
    """When each image was taken: its trigger time or, with none, its instance number."""
    return np.array(
        [image.time_ms if cycle[-1].time_ms else image.instance - cycle[0].instance for image in cycle], float
    )


def frames_spanned(cycle: Cycle) -> int:
    """How many frames lie from its first to its last, counting those that are missing."""
    steps = np.diff(_ticks(cycle))
    return 1 + int((steps / statistics.median_low(steps)).round().clip(1).sum())


def _counted_ticks(cycle: Cycle) -> float:
    """The length of a heartbeat with as many images as the header counts, or 0 if that is not known."""
    numbers = np.diff([image.instance for image in cycle])
    if numbers.min() <= 0:
        return 0
    return cycle[0].header.get("CardiacNumberOfImages", 0) * float(np.median(np.diff(_ticks(cycle)) / numbers))


def timing(cycle: Cycle, usual_ms: float) -> tuple[Tensor, float | None]:
    """The phase of each image, and the length of this slice's own heartbeat in ms.

    `usual_ms` is the last trigger time in most of its stack's slices.
    """
    times, header = _ticks(cycle), cycle[0].header
    nominal = header.get("NominalInterval") or header.get("RRIntervalTimeNominal", 0)
    step = float(np.median(np.diff(times)))
    if not cycle[-1].time_ms:
        return torch.from_numpy(times / max(times[-1] + step, _counted_ticks(cycle))).float(), nominal or None
    last = times[-1] if times[-1] > 0.6 * usual_ms else usual_ms
    measured = max(last + step - times[0] % step, _counted_ticks(cycle))
    length = nominal if times[-1] < nominal < LONGEST_CYCLE_MS else measured
    return torch.from_numpy((times / length).clip(0)).float(), float(length)
