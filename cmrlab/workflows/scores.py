"""Scoring one tracking at end-systole, by the metrics of Meng et al. (2022)."""

from __future__ import annotations

from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from cmrlab.data.preprocessing import PAPER_LONG_AXES, PAPER_PIXEL_MM
from cmrlab.data.segmentation import grid_around
from cmrlab.data.study import MYOCARDIUM
from cmrlab.geometry.mesh import Mesh
from cmrlab.measures.overlap import dice
from cmrlab.measures.surfaces import (
    boundary_f_score,
    distances_to_mesh,
    hausdorff_distance,
    surface_distance,
    vertex_error,
)
from cmrlab.tracking.heart import find_shape
from cmrlab.tracking.result import Tracking
from cmrlab.tracking.shape import one_hot
from cmrlab.workflows.cases import Case, wall_contours

PAPER_VIEWS = ("sax", *PAPER_LONG_AXES)


def surface_scores(tracking: Tracking, case: Case) -> dict[str, float]:
    """The surface distance in mm and, where the true motion is known, the vertex error."""
    wall = Mesh(tracking.vertices[tracking.es].cpu(), tracking.faces.cpu())
    if truth := case.study.truth:
        true = replace(wall, vertices=truth.move(tracking.vertices[tracking.ed].cpu(), case.es))
        error = float(vertex_error(wall.vertices, true.vertices))
        return {"Surface": float(surface_distance(wall, true)), "Vertex": error}
    # What was drawn on the slices moves with them, so the reference is built on the tracking's alignment.
    views = {name: tracking.lined_up(cine) for name, cine in case.study.views.items()}
    if (labels := views["sax"].labels.get(case.es)) is not None:
        grid = grid_around(views["sax"], labels, views["sax"].grid)
        shape, _ = find_shape(views["sax"].resample(one_hot(labels), grid), grid, views, case.es)
        return {"Surface": float(surface_distance(wall, shape.meshes()["myocardium"]))}
    points = [
        contour + shift
        for name, contours in case.contours.items()
        for contour, shift in zip(contours, views[name].shifts - case.study.views[name].shifts)
    ]
    return {"Surface": float(distances_to_mesh(torch.cat(points), wall).mean())}


def score(tracking: Tracking, case: Case) -> dict[str, float]:
    """The metrics that the case's truth allows: distances in mm, and BoundF and the wall's Dice in %."""
    scores, labels = surface_scores(tracking, case), case.study.views["sax"].labels
    if case.ed in labels and case.es in labels:
        carried = tracking.warp_labels(labels[case.ed], tracking.es)
        scores["Dice"] = 100 * float(dice(carried, labels[case.es])[MYOCARDIUM - 1])

    pairs = {}
    for view in PAPER_VIEWS:
        if any(map(len, case.contours.get(view, []))):
            cine = case.study.views[view]
            found = wall_contours(tracking.segmentation(tracking.es, cine), cine)
            pairs[view.upper()] = [
                pair for pair, seen in zip(zip(found, case.contours[view]), cine.acquired) if seen
            ]
    scores.update({f"HD {view}": _hausdorff(slices) for view, slices in pairs.items()})
    scores.update({f"BoundF {view}": _boundary_f(slices, case) for view, slices in pairs.items()})
    return scores


def _hausdorff(slices: list[tuple[Tensor, Tensor]]) -> float:
    """The mean over a basal, a middle and an apical slice. If the mesh misses one, its others stand in."""
    anywhere = torch.cat([found for found, _ in slices])
    known = [(found if len(found) else anywhere, true) for found, true in slices if len(true)]
    return fmean(hausdorff_distance(*known[len(known) * quarter // 4]) for quarter in (1, 2, 3))


def _boundary_f(slices: list[tuple[Tensor, Tensor]], case: Case) -> float:
    """The mean over the slices where either has a contour. Guide points do not cover every slice."""
    complete = case.es in case.study.views["sax"].labels
    scored = [(found, true) for found, true in slices if len(true) or (complete and len(found))]
    return 100 * fmean(boundary_f_score(found, true, PAPER_PIXEL_MM) for found, true in scored)
