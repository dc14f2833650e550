"""The three tables of Meng et al. (2022): methods, views and losses, all scored at end-systole."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor
from tqdm.auto import tqdm

from cmrlab.data.preprocessing import PAPER_LONG_AXES, PAPER_PIXEL_MM
from cmrlab.data.study import MYOCARDIUM, Study
from cmrlab.errors import InputError, check_choice
from cmrlab.geometry.mesh import Mesh
from cmrlab.measures.overlap import dice
from cmrlab.measures.surfaces import (
    boundary_f_score,
    distances_to_mesh,
    hausdorff_distance,
    surface_distance,
    vertex_error,
)
from cmrlab.networks.checkpoints import network_name
from cmrlab.tracking.baselines import check_installed
from cmrlab.tracking.learned import NETWORKS
from cmrlab.tracking.result import Tracking
from cmrlab.tracking.track import METHODS, track
from cmrlab.training.objectives import PaperLoss, TissueLoss
from cmrlab.training.recipes import make_plan, train_plan
from cmrlab.workflows.cases import Case, find_cases, wall_contours
from cmrlab.workflows.tables import Table

PAPER_VIEWS = ("sax", *PAPER_LONG_AXES)
DEFAULT_METHODS = ("none", "ffd", "demons", "unet3d", "mesh-net", "fit")
# For each ablation's rows: the views that the network reads, and its loss.
ABLATIONS: dict[str, dict[str, tuple[tuple[str, ...], PaperLoss | TissueLoss]]] = {
    "views": {
        "+".join(views).upper(): (views, PaperLoss(views=views))
        for views in (PAPER_VIEWS[:1], PAPER_VIEWS[:2], PAPER_VIEWS)
    },
    "losses": {
        "shape": (PAPER_VIEWS, PaperLoss(lambda_=0.0, beta=0.0, views=PAPER_VIEWS)),
        "shape + smooth": (PAPER_VIEWS, PaperLoss(lambda_=0.0, views=PAPER_VIEWS)),
        "shape + smooth + sim": (PAPER_VIEWS, PaperLoss(views=PAPER_VIEWS)),
        "tissue": (PAPER_VIEWS, TissueLoss()),
    },
}
ABLATION_STEPS, ABLATION_PHANTOMS = 600, 100

Contender = tuple[str, "Path | None"]  # a method, and any weights for it
Observer = Callable[[str, Case, Tracking], None]


def evaluate(
    data: str | Path = "phantoms",
    methods: Sequence[str] = DEFAULT_METHODS,
    weights: Sequence[str | Path] = (),
    count: int | None = None,
    observer: Observer | None = None,
) -> Table:
    """The paper's Table 1. No tracker is given labels, and no motion is always the first row.

    data: "phantoms" for unseen ones, biv-me's example folder, or a folder of labelled subjects such as ACDC's.
    weights: files of motion networks, each of which gets a row. While a file lies in its run's folder, the
        subjects that it was trained or validated on are passed over.
    count: at most this many subjects; by default 20 phantoms, or all of a folder.
    observer: is called with each row's name, each case and its tracking, to measure more.
    """
    methods = [methods] if isinstance(methods, str) else methods
    contenders: dict[str, Contender] = {method: (method, None) for method in ("none", *methods)}
    for method in contenders:
        check_choice("method", method, METHODS)
        check_installed(method)
    paths = [Path(path).expanduser() for path in ([weights] if isinstance(weights, (str, Path)) else weights)]
    contenders.update(
        {f"{_method_of(path)}, weights {n}": (_method_of(path), path) for n, path in enumerate(paths, 1)}
    )
    runs = [path.parent for path in paths if (path.parent / "split.json").exists()]
    return compare("Methods", contenders, find_cases(data, count, runs), observer)


def ablate(
    table: str,
    runs: str | Path,
    steps: int = ABLATION_STEPS,
    count: int | None = None,
    phantoms: int = ABLATION_PHANTOMS,
) -> Table:
    """The paper's Table 2, "views", or its Table 3, "losses", on unseen phantoms.

    Each row is a `compact` network, trained from the same start on the same samples for `steps` steps. The
    runs are kept in the folder `runs`, and resume or are reused.
    """
    check_choice("table", table, ABLATIONS)
    contenders: dict[str, Contender] = {"none": ("none", None)}
    for row, (views, loss) in ABLATIONS[table].items():
        terms = f"lambda{loss.lambda_:g}-beta{loss.beta:g}" if isinstance(loss, PaperLoss) else "tissue"
        folder = Path(runs).expanduser() / "-".join([*views, terms, f"{steps}steps"])
        plan = make_plan("quick", views=views, loss=loss, steps=steps, validate_every=200, phantoms=phantoms)
        train_plan(plan, folder, cache=folder.parent / "cache")
        contenders[row] = ("mesh-net", folder / "last.safetensors")
    return compare(table.capitalize(), contenders, find_cases("phantoms", count))


def _method_of(weights: Path) -> str:
    for method, kinds in NETWORKS.items():
        if network_name(weights) in [kind.__name__ for kind in kinds]:
            return method
    raise InputError(f"{weights} holds {network_name(weights)} weights, which are no motion network's")


def compare(
    title: str, contenders: Mapping[str, Contender], cases: Iterable[Case], observer: Observer | None = None
) -> Table:
    """Score every contender on every case. A case that any of them refuses is left out for all."""
    table = Table(title)
    for case in cases:
        try:
            results = {row: track_case(case, *contender) for row, contender in contenders.items()}
        except InputError as error:
            tqdm.write(f"left out {case.name}: {error}", file=sys.stderr)
            continue
        for row, (tracking, seconds) in results.items():
            table.add(row, {**score(tracking, case), "Seconds": seconds, "Frames": len(tracking.field)})
            if observer:
                observer(row, case, tracking)
    if not table:
        raise InputError("no subject could be scored")
    table.title = f"{title}: {len(table['none'])} subject{'s' * (len(table['none']) > 1)} at end-systole"
    return table


def track_case(case: Case, method: str, weights: Path | None = None) -> tuple[Tracking, float]:
    """A tracking from the images alone, whose `es` is the case's, and the seconds from the scan to its meshes.

    FFD and demons register each frame on its own, and slowly, so they are given only ED and ES.
    """
    views = {name: replace(cine, labels={}) for name, cine in case.study.views.items()}
    blind = Study(views, case.ed, case.es)
    if method in ("ffd", "demons"):
        both, halves = views["sax"].phases[[case.ed, case.es]], torch.tensor([0, 0.5])
        pairs = {name: replace(c, images=c.images[c.frames_at(both)], phases=halves) for name, c in views.items()}
        blind = Study(pairs, 0, 1)
    start = time.perf_counter()
    tracking = track(blind, method, weights=weights)
    _ = tracking.surfaces
    return tracking, time.perf_counter() - start


def surface_scores(tracking: Tracking, case: Case) -> dict[str, float]:
    """The surface distance in mm and, where the true motion is known, the vertex error."""
    wall = tracking.surfaces["myocardium"][tracking.es]
    if truth := case.study.truth:
        true = replace(wall, vertices=truth.move(tracking.vertices[tracking.ed], case.es))
        error = float(vertex_error(wall.vertices, true.vertices))
        return {"Surface": float(surface_distance(wall, true)), "Vertex": error}
    if isinstance(case.surface, Mesh):
        return {"Surface": float(surface_distance(wall, case.surface))}
    return {} if case.surface is None else {"Surface": float(distances_to_mesh(case.surface, wall).mean())}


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
    complete = not isinstance(case.surface, Tensor)
    scored = [(found, true) for found, true in slices if len(true) or (complete and len(found))]
    return 100 * fmean(boundary_f_score(found, true, PAPER_PIXEL_MM) for found, true in scored)
