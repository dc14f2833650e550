"""`track`: from a study to its moving meshes, by any method."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import torch

from cmrlab.data.study import Study, check_frame
from cmrlab.errors import InputError, check_choice
from cmrlab.geometry.field import MotionField
from cmrlab.tracking.baselines import demons, ffd, no_motion
from cmrlab.tracking.coverage import unsupported_measures
from cmrlab.tracking.fit import fit_motion
from cmrlab.tracking.heart import Heart, find_start
from cmrlab.tracking.result import Tracking

TRACKERS: dict[str, Callable[[Heart], MotionField]] = {
    "fit": fit_motion,
    "demons": demons,
    "ffd": ffd,
    "none": no_motion,
}


def track(
    study: Study,
    method: str = "fit",
    labels: str = "ed",
    ed: int | None = None,
    device: torch.device | str | None = None,
    weights: str | Path | None = None,
) -> Tracking:
    """Build the heart's meshes at end-diastole (ED) and follow them through the cycle.

    method: "fit", one smooth motion fitted to all views; "demons" or "ffd", classical registration of
        the short axis frame by frame; or "none".
    labels: "ed" builds the meshes from the scan's ED labels if it has them, "none" segments instead,
        and "all" also fits the motion to every labelled frame.
    ed: the ED frame; by default the one that the files name, or else the one with the fullest LV.
    device: where to compute; by default where the images are.
    weights: a segmenter's weights, in place of the shipped ones.
    """
    if not isinstance(study, Study):
        raise InputError(f"track needs a Study, such as cmrlab.load(path) returns; got {type(study).__name__}")
    check_choice("method", method, TRACKERS)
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
    heart = find_start(views, labels, ed, weights)
    field = TRACKERS[method](heart)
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
