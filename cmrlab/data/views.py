"""Telling the views apart by geometry and anatomy, since their descriptions mislead."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from cmrlab.data.likeness import agreement
from cmrlab.data.segmentation import find_heart, load_segmenter
from cmrlab.data.study import LV, RV, VIEWS, Cine, Study, slices_with
from cmrlab.errors import InputError, check_choice
from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import Grid

# Where each long axis usually lies: degrees from the direction of the RV, positive toward inferior.
USUAL_ANGLES = {"2ch": 78, "3ch": -46, "4ch": 12}
ANGLE_TOLERANCE = 33
AXIS_TOLERANCE_MM = 12
SAME_BODY = 0.55  # of `agreement`: two patients' views stay under 0.5, and one patient's over 0.6
GLANCE_MM = 190  # the side of a square that holds both ventricles


@dataclass(frozen=True, eq=False)
class Candidate:
    """A cine that a reader found, before it is known which view it is."""

    cine: Cine
    source: str  # how messages name it
    names: frozenset[str]  # what a user may call it in `views=`
    echo_ms: float = 0.0  # where known
    fault: str = ""  # why it cannot be used, which matters only if it is one of the views

    @property
    def is_stack(self) -> bool:
        return int(self.cine.acquired.sum()) >= 3

    @cached_property
    def heart(self) -> tuple[Tensor, Grid]:
        return _glance_at_heart(self.cine)


def is_same_sequence(echo_ms: float, other_echo_ms: float) -> bool:
    """The echo time tells a plain cine (about 1.5 ms) from a tagged or flow-encoded one (2.5 ms or more)."""
    return abs(echo_ms - other_echo_ms) < 0.7 or not (echo_ms and other_echo_ms)


def _glance_at_heart(cine: Cine) -> tuple[Tensor, Grid]:
    """As `find_heart`, but several times faster: it first tries the square about where most moves."""
    network, step = load_segmenter(None, cine.images.device), 4
    frames = cine.images[:: max(1, len(cine.images) // 5), ::step, ::step]  # a few, and coarse
    motion = (frames - frames[0]).abs().sum(dim=(0, 3))
    motion = blur(motion, (25 / step / cine.grid.spacing[:2]).tolist())
    i, j = divmod(int(motion.argmax()), motion.shape[1])
    still = replace(cine, images=cine.images[:1], labels={})
    with suppress(InputError):
        square = still.crop(cine.grid.to_world(torch.tensor([i * step, j * step, 0])), GLANCE_MM)
        labels, grid = find_heart(network, square)
        if not (labels[[0, -1]].any() or labels[:, [0, -1]].any()):  # the square's edge cuts nothing off
            return labels, grid
    return find_heart(network, still)


@dataclass(frozen=True, eq=False)
class HeartAxes:
    centres: Tensor  # (slice, 3): the middle of the LV cavity on each slice that shows it
    to_apex: Tensor  # unit vectors
    to_rv: Tensor


def apex_sign(labels: Tensor) -> int:
    """+1 if the heart in labels (i, j, k) narrows as k grows, and -1 if the stack runs from apex to base."""
    areas = (labels > 0).sum(dim=(0, 1)).cpu() + (labels == LV).sum(dim=(0, 1)).cpu()
    slices = slices_with(labels == LV)
    return 1 if ((slices - slices.float().mean()) * areas[slices]).sum() < 0 else -1


def heart_axes(labels: Tensor, grid: Grid) -> HeartAxes:
    """The LV's long axis, and the direction of the RV averaged over slices."""
    centres, to_rv = [], torch.zeros(3)
    lv, rv = ((labels == label).nonzero().cpu() for label in (LV, RV))
    for k in lv[:, 2].unique():
        centres.append(grid.to_world(lv[lv[:, 2] == k]).mean(dim=0))
        to_rv += F.normalize(grid.to_world(rv[rv[:, 2] == k]) - centres[-1], dim=1).sum(dim=0)
    stacked = torch.stack(centres)
    heights = (stacked - stacked.mean(dim=0)) @ grid.normal
    to_apex = F.normalize(heights @ (stacked - stacked.mean(dim=0)), dim=0) * apex_sign(labels)
    return HeartAxes(stacked, to_apex, F.normalize(to_rv - (to_rv @ to_apex) * to_apex, dim=0))


