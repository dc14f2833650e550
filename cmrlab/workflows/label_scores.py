"""Scoring one tracking by the labels that it carries, as in Upendra et al. (2023)."""

from __future__ import annotations

from statistics import fmean

from torch import Tensor

from cmrlab.data.study import LV, MYOCARDIUM, RV
from cmrlab.geometry.field import FORWARD
from cmrlab.geometry.grid import sample
from cmrlab.measures.overlap import border_distances, dice
from cmrlab.tracking.result import Tracking
from cmrlab.workflows.cases import Case

STRUCTURES = {"LV": LV, "MYO": MYOCARDIUM, "RV": RV}


def label_scores(tracking: Tracking, at_ed: Tensor, reference: Tensor, frame: int) -> dict[str, float]:
    """ED labels carried to a frame, against its own: Dice and folding in %, and Hausdorff distances in mm.

    A structure that either set of labels lacks is not scored.
    """
    carried, spacing = tracking.warp_labels(at_ed, frame), tracking.scan_grid.spacing.tolist()
    overlaps = 100 * dice(carried, reference)
    metrics: dict[str, dict[str, float]] = {"Dice": {}, "HD": {}, "HD95": {}}
    for name, label in STRUCTURES.items():
        if (reference == label).any() and (at_ed == label).any():
            distances = border_distances(carried == label, reference == label, spacing)
            metrics["Dice"][name], metrics["HD"][name] = float(overlaps[label - 1]), float(distances.max())
            metrics["HD95"][name] = float(distances.quantile(0.95).nan_to_num(metrics["HD"][name]))
    scores = {
        f"{metric} {name}": value
        for metric, values in metrics.items()
        for name, value in {**values, "mean": fmean(values.values())}.items()
    }
    # A field is judged where it is indexed: on the heart at ED, or in the frame if it points back.
    heart = (at_ed if tracking.field.direction == FORWARD else reference) > 0
    voxels = heart.nonzero().cpu()
    points = tracking.scan_grid.to_world(voxels) + tracking.views["sax"].shifts[voxels[:, 2]]
    ratios = sample(tracking.field[frame].jacobian().cpu(), tracking.field.grid, points)
    return {**scores, "Folded": 100 * float((ratios <= 0).float().mean())}


def gold_scores(tracking: Tracking, case: Case) -> dict[str, float]:
    """From ED to ES, with the labels that came with the scan."""
    labels = case.study.views["sax"].labels
    return label_scores(tracking, labels[case.ed], labels[case.es], tracking.es)


def silver_scores(tracking: Tracking, case: Case) -> dict[str, float]:
    """The mean over all frames but ED, of a case whose labels are the segmenter's."""
    labels = case.study.views["sax"].labels
    frames = [label_scores(tracking, labels[case.ed], labels[t], t) for t in labels if t != case.ed]
    columns = max(frames, key=len)
    return {column: fmean(scores[column] for scores in frames if column in scores) for column in columns}
