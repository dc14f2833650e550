"""Plots over many subjects, and over a training run."""

from __future__ import annotations

import json
import math
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from cmrlab.viz.style import BLUE, RED, SKY


def plot_bland_altman(pairs: dict[str, list[tuple[float, float, bool]]]) -> Figure:
    """A panel for each measure, from each subject's value, its reference, and whether it passed the verdict."""
    columns = min(3, len(pairs))
    rows = math.ceil(len(pairs) / columns)
    figure = pyplot.figure(figsize=(3.9 * columns, 3.4 * rows), layout="constrained")
    for index, (label, own) in enumerate(pairs.items(), start=1):
        ours, theirs, passed = map(np.array, zip(*own))
        means, differences = (ours + theirs) / 2, ours - theirs
        panel = figure.add_subplot(
            rows, columns, index, xlabel="Mean of the two", ylabel="cmrlab less the reference"
        )
        panel.plot(means[passed], differences[passed], "o", color=BLUE)
        if not passed.all():
            panel.plot(means[~passed], differences[~passed], "x", color=RED, label="Failed the verdict")
            panel.legend(fontsize="small")
        bias, result = differences.mean(), f"n = {len(own)}, bias {differences.mean():.1f}"
        panel.axhline(bias, color="black")
        if len(own) > 1:
            low, high = bias + 1.96 * differences.std(ddof=1) * np.array([-1, 1])
            result += f", 95 % limits {low:.1f} to {high:.1f}"
            for limit in (low, high):
                panel.axhline(limit, color="0.5", linestyle="--")
        panel.set_title(f"{label}\n{result}", size="medium")
    pyplot.close(figure)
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
            panel.barh(position, upper - lower, 0.6, lower, color=SKY, edgecolor="0.4")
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
