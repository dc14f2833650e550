"""Curves over the cardiac cycle, and over a training run."""

from __future__ import annotations

import json
import math
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from cmrlab.analysis.summary import base_descent
from cmrlab.tracking.result import Tracking
from cmrlab.viz.style import COLOURS, NAMES


def plot_function(tracking: Tracking) -> Figure:
    """Volumes against frame and, where the scan shows it, the descent of the base."""
    shows_base = "mapse_mm" not in tracking.unsupported
    figure, panels = pyplot.subplots(
        1, 1 + shows_base, figsize=(5 + 5 * shows_base, 3.4), layout="constrained", squeeze=False
    )
    for name, volume in tracking.volumes().items():
        panels[0, 0].plot(
            volume.cpu(), "--" if name == "myocardium" else ".-", color=COLOURS[name], label=NAMES[name]
        )
    panels[0, 0].set(ylabel="Volume (mL)", ylim=(0, None))
    panels[0, 0].legend(frameon=False, loc="lower center", ncols=3, fontsize="small")
    if shows_base:
        panels[0, 1].plot(base_descent(tracking).cpu(), ".-", color="black")
        panels[0, 1].set(ylabel="Descent of the base (mm)")
    for panel in panels[0]:
        panel.set_xlabel("Frame")
        panel.xaxis.get_major_locator().set_params(integer=True)
        panel.secondary_xaxis("top").set_xticks([tracking.ed, tracking.es], ["ED", "ES"])
        for frame in (tracking.ed, tracking.es):
            panel.axvline(frame, color="0.85", zorder=0)
    pyplot.close(figure)  # or a notebook would show it twice
    return figure


def plot_boxes(scores: dict[str, dict[str, list[float]]], title: str) -> Figure:
    """A panel for each score, with a box and a dot per subject for each method. Infinite values are left out."""
    columns = min(4, len(scores))
    rows, methods = math.ceil(len(scores) / columns), list(next(iter(scores.values())))
    size = (2.6 * columns + 1.2, (0.75 + 0.28 * len(methods)) * rows + 0.3)
    figure, panels = pyplot.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, sharey=True)
    for panel, (name, by_method) in zip(panels.flat, scores.items()):
        for position, values in enumerate(by_method.values()):
            finite = list(filter(math.isfinite, values))
            low, lower, median, upper, high = np.percentile(finite or [math.nan], [0, 25, 50, 75, 100])
            panel.plot([low, high], [position] * 2, color="0.4", linewidth=1, zorder=0)
            panel.barh(position, upper - lower, 0.6, lower, color=COLOURS["rv"], edgecolor="0.4")
            panel.vlines(median, position - 0.3, position + 0.3, color="black")
            panel.plot(finite, [position] * len(finite), ".", color="black", markersize=3)
        panel.use_sticky_edges = False
        panel.set_xlabel(f"{name} ({'%' if name.startswith(('Dice', 'BoundF', 'Folded')) else 'mm'})")
    for panel in panels.flat[len(scores) :]:
        panel.remove()
    panels[0, 0].set_yticks(range(len(methods)), methods)
    panels[0, 0].invert_yaxis()
    figure.suptitle(title)
    pyplot.close(figure)
    return figure


def plot_history(*runs: str | Path) -> Figure:
    """The training loss and the validation score of the runs in these folders, finished or not."""
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for run in map(Path, runs):
        history = json.loads((run.expanduser() / "history.json").read_bytes())
        for axes, key in zip(panels, ("loss", "score")):
            axes.plot([row["step"] for row in history], [row[key] for row in history], marker=".", label=run.name)
    for axes, label in zip(panels, ("Training loss", "Validation score (higher is better)")):
        axes.set(xlabel="Step", ylabel=label)
    panels[0].legend(frameon=False)
    pyplot.close(figure)
    return figure
