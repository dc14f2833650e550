"""`track`: from a study to its moving meshes, by any method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

import torch

from cmrlab.data.study import Study, check_frame
from cmrlab.errors import InputError, check_choice
from cmrlab.geometry.field import MotionField
from cmrlab.networks.checkpoints import network_name
from cmrlab.networks.segmenter import Segmenter
from cmrlab.tracking.baselines import demons, ffd, no_motion
from cmrlab.tracking.coverage import unsupported_measures
from cmrlab.tracking.fit import fit_motion
from cmrlab.tracking.heart import Heart, find_start
from cmrlab.tracking.learned import NETWORKS, load_network, network_motion
from cmrlab.tracking.result import Tracking

TRACKERS: dict[str, Callable[[Heart], MotionField]] = {
    "fit": fit_motion,
    "demons": demons,
    "ffd": ffd,
    "none": no_motion,
}
METHODS = (*TRACKERS, *NETWORKS)


def track(
    study: Study,
    method: str = "fit",
    labels: str = "ed",
    ed: int | None = None,
    device: torch.device | str | None = None,
    weights: str | Path | Sequence[str | Path] | None = None,
) -> Tracking:
    """Build the heart's meshes at end-diastole (ED) and follow them through the cycle.

    method: "fit", one smooth motion fitted to all views; "mesh-net", the hybrid network; "unet3d",
        "demons" or "ffd", which register the short axis frame by frame; or "none".
    labels: "ed" builds the meshes from the scan's ED labels if it has them, "none" segments instead,
        and "all" also fits the motion to every labelled frame.
    ed: the ED frame; by default the one that the files name, or else the one with the fullest LV.
    device: where to compute; by default where the images are.
    weights: a file of weights for the method's network or for the segmenter, or a list of one for each.
    """
    if not isinstance(study, Study):
        raise InputError(f"track needs a Study, such as cmrlab.load(path) returns; got {type(study).__name__}")
    check_choice("method", method, METHODS)
    check_choice("labels", labels, ("ed", "none", "all"))
    sax = study.views["sax"]
    if len(sax.images) < 2:
        raise InputError("tracking needs at least 2 frames; the short axis has 1")
    ed = study.ed if ed is None else check_frame(ed, len(sax.images), "ed")

    try:
        device = torch.empty(0, device=device or sax.images.device).device
    except (RuntimeError, AssertionError) as error:  # torch asserts when it was built without that device
        raise InputError(f"device {device!r} cannot be used: {str(error).splitlines()[0]}") from error

    views = {name: cine.to(device) for name, cine in study.views.items()}
    segmenter_weights, own_weights = _sort_weights(weights, method)
    tracker = TRACKERS.get(method) or partial(network_motion, network=load_network(method, own_weights, device))
    heart = find_start(views, labels, ed, segmenter_weights)
    field = tracker(heart)
    es = int(heart.cavity_ml.argmin())
    shape = heart.shape
    tracking = Tracking(
        method, heart.ed, es, shape.meshes(), field, heart.views, sax.grid, shape.base, unsupported_measures(heart)
    )
    if study.es not in (None, heart.ed):
        tracking.es = study.es
    elif method != "none":
        tracking.es = int(tracking.surfaces["lv"].volume_ml().argmin())
    return tracking


def _sort_weights(
    weights: str | Path | Sequence[str | Path] | None, method: str
) -> tuple[str | Path | None, str | Path | None]:
    """The segmenter's file and the method's own. Each file says which network it holds."""
    paths = [weights] if isinstance(weights, (str, PathLike)) else list(weights or [])
    segmenters = [path for path in paths if network_name(path) == Segmenter.__name__]
    others = [path for path in paths if path not in segmenters]
    if others and method not in NETWORKS:
        raise InputError(
            f"{others[0]} holds {network_name(others[0])} weights, which method={method!r} does not use"
        )
    if len(segmenters) > 1 or len(others) > 1:
        raise InputError("weights= takes at most one file for the segmenter and one for the method")
    return next(iter(segmenters), None), next(iter(others), None)
