"""The cine viewer: one self-contained page, so that scrubbing needs no kernel."""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from skimage.measure import find_contours
from tqdm.auto import tqdm

from cmrlab.data.study import MYOCARDIUM, RV, Cine, Study
from cmrlab.viz.drawing import cut_on_slice
from cmrlab.viz.pages import Page, filled
from cmrlab.viz.style import COLOURS, NAMES, grey_levels, jpeg_address

if TYPE_CHECKING:
    from cmrlab.tracking.result import Tracking

OUTLINED = {"rv": RV, "myocardium": MYOCARDIUM}
SUBPIXELS = 16  # contours travel as int16, in these fractions of a pixel

# (cine, its own frame, the short axis's frame, slice, structure) -> line segments (n, 2, 2) in voxels (i, j).
Outline = Callable[[Cine, int, int, int, str], np.ndarray]


def view_study(study: Study) -> Page:
    def outline(cine: Cine, own_frame: int, _: int, k: int, structure: str) -> np.ndarray:
        lines: list[np.ndarray] = []
        if own_frame in cine.labels:
            mask = (cine.labels[own_frame][:, :, k] == OUTLINED[structure]).numpy(force=True)
            lines = find_contours(mask, 0.5) if mask.any() else []
        return np.concatenate([np.empty((0, 2, 2)), *(np.stack([line[:-1], line[1:]], axis=1) for line in lines)])

    return _viewer(study.views, outline, study.ed, study.es)


def view_tracking(tracking: Tracking) -> Page:
    return _viewer(
        tracking.views, lambda cine, _, *rest: mesh_outline(tracking, cine, *rest), tracking.ed, tracking.es
    )


def mesh_outline(tracking: Tracking, cine: Cine, frame: int, k: int, structure: str) -> np.ndarray:
    """Where a surface cuts one slice, as line segments (n, 2, 2) in voxels (i, j)."""
    if structure not in tracking.surfaces:
        return np.empty((0, 2, 2))
    return cut_on_slice(tracking.surfaces[structure][frame], cine, k).numpy()


def middle_slice(tracking: Tracking, toward_apex_mm: float = 0) -> int:
    """The acquired short-axis slice that is nearest to the wall's centre, or to a point below it."""
    sax, wall = tracking.views["sax"], tracking.ed_surfaces["myocardium"].vertices.cpu()
    wanted, acquired = wall.mean(dim=0) + toward_apex_mm * tracking.base.normal, sax.acquired.nonzero()[:, 0]
    return int(acquired[(acquired - sax.grid.to_voxel(wanted)[2]).abs().argmin()])


def _viewer(views: dict[str, Cine], outline: Outline, ed: int | None, es: int | None) -> Page:
    sax, panels = views["sax"], []
    for name, cine in views.items():
        frames = cine.frames_at(sax.phases)
        width, height, slices = cine.grid.shape
        contours = [
            [[_pack(outline(cine, own, frame, k, structure)) for structure in OUTLINED] for k in range(slices)]
            for frame, own in enumerate(tqdm(frames.tolist(), desc="drawing", delay=1.5, leave=False))
        ]
        sheet = grey_levels(cine)[frames].permute(3, 2, 0, 1)  # slices down and frames across
        panels.append(
            {
                "name": name.upper(),
                "size": [width, height],
                "spacing": cine.grid.spacing[:2].tolist(),
                "acquired": cine.acquired.tolist(),
                "sheet": jpeg_address(sheet.reshape(slices * height, -1).numpy()),
                "contours": contours,
            }
        )
    data = {
        "panels": panels,
        "structures": [{"name": NAMES[name], "colour": COLOURS[name]} for name in OUTLINED],
        "subpixels": SUBPIXELS,
        "ed": ed,
        "es": es,
        "frameMs": (sax.cycle_ms or 1000) / len(sax.images),
    }
    return Page(filled("viewer.html", data), "Cine viewer", 720, 660)


def _pack(segments: np.ndarray) -> str:
    return base64.b64encode((segments * SUBPIXELS).round().astype("<i2").tobytes()).decode()
