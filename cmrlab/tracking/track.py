"""`track`: from a study to its moving meshes, by any method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Union

import torch

from cmrlab import __version__
from cmrlab.data.alignment import RULES
from cmrlab.data.preprocessing import Volume
from cmrlab.data.study import Cine, Study, check_frame
from cmrlab.errors import InputError, check_choice
from cmrlab.files import checksum
from cmrlab.geometry.field import MotionField
from cmrlab.networks.checkpoints import SHIPPED, network_name
from cmrlab.networks.segmenter import Segmenter
from cmrlab.tracking.baselines import demons, ffd, no_motion, paper_ffd
from cmrlab.tracking.coverage import unsupported_measures
from cmrlab.tracking.fit import fit_motion
from cmrlab.tracking.heart import Heart, find_start
from cmrlab.tracking.learned import NETWORKS, load_network, network_motion
from cmrlab.tracking.result import Tracking

TRACKERS: dict[str, Callable[[Heart], MotionField]] = {
    "fit": fit_motion,
    "demons": demons,
    "ffd": ffd,
    "ffd-paper": paper_ffd,
    "none": no_motion,
}
METHODS = (*TRACKERS, *NETWORKS)
LABEL_USES = ("ed", "none", "all")
# Every scan is first stored along these, so the order of a file's voxels cannot change the result. They are
# DICOM's axes, a little askew so that no scan's lie exactly between two.
STANDARD_AXES = torch.tensor([[-1.0, 0.031, 0.017], [-0.023, -1.0, 0.041], [0.013, 0.037, 1.0]])
Weights = Union[str, Path, Sequence[Union[str, Path]], None]


def track(
    study: Study,
    method: str = "fit",
    labels: str = "ed",
    ed: int | None = None,
    device: torch.device | str | None = None,
    weights: Weights = None,
    align: str = "jumps",
) -> Tracking:
    """Build the heart's meshes at end-diastole (ED) and follow them through the cycle.

    method: "fit", one smooth motion fitted to all views; "mesh-net", the hybrid network; "vit-vnet",
        "voxelmorph", "unet3d", "demons", "ffd" or "ffd-paper", which register the short axis frame by frame; or
        "none".
    labels: "ed" builds the meshes from the scan's ED labels if it has them, "none" segments instead,
        and "all" also fits the motion to every labelled frame.
    ed: the ED frame; by default the one that the files name, or else the one with the fullest LV.
    device: where to compute; by default where the images are.
    weights: a file of weights for the method's network or for the segmenter, or a list of one for each.
    align: how to line up slices from different breath-holds: "jumps", "collinear" or "none"; see `align_slices`.
    """
    if not isinstance(study, Study):
        raise InputError(f"track needs a Study, such as cmrlab.load(path) returns; got {type(study).__name__}")
    check_choice("method", method, METHODS)
    check_choice("labels", labels, LABEL_USES)
    check_choice("align", align, RULES)
    sax = study.views["sax"]
    if len(sax.images) < 2:
        raise InputError("tracking needs at least 2 frames; the short axis has 1")
    ed = study.ed if ed is None else check_frame(ed, len(sax.images), "ed")

    device = usable_device(device or sax.images.device)
    views = in_standard_order(study, device)
    segmenter_weights, own_weights = sort_weights(weights, method)
    tracker = TRACKERS.get(method) or partial(network_motion, network=load_network(method, own_weights, device))
    heart = find_start(views, labels, ed, segmenter_weights, align)
    field = tracker(heart)
    es = int(heart.cavity_ml.argmin())
    shape, (sureness, classes) = heart.shape, heart.probabilities.max(dim=1)
    tracking = Tracking(
        method,
        heart.ed,
        es,
        shape.meshes(),
        field,
        {name: cine.stored_along(study.views[name].grid.axes) for name, cine in heart.views.items()},
        sax.grid,
        shape.base,
        unsupported_measures(heart),
        Volume(torch.stack([classes.byte(), (100 * sureness).byte()], dim=1), shape.grid),
        {
            **describe_run(method, labels, align, weights),
            "ed_mesh_from": "labels" if labels != "none" and heart.ed in sax.labels else "segmenter",
        },
    )
    if study.es not in (None, heart.ed):
        tracking.es = study.es
    elif method != "none":
        tracking.es = int(tracking.surfaces["lv"].volume_ml().argmin())
    return tracking


def in_standard_order(study: Study, device: torch.device) -> dict[str, Cine]:
    return {name: cine.to(device).stored_along(STANDARD_AXES) for name, cine in study.views.items()}


def usable_device(device: torch.device | str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:  # torch asserts when it was built without that device
        raise InputError(f"device {device!r} cannot be used: {str(error).splitlines()[0]}") from error


def describe_run(method: str, labels: str, align: str, weights: Weights) -> dict[str, Any]:
    """The version and settings that decide a result. Weights are named by checksum, as a path may hold a name."""
    segmenter, own = sort_weights(weights, method)
    files = {"segmenter": segmenter, **({method: own} if method in NETWORKS else {})}
    used = {
        name: f"{'own' if path else 'shipped'} {checksum((path or SHIPPED / f'{name}.safetensors').read_bytes())}"
        for name, path in files.items()
    }
    return {"cmrlab_version": __version__, "method": method, "labels": labels, "align": align, "weights": used}


def split_off_segmenters(weights: Weights) -> tuple[list[Path], list[Path]]:
    """The files that hold a segmenter, and the others. Each file says which network it holds."""
    listed = [weights] if isinstance(weights, (str, PathLike)) else weights or []
    paths = [Path(path).expanduser() for path in listed]
    segmenters = [path for path in paths if network_name(path) == Segmenter.__name__]
    return segmenters, [path for path in paths if path not in segmenters]


def sort_weights(weights: Weights, method: str) -> tuple[Path | None, Path | None]:
    """The segmenter's file and the method's own."""
    segmenters, others = split_off_segmenters(weights)
    if others and method not in NETWORKS:
        raise InputError(
            f"{others[0]} holds {network_name(others[0])} weights, which method={method!r} does not use"
        )
    if len(segmenters) > 1 or len(others) > 1:
        raise InputError("weights= takes at most one file for the segmenter and one for the method")
    return next(iter(segmenters), None), next(iter(others), None)