def place_plane(grid: Grid, axes: HeartAxes) -> tuple[float, float]:
    """A plane's mean distance from the LV's axis in mm, and its angle about that axis in degrees."""
    distance = ((axes.centres - grid.centre) @ grid.normal).abs().mean()
    across = torch.linalg.cross(grid.normal, axes.to_apex)
    inferior = torch.linalg.cross(axes.to_apex, axes.to_rv)
    return float(distance), math.degrees(math.atan2(across @ inferior, across @ axes.to_rv))


def choose_views(candidates: list[Candidate], overrides: Mapping[str, object], left_out: list[str]) -> Study:
    """Pick the short axis and the long axes. `overrides` maps a view to a candidate's name, or to None."""
    named = {view: _named(candidates, view, name) for view, name in overrides.items()}
    claimed = [candidate for matches in named.values() for candidate in matches]
    if len(claimed) > len(set(claimed)):
        raise InputError(f"views= gives one series to two views: {dict(overrides)}")
    free = [candidate for candidate in candidates if candidate not in claimed]
    chosen = {"sax": _sound(_short_axis(named.pop("sax", free), left_out))}
    planes = [plane for candidate in free if candidate is not chosen["sax"] for plane in _planes(candidate)]
    left_out = list(left_out)
    if "sax" not in overrides:
        _check_whole(chosen["sax"], planes)

    named_planes = {view: [plane for c in matches for plane in _planes(c)] for view, matches in named.items()}
    if planes or any(len(options) > 1 for options in named_planes.values()):
        axes = heart_axes(*chosen["sax"].heart)
        for options in named_planes.values():
            options.sort(key=lambda plane: place_plane(plane.cine.grid, axes)[0])
        lacking = [view for view in USUAL_ANGLES if view not in named]
        chosen.update(_long_axes(planes, chosen["sax"], axes, lacking, left_out))
    chosen.update({view: options[0] for view, options in named_planes.items() if options})

    order = [view for view in VIEWS if view in chosen]
    sources = {view: chosen[view].source for view in order}
    return Study({view: _sound(chosen[view]).cine for view in order}, sources=sources, left_out=left_out)


def _sound(candidate: Candidate) -> Candidate:
    if candidate.fault:
        raise InputError(candidate.fault)
    return candidate


def _show_another_body(sax: Candidate, others: Iterable[Candidate]) -> bool:
    """NIfTI files do not say whose they are, so their pictures must. One alone may be spoilt by a deep breath."""
    scores = [agreement(sax.cine, other.cine) for other in others if other.cine.header is not None]
    return bool(scores) and fmean(scores) < SAME_BODY


def _named(candidates: list[Candidate], view: str, name: object) -> list[Candidate]:
    check_choice("a view's name", view, VIEWS)
    matches = [candidate for candidate in candidates if str(name) in candidate.names]
    if not matches and (name is not None or view == "sax"):
        found = "; ".join(candidate.source for candidate in candidates)
        raise InputError(f"no cine is called {name!r}, for the {view} view; found {found}")
    return matches


