"""Model-to-model distance maps, as in Figure 4 of Upendra et al. (2023). They are drawn without OpenGL."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from matplotlib import pyplot
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from cmrlab.geometry.mesh import Mesh
from cmrlab.tracking.result import Tracking
from cmrlab.viz.drawing import draw_mesh, side_view
from cmrlab.viz.style import NAMES


def plot_distances(first: Tracking, second: Tracking, frames: Sequence[int]) -> Figure:
    """A row for each frame and a column for each of the first's surfaces, from the side with the apex down."""
    names = [name for name in ("lv", "myocardium", "rv") if name in first.surfaces and name in second.surfaces]
    distances = [[first.distance_to(second, frame, name).cpu() for name in names] for frame in frames]
    limit = max(1.0, float(torch.cat([own for row in distances for own in row]).abs().quantile(0.98)))
    colours = ScalarMappable(Normalize(-limit, limit), "coolwarm")

    centres = {name: mesh.vertices.mean(dim=0).cpu() for name, mesh in first.ed_surfaces.items()}
    to_lv = centres["lv"] - centres["rv"] if "rv" in centres else first.scan_grid.axes[:, 0]
    view = side_view(-first.base.normal, to_lv)

    size = (2.6 * len(names) + 1.3, 2.6 * len(frames) + 0.5)
    figure, panels = pyplot.subplots(
        len(frames), len(names), figsize=size, layout="constrained", squeeze=False, sharex=True, sharey=True
    )
    for row, frame, maps in zip(panels, frames, distances):
        for panel, name, values in zip(row, names, maps):
            mesh = first.surfaces[name][frame]
            draw_mesh(panel, Mesh(mesh.vertices.cpu() - centres[name], mesh.faces), view, values, colours)
            panel.set_title(
                f"{NAMES[name]}, frame {frame}\nmean distance {values.abs().mean():.1f} mm", size="medium"
            )
    label = f"{first.method} outside (+) or inside (-)\n{second.method}, in mm"
    figure.colorbar(colours, ax=panels, shrink=0.85, extend="both").set_label(label, parse_math=False)
    pyplot.close(figure)
    return figure
