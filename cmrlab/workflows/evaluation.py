"""The tables of Meng et al. (2022) on methods, views and losses, and the two of Upendra et al. (2023)."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from tqdm.auto import tqdm

from cmrlab.data.alignment import RULES
from cmrlab.data.segmentation import segment
from cmrlab.data.study import Study
from cmrlab.errors import InputError, check_choice
from cmrlab.networks.checkpoints import network_name
from cmrlab.tracking.baselines import check_installed
from cmrlab.tracking.learned import NETWORKS
from cmrlab.tracking.result import Tracking
from cmrlab.tracking.track import METHODS, sort_weights, split_off_segmenters, track
from cmrlab.training.objectives import PaperLoss, TissueLoss
from cmrlab.training.recipes import make_plan
from cmrlab.training.runs import train_plan
from cmrlab.workflows.cases import Case, find_cases
from cmrlab.workflows.label_scores import gold_scores, silver_scores
from cmrlab.workflows.scores import PAPER_VIEWS, score
from cmrlab.workflows.tables import Table

Observer = Callable[[str, Case, Tracking], None]
Contender = Callable[[Case], tuple[Tracking, float]]  # `track_case` with its other arguments filled in
Scorer = Callable[[Tracking, Case], dict[str, float]]

REGISTRATION_METHODS = ("ffd", "demons", "voxelmorph", "vit-vnet")
# For each table: its title, its scores, and the methods that it compares by default.
TABLES: dict[str, tuple[str, Scorer, tuple[str, ...]]] = {
    "methods": ("Methods at end-systole", score, ("ffd", "demons", "unet3d", "mesh-net", "fit")),
    "gold": ("Gold standard, ED to ES", gold_scores, REGISTRATION_METHODS),
    "silver": ("Silver standard, ED to every frame", silver_scores, REGISTRATION_METHODS),
}
FRAME_BY_FRAME = ("ffd", "ffd-paper", "demons")  # slow, and no frame gains from the others
READ_THE_SEGMENTER = ("fit", "mesh-net")  # in every frame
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


def evaluate(
    data: str | Path = "phantoms",
    methods: Sequence[str] | None = None,
    weights: Sequence[str | Path] = (),
    count: int | None = None,
    device: str | None = None,
    observer: Observer | None = None,
    table: str = "methods",
    align: str = "jumps",
) -> Table:
    """Score trackers. No tracker is given labels, and no motion is always the first row.

    data: "phantoms" for unseen ones, biv-me's example folder, or a folder of labelled subjects such as ACDC's.
    weights: files of motion networks, which each get a row, and of at most one segmenter, which all rows use.
        While a file lies in its run's folder, the subjects that it learnt from are passed over.
    count: at most this many subjects; by default 20 phantoms, or all of a folder.
    observer: is called with each row's name, each case and its tracking, to measure more.
    table: "methods" is Table 1 of Meng et al. "gold" and "silver" are Table 1 of Upendra et al.: ED labels carried
        to ES against the scan's own, or to every frame against the segmenter's, for which subjects need no labels.
    align: as for `track`.
    """
    _check_count(count)
    check_choice("table", table, TABLES)
    check_choice("align", align, RULES)
    title, scorer, defaults = TABLES[table]
    segmenters, networks = split_off_segmenters(weights)
    methods = defaults if methods is None else [methods] if isinstance(methods, str) else methods
    rows = {method: (method, segmenters) for method in ("none", *methods)}
    for number, path in enumerate(networks, start=1):
        rows[f"{_method_of(path)}, weights {number}"] = (_method_of(path), [path, *segmenters])

    contenders: dict[str, Contender] = {}
    for row, (method, own) in rows.items():
        _check_method(method, table)
        sort_weights(own, method)
        whole_cycle = True if table == "silver" else None
        contenders[row] = partial(
            track_case, method=method, weights=own, device=device, whole_cycle=whole_cycle, align=align
        )
    labeller = partial(segment, weights=next(iter(segmenters), None)) if table == "silver" else None
    return compare(title, contenders, find_cases(data, count, segmenters + networks, labeller), observer, scorer)


def _check_method(method: str, table: str) -> None:
    check_choice("method", method, METHODS)
    if table == "silver" and method in READ_THE_SEGMENTER:
        raise InputError(f"{method} follows the segmenter's labels, so the silver standard cannot judge it")
    try:
        check_installed(method)
    except InputError as error:
        raise InputError(f"{error}; or leave it out of the methods") from error


def ablate(
    table: str,
    runs: str | Path,
    steps: int = ABLATION_STEPS,
    count: int | None = None,
    device: str | None = None,
    phantoms: int = ABLATION_PHANTOMS,
) -> Table:
    """Meng et al.'s Table 2, "views", or their Table 3, "losses", on ED and ES of unseen phantoms.

    Each row is a `compact` network, trained from the same start on the same pairs of frames for `steps`
    steps. The runs are kept in the folder `runs`, and resume or are reused.
    """
    check_choice("table", table, ABLATIONS)
    _check_count(count)
    on_pairs = partial(track_case, device=device, whole_cycle=False)
    contenders: dict[str, Contender] = {"none": partial(on_pairs, method="none")}
    for row, (views, loss) in ABLATIONS[table].items():
        terms = f"lambda{loss.lambda_:g}-beta{loss.beta:g}" if isinstance(loss, PaperLoss) else "tissue"
        folder = Path(runs).expanduser() / "-".join([*views, terms, f"{steps}steps"])
        plan = make_plan("quick", views=views, loss=loss, steps=steps, validate_every=200, phantoms=phantoms)
        train_plan(plan, folder, cache=folder.parent / "cache")
        contenders[row] = partial(on_pairs, method="mesh-net", weights=[folder / "last.safetensors"])
    return compare(f"{table.capitalize()} at end-systole", contenders, find_cases("phantoms", count))


def _check_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise InputError(f"count must be at least 1; got {count}")


def _method_of(weights: Path) -> str:
    for method, kinds in NETWORKS.items():
        if network_name(weights) in [kind.__name__ for kind in kinds]:
            return method
    raise InputError(f"{weights} holds {network_name(weights)} weights, which are no motion network's")


def compare(
    title: str,
    contenders: Mapping[str, Contender],
    cases: Iterable[Case],
    observer: Observer | None = None,
    scorer: Scorer = score,
) -> Table:
    """Score every contender on every case. A case that any of them refuses is left out for all."""
    table = Table(title)
    for case in cases:
        try:
            results = {row: contender(case) for row, contender in contenders.items()}
        except InputError as error:
            tqdm.write(f"left out {case.name}: {error}", file=sys.stderr)
            continue
        for row, (tracking, seconds) in results.items():
            table.add(row, {**scorer(tracking, case), "Seconds": seconds, "Frames": len(tracking.field)})
            if observer:
                observer(row, case, tracking)
    if not table:
        raise InputError("no subject could be scored")
    table.title = f"{title}: {len(table['none'])} subject{'s' * (len(table['none']) > 1)}"
    return table


def track_case(
    case: Case,
    method: str,
    weights: Sequence[Path] = (),
    device: str | None = None,
    whole_cycle: bool | None = None,
    align: str = "jumps",
) -> tuple[Tracking, float]:
    """A tracking from the images alone, whose `es` is the case's, and the seconds from the scan to its meshes.

    Unless `whole_cycle` says otherwise, the FRAME_BY_FRAME methods are given only ED and ES.
    """
    views = {name: replace(cine, labels={}) for name, cine in case.study.views.items()}
    blind = Study(views, case.ed, case.es)
    if whole_cycle is False or (whole_cycle is None and method in FRAME_BY_FRAME):
        both, halves = views["sax"].phases[[case.ed, case.es]], torch.tensor([0, 0.5])
        pairs = {name: replace(c, images=c.images[c.frames_at(both)], phases=halves) for name, c in views.items()}
        blind = Study(pairs, 0, 1)
    start = time.perf_counter()
    tracking = track(blind, method, weights=weights, device=device, align=align)
    tracking.vertices.cpu()  # moves all meshes, and waits for a GPU
    return tracking, time.perf_counter() - start
