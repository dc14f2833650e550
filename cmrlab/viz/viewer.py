"""The cine viewer: one self-contained page, so that scrubbing needs no kernel."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from skimage.measure import find_contours
from tqdm.auto import tqdm

from cmrlab.data.study import MYOCARDIUM, RV, Cine, Study
from cmrlab.viz.style import COLOURS, NAMES, grey_levels, jpeg_address

if TYPE_CHECKING:
    from cmrlab.tracking.result import Tracking

OUTLINED = {"rv": RV, "myocardium": MYOCARDIUM}
SUBPIXELS = 16  # contours travel as int16, in these fractions of a pixel

# (cine, its own frame, the short axis's frame, slice, structure) -> line segments (n, 2, 2) in voxels (i, j).
Outline = Callable[[Cine, int, int, int, str], np.ndarray]


@dataclass(frozen=True, repr=False)
class Viewer:
    """Shows itself in a notebook. `html` is the whole page, which also opens from a file."""

    html: str

    def _repr_html_(self) -> str:
        style = "width:100%;max-width:720px;height:660px;border:0"
        page = escape(self.html)
        return f'<iframe title="Cine viewer" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return "Viewer (display it in a notebook, or write its .html to a file)"


def view_study(study: Study) -> Viewer:
    def outline(cine: Cine, own_frame: int, _: int, k: int, structure: str) -> np.ndarray:
        lines: list[np.ndarray] = []
        if own_frame in cine.labels:
            mask = (cine.labels[own_frame][:, :, k] == OUTLINED[structure]).numpy(force=True)
            lines = find_contours(mask, 0.5) if mask.any() else []
        return np.concatenate([np.empty((0, 2, 2)), *(np.stack([line[:-1], line[1:]], axis=1) for line in lines)])

    return _viewer(study.views, outline, study.ed, study.es)


def view_tracking(tracking: Tracking) -> Viewer:
    return _viewer(
        tracking.views, lambda cine, _, *rest: mesh_outline(tracking, cine, *rest), tracking.ed, tracking.es
    )


def mesh_outline(tracking: Tracking, cine: Cine, frame: int, k: int, structure: str) -> np.ndarray:
    """Where a surface cuts one slice, as line segments (n, 2, 2) in voxels (i, j)."""
    if structure not in tracking.surfaces:
        return np.empty((0, 2, 2))
    origin = cine.grid.to_world(torch.tensor([0, 0, k])) + cine.shifts[k]
    segments = tracking.surfaces[structure][frame].cut(origin, cine.grid.normal).cpu()
    return cine.grid.to_voxel(segments - cine.shifts[k])[..., :2].numpy()


def middle_slice(tracking: Tracking, toward_apex_mm: float = 0) -> int:
    """The acquired short-axis slice that is nearest to the wall's centre, or to a point below it."""
    sax, wall = tracking.views["sax"], tracking.ed_surfaces["myocardium"].vertices.cpu()
    wanted, acquired = wall.mean(dim=0) + toward_apex_mm * tracking.base.normal, sax.acquired.nonzero()[:, 0]
    return int(acquired[(acquired - sax.grid.to_voxel(wanted)[2]).abs().argmin()])


def _viewer(views: dict[str, Cine], outline: Outline, ed: int | None, es: int | None) -> Viewer:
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
    page = Path(__file__).with_name("viewer.html").read_text(encoding="utf-8")
    return Viewer(page.replace("__DATA__", json.dumps(data)))


def _pack(segments: np.ndarray) -> str:
    return base64.b64encode((segments * SUBPIXELS).round().astype("<i2").tobytes()).decode()
