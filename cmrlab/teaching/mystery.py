"""Each student's mystery heart, and the key to it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from cmrlab.analysis.function import Function
from cmrlab.data.study import MYOCARDIUM, Study
from cmrlab.simulation.phantom import phantom
from cmrlab.teaching.roster import folded
from cmrlab.teaching.secret import derive
from cmrlab.tracking.track import track

DISEASES = ("dilated", "hypertrophic", "infarct", "dyssynchrony")
FRAMES, CROP_MM = 20, 200


def mystery_heart(secret: str, student: str) -> tuple[Study, dict[str, Any]]:
    """The scan to hand out, and its key. Both depend only on the secret and the student's id."""
    disease = DISEASES[derive(secret, "disease", folded(student)) % len(DISEASES)]
    study = phantom(disease, derive(secret, "heart", folded(student)), FRAMES)
    scan = without_answers(study)
    return scan, _key(disease, scan, study.truth)


def without_answers(study: Study) -> Study:
    """A phantom as a clinic has a scan: no truth, labels on the short axis at ED alone, and whole grey levels."""
    sax = study.views["sax"]
    centre = sax.points()[sax.labels[0] == MYOCARDIUM].mean(dim=0)
    cropped = {name: cine.crop(centre, CROP_MM) for name, cine in study.views.items()}
    views = {
        name: replace(cine, images=cine.images.round(), labels={0: cine.labels[0]} if name == "sax" else {})
        for name, cine in cropped.items()
    }
    return Study(views, ed=0)


def _key(disease: str, scan: Study, truth: Any) -> dict[str, Any]:
    """From the true motion, on the wall that a student's tracking finds too."""
    tracking = track(scan, "none")
    tracking.es, wall = truth.es, tracking.wall
    function = Function(tracking, truth)
    summary = function.summary()

    around, along = wall.axes.directions(wall.normals)[:, 1:].unbind(dim=1)
    sides = [
        truth.move(wall.middles + half, truth.es) - truth.move(wall.middles - half, truth.es)
        for half in (around / 2, along / 2)
    ]
    areas = torch.linalg.cross(*sides).norm(dim=1)  # of squares that were 1 mm^2 at ED

    # How much the disease shows in each segment, and how far up that range a right answer must lie.
    signs = {
        "infarct": (wall.by_segment(truth.scar(wall.middles)), 1 / 3),
        "hypertrophic": (function.segments()["thickness"], 1 / 2),
        "dyssynchrony": (wall.by_segment(-wall.normals @ wall.axes.to_septum), 3 / 4),  # the lateral wall is late
    }
    sign, share = signs.get(disease, (torch.zeros(17), 0))
    worst = (sign[:16] > sign[:16].min().lerp(sign[:16].max(), share)).nonzero()[:, 0] + 1
    return {
        "disease": disease,
        "segments": worst.tolist() or [0],
        "area_strain_percent": 100 * float(wall.overall(areas) - 1),
        **{name: summary[name] for name in ("edv_ml", "ef_percent", "gcs_percent", "gls_percent")},
    }