def _short_axis(candidates: list[Candidate], left_out: list[str]) -> Candidate:
    """The stack of three or more slices that shows the most LV, and a plain cine before a tagged one."""
    stacks = [candidate for candidate in candidates if candidate.is_stack]
    if not stacks:
        found = "; ".join(f"{c.source} has {int(c.cine.acquired.sum())}" for c in candidates) or "none is left"
        passed_over = "".join(f"; left out {reason}" for reason in left_out)
        raise InputError(f"no short-axis cine: give a stack of 3 or more parallel slices; {found}{passed_over}")

    def lv_ml(candidate: Candidate) -> float:
        try:
            labels, grid = candidate.heart
        except InputError:
            return 0
        return float((labels[..., candidate.cine.acquired] == LV).sum()) * grid.voxel_ml

    if len(stacks) == 1:
        return stacks[0]
    volumes = {stack: lv_ml(stack) for stack in stacks}
    rivals = [stack for stack in stacks if volumes[stack] >= 0.8 * max(volumes.values())]
    shortest_echo = min(stack.echo_ms for stack in rivals)
    best = max(
        (stack for stack in rivals if is_same_sequence(stack.echo_ms, shortest_echo)), key=volumes.__getitem__
    )
    for other in stacks:
        if other is not best and volumes[other] and _show_another_body(best, [other]):
            raise InputError(
                f"{best.source} and {other.source} seem to show different hearts; give each scan a folder of its "
                "own, or choose one with views={'sax': ...}"
            )
    return best


def _check_whole(sax: Candidate, planes: list[Candidate]) -> None:
    """Refuse a stack that goes on in a series with other pixels, rather than measure part of a heart."""
    grid, acquired = sax.cine.grid, sax.cine.acquired.nonzero()[:, 0].tolist()
    for plane in planes:
        k = float(grid.to_voxel(plane.cine.grid.centre)[2])
        continues = any(abs(k - free) < 0.15 for free in range(-2, grid.shape[2] + 2) if free not in acquired)
        if continues and abs(plane.cine.grid.normal @ grid.normal) > 0.999:
            raise InputError(
                f"the short axis, {sax.source}, goes on in {plane.source}, with another pixel size, direction "
                "or echo time; resample them alike, or choose one with views={'sax': ...}"
            )


def _planes(candidate: Candidate) -> list[Candidate]:
    """Each acquired slice of a cine as a candidate of its own."""
    cine = candidate.cine
    if cine.grid.shape[2] == 1:
        return [candidate]
    return [
        replace(candidate, cine=cine.slice(k), source=f"slice {k} of {candidate.source}")
        for k in cine.acquired.nonzero()[:, 0].tolist()
    ]


def _long_axes(
    planes: list[Candidate], sax: Candidate, axes: HeartAxes, views: list[str], left_out: list[str]
) -> dict[str, Candidate]:
    """Match planes to views, first by distance from the LV's axis and then by angle about it."""
    misfit = 1000.0
    costs, reasons = torch.full((len(planes), len(views)), misfit), []
    for row, plane in enumerate(planes):
        distance, angle = place_plane(plane.cine.grid, axes)
        if abs(plane.cine.grid.normal @ axes.to_apex) > 0.5:
            reasons.append("it cuts across the LV's long axis, and is not part of the short-axis stack")
        elif not is_same_sequence(plane.echo_ms, sax.echo_ms):
            reasons.append(
                "its echo time is not the short axis's, so it is another sequence, such as flow or tagging"
            )
        elif distance > AXIS_TOLERANCE_MM:
            reasons.append(f"it passes {distance:.0f} mm from the LV's long axis")
        else:
            reasons.append(f"it lies {(angle + 90) % 180 - 90:+.0f} degrees from the RV, where no view is lacking")
            is_doubtful = bool(plane.fault) or _show_another_body(sax, [plane])
            for column, view in enumerate(views):
                deviation = abs((angle - USUAL_ANGLES[view] + 90) % 180 - 90)
                if deviation <= ANGLE_TOLERANCE:
                    costs[row, column] = deviation + 2 * distance + 100 * is_doubtful
    pairs = zip(*linear_sum_assignment(costs.numpy()))
    found = {views[column]: planes[row] for row, column in pairs if costs[row, column] < misfit}
    left_out += [f"{plane.source}: {why}" for plane, why in zip(planes, reasons) if plane not in found.values()]
    if _show_another_body(sax, found.values()):
        why = "it is unlike the short axis where they cross, so it may be another patient's"
        left_out += [f"{plane.source}: {why}" for plane in found.values()]
        return {}
    return found
