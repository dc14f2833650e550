"""A map of values drawn over a stack's slices."""

from __future__ import annotations

import math

import numpy as np
from matplotlib import pyplot
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from torch import Tensor

from cmrlab.data.study import Cine
from cmrlab.viz.style import SKY, grey_levels

MOST_SLICES, COLUMNS = 15, 5


def plot_overlay(cine: Cine, frame: int, values: Tensor, label: str, point: Tensor | None = None) -> Figure:
    """`values` (i, j, k) over one frame; low ones and NaN are transparent. A cross marks a world point."""
    values, greys = values.cpu(), grey_levels(cine)[frame]
    low, high = values[values.isfinite()].aminmax()
    count, scale = cine.grid.shape[2], Normalize(float(low), float(high))
    marked = None if point is None else round(float(cine.grid.to_voxel(point)[2]))
    step = math.ceil(count / MOST_SLICES)
    slices = range((marked or 0) % step, count, step)
    rows = math.ceil(len(slices) / COLUMNS)
    columns = math.ceil(len(slices) / rows)
    figure, panels = pyplot.subplots(
        rows, columns, figsize=(2 * columns + 1, 2.15 * rows), layout="constrained", squeeze=False
    )
    aspect = float(cine.grid.spacing[1] / cine.grid.spacing[0])
    for panel in panels.flat:
        panel.set_axis_off()
    for panel, k in zip(panels.flat, slices):
        colours = pyplot.get_cmap("plasma")(shares := scale(values[:, :, k].T.numpy()).filled(0))
        colours[..., 3] *= 0.7 * np.nan_to_num(shares)
        panel.imshow(greys[:, :, k].T.numpy(), cmap="gray", vmin=0, vmax=255, aspect=aspect)
        panel.imshow(colours, aspect=aspect)
        panel.set_title(f"Slice {k}", size="medium")
        if point is not None and k == marked:
            panel.plot(*cine.grid.to_voxel(point - cine.shifts[k])[:2].tolist(), "+", color=SKY, ms=12, mew=2)
    figure.colorbar(ScalarMappable(scale, "plasma"), ax=panels, label=label, shrink=0.9)
    pyplot.close(figure)
    return figure
