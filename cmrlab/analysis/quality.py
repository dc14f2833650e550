"""A verdict on a tracking, from what needs no truth. Each limit lies just past what sound scans give."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cmrlab.data.preprocessing import Volume
from cmrlab.data.study import LV, MYOCARDIUM, slices_with
from cmrlab.geometry.field import determinant
from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import Grid, sample
from cmrlab.geometry.raster import cut_mask
from cmrlab.measures.overlap import dice
from cmrlab.tracking.result import Tracking

REMEDY = "If the ED contours are wrong, correct ed_labels.nii.gz in the results and run cmrlab track again."
LIMITS = {
    "folding": (2, "% of the wall that is turned inside out, in the worst frame"),
    "wall volume": (40, "its largest change from ED, in %; muscle nearly keeps its volume"),
    "disagreement": (25, "100 less the Dice in % between the tracked wall and the segmenter's"),
    "ejection": (
        10,
        "points between the tracked ejection fraction and the segmenter's, less half a slice's share",
    ),
    "unclear images": (7.5, "the width in mm of the band along the outlines where the segmenter is unsure"),
    "signal void": (5, "% of the wall at ED with under a quarter of its usual brightness, as next to metal"),
    "uneven slices": (14, "by how many mm a slice's contraction departs from its two neighbours', in sum"),
    "missing base": (
        90,
        "how squat the cavity is, as width in % of length, if it fills the first slice even at ES",
    ),
    "missing apex": (47, "the cavity's area in the last slice, in % of its largest"),
    "coverage": (0.5, "1 if the stack covers too little of the LV for any measure"),
}


class Check(NamedTuple):
    name: str
    value: float  # higher is worse
    limit: float
    meaning: str

    @property
    def passed(self) -> bool:
        return self.value <= self.limit


@dataclass(frozen=True, repr=False)
class Verdict:
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def severity(self) -> float:
        """The worst check's value over its limit, to sort by. Above 1 it fails."""
        return max(check.value / check.limit for check in self.checks)

    @property
    def headline(self) -> str:
        failed = [check.name for check in self.checks if not check.passed]
        return f"failed: {', '.join(failed)}" if failed else "passed"

    def __repr__(self) -> str:
        lines = [
            f"  {'ok' if check.passed else 'FAILED':<7}{check.name:<15}{check.value:5.1f}, limit {check.limit}"
            for check in self.checks
        ]
        return "\n".join([f"Quality {self.headline}", *lines, *[REMEDY] * (not self.passed)])


def judge(tracking: Tracking) -> Verdict:
    wall_ml = tracking.function.all_curves["myocardium_ml"]
    values = {
        "folding": _folded_percent(tracking),
        "wall volume": 100 * float((wall_ml / wall_ml[tracking.ed] - 1).abs().max()),
        **(_against_segmenter(tracking, tracking.segmented) if tracking.segmented else {}),
        "coverage": float("edv_ml" in tracking.unsupported),
    }
    return Verdict(tuple(Check(name, values[name], *LIMITS[name]) for name in LIMITS if name in values))


def _folded_percent(tracking: Tracking) -> float:
    """A field that points back to ED is judged where the wall has got to, since a fold has no inverse."""
    field, points = tracking.field, tracking.wall.middles.to(tracking.field.displacements)
    points = points.expand(len(field), -1, -1) if field is tracking.forward else tracking.forward.move(points)
    steps = torch.eye(3).to(points)
    ahead, behind = (
        sample(field.displacements, field.grid, points[:, :, None] + sign * steps) for sign in (1, -1)
    )
    return 100 * float((determinant(steps + (ahead - behind) / 2) <= 0).float().mean(dim=1).max())


def _against_segmenter(tracking: Tracking, segmented: Volume) -> dict[str, float]:
    (labels, sureness), grid = segmented.values.unbind(dim=1), segmented.grid
    band = max(_unsure_band(labels[frame], sureness[frame]) for frame in (tracking.ed, tracking.es))
    return {
        "disagreement": 100 * (1 - _worst_overlap(tracking, labels, grid)),
        "unclear images": band * float(grid.spacing[0]),
        "signal void": 100 * _dark_share(tracking, labels, grid),
        **_from_slice_areas(tracking, labels, grid),
    }


def _worst_overlap(tracking: Tracking, labels: Tensor, grid: Grid) -> float:
    """End-systole is the hardest frame. One in each of filling and ejection shows a tracker that loses its way."""
    ed, es, count, overlaps = tracking.ed, tracking.es, len(labels), []
    for frame in {(es + step * count // 5) % count for step in (-1, 0, 1)} - {ed} if count > 2 else {1 - ed}:
        wall = cut_mask(tracking.surfaces["myocardium"][frame], grid)
        shared = slices_with(labels[frame] == MYOCARDIUM)[1:-1]  # the end slices are close calls
        overlaps.append(dice(MYOCARDIUM * wall[..., shared], labels[frame][..., shared])[MYOCARDIUM - 1])
    return float(torch.stack(overlaps).nan_to_num().min())


def _dark_share(tracking: Tracking, labels: Tensor, grid: Grid) -> float:
    sax = tracking.views["sax"].stored_along(grid.axes)
    image = blur(sax.resample(sax.images[[tracking.ed]], grid)[0], (1.5, 1.5, 0))  # bSSFP has thin black lines too
    muscle = image[labels[tracking.ed] == MYOCARDIUM] - image.min()
    return float((muscle < 0.25 * muscle.median()).float().mean())


def _from_slice_areas(tracking: Tracking, labels: Tensor, grid: Grid) -> dict[str, float]:
    ed, es, lv_ml = tracking.ed, tracking.es, tracking.function.all_curves["lv_ml"]
    # The cavity's area in mm^2 on each slice, from base to apex.
    slices = (torch.arange(grid.shape[2]) * (grid.normal @ tracking.base.normal)).argsort()
    areas = (labels[[ed, es]] == LV).sum(dim=(1, 2)).cpu()[:, slices] * grid.spacing[:2].prod()
    full, emptied = (areas / math.pi).sqrt()
    contractions = (full - emptied)[emptied > 0.3 * full][1:]  # the base leaves its slices, which is no fault
    # The base descends in systole, and its wall tapers. A first slice that shows neither may lie well below it.
    walls = (labels[es] == MYOCARDIUM).sum(dim=(0, 1)).cpu()[slices]
    suspicion = (areas[1, 0] > 0.85 * areas[1].max()) * (1 + 0.2 * (walls[0] > 0.95 * walls.max()))
    apart = (lv_ml[es] / lv_ml[ed] - areas[1].sum() / areas[0].sum().clamp(min=1)).abs()
    return {
        "ejection": 100 * float((apart - 0.5 / (full > 0).sum()).relu()),
        "uneven slices": max(contractions.diff(n=2).abs().tolist(), default=0.0),
        "missing base": 100 * float(suspicion * 2 * full.max() / tracking.wall.axes.length),
        "missing apex": 100 * float(areas[0, -1] / areas[0].max().clamp(min=1)),
    }


def _unsure_band(labels: Tensor, sureness: Tensor) -> float:
    """In pixels: the area where the likeliest label has under 90 %, over the length of the outlines."""
    edges = sum(int(mask.diff(dim=axis).sum()) for mask in (labels > 0, labels == LV) for axis in (0, 1))
    return int((sureness < 90).sum()) / max(1, edges * math.pi / 4)
