"""Model-to-model distance maps, as in Figure 4 of Upendra et al. (2023). They are drawn without OpenGL."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from torch import Tensor

from cmrlab.geometry.mesh import Mesh
from cmrlab.tracking.result import Tracking
from cmrlab.viz.style import NAMES


def plot_distances(first: Tracking, second: Tracking, frames: Sequence[int]) -> Figure:
    """A row for each frame and a column for each of the first's surfaces, from the side with the apex down."""
    names = [name for name in ("lv", "myocardium", "rv") if name in first.surfaces and name in second.surfaces]
    distances = [[first.distance_to(second, frame, name).cpu() for name in names] for frame in frames]
    limit = max(1.0, float(torch.cat([own for row in distances for own in row]).abs().quantile(0.98)))
    colours = ScalarMappable(Normalize(-limit, limit), "coolwarm")

    centres = {name: mesh.vertices.mean(dim=0).cpu() for name, mesh in first.ed_surfaces.items()}
    up = -first.base.normal
    to_lv = centres["lv"] - centres["rv"] if "rv" in centres else first.scan_grid.axes[:, 0]
    side = F.normalize(torch.linalg.cross(to_lv, up), dim=0)
    to_eye = F.normalize(side + 0.45 * up, dim=0)  # from a little above, to look into the base
    right = torch.linalg.cross(up, side)
    camera = torch.stack([right, torch.linalg.cross(to_eye, right), to_eye], dim=1)

    size = (2.6 * len(names) + 1.3, 2.6 * len(frames) + 0.5)
    figure, panels = pyplot.subplots(
        len(frames), len(names), figsize=size, layout="constrained", squeeze=False, sharex=True, sharey=True
    )
    for row, frame, maps in zip(panels, frames, distances):
        for panel, name, values in zip(row, names, maps):
            mesh = first.surfaces[name][frame]
            draw_mesh(
                panel, Mesh((mesh.vertices.cpu() - centres[name]) @ camera, mesh.faces.cpu()), values, colours
            )
            panel.set_title(
                f"{NAMES[name]}, frame {frame}\nmean distance {values.abs().mean():.1f} mm", size="medium"
            )
    label = f"{first.method} outside (+) or inside (-)\n{second.method}, in mm"
    figure.colorbar(colours, ax=panels, shrink=0.85, extend="both").set_label(label, parse_math=False)
    pyplot.close(figure)
    return figure


def draw_mesh(panel: Axes, mesh: Mesh, values: Tensor, colours: ScalarMappable) -> None:
    """A mesh seen from +z, coloured by its vertices' values: the faces that look at us, the furthest first."""
    facing = mesh.normals()[mesh.faces].mean(dim=1)[:, 2]
    order = mesh.vertices[mesh.faces][..., 2].mean(dim=1).argsort()
    order = order[mesh.area_vectors()[order, 2] > 0]
    faces = mesh.faces[order]
    shaded = colours.to_rgba(values[faces].mean(dim=1).numpy())[:, :3] * (0.6 + 0.4 * facing[order, None]).numpy()
    triangles = mesh.vertices[faces][..., :2].numpy()
    panel.add_collection(PolyCollection(triangles, facecolors=shaded, antialiased=False, linewidths=0))  # type: ignore[arg-type]
    panel.autoscale_view()
    panel.set_aspect("equal")
    panel.set_axis_off()
