"""Slices, outlines and meshes on matplotlib's axes, with no OpenGL. On a slice, x is the voxel's i and y its j."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.image import AxesImage
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patheffects import withStroke
from torch import Tensor

from cmrlab.data.study import MYOCARDIUM, RV, Cine
from cmrlab.geometry.grid import Grid
from cmrlab.geometry.mesh import Mesh
from cmrlab.viz.style import COLOURS, ORANGE

SCALE_BAR_MM = 20
TO_LIGHT = torch.tensor([-0.36, 0.48, 0.8])


def panels(count: int = 1, width: float = 3.1, height: float = 3.2) -> list[Axes]:
    """A new figure with a row of panels, each of about this many inches."""
    figure = pyplot.figure(figsize=(count * width, height), layout=ConstrainedLayoutEngine(h_pad=0.1))
    row = [figure.add_subplot(1, count, index + 1) for index in range(count)]
    for panel in row:
        panel.spines[["top", "right"]].set_visible(False)
    return row


def draw_image(
    panel: Axes, image: Tensor, grid: Grid, title: str = "", unit: str = "", zoom: float = 1, **style: Any
) -> AxesImage:
    """One slice (i, j) or (i, j, 1) in its true proportions, with a scale bar. A `unit` adds a colour bar.

    `zoom` enlarges the middle. `style` goes to `imshow`. Without a `cmap`, the image is grey.
    """
    pixels = image.reshape(image.shape[:2]).T.float().detach().cpu()
    (across, down), (height, width) = grid.spacing[:2].tolist(), pixels.shape
    defaults = {} if "cmap" in style else {"cmap": "gray", "vmax": float(pixels.quantile(0.995))}
    drawn = panel.imshow(pixels.numpy(), aspect=down / across, **{**defaults, **style})
    left, right, top, bottom = (
        (size - 1 + side * size / zoom) / 2 for size in (width, height) for side in (-1, 1)
    )
    start, level = left + 0.04 * (right - left), bottom - 0.05 * (bottom - top)
    outlined: dict[str, Any] = {"color": "white", "path_effects": [withStroke(linewidth=3, foreground="black")]}
    panel.plot([start, start + SCALE_BAR_MM / across], [level, level], **outlined)
    panel.text(start, level - 0.03 * (bottom - top), f"{SCALE_BAR_MM} mm", size="x-small", **outlined)
    panel.set(xlim=(left, right), ylim=(bottom, top))
    panel.set_title(title, size="medium")
    panel.set_axis_off()
    if unit:
        panel.figure.colorbar(drawn, ax=panel, label=unit, shrink=0.75)
    return drawn


def draw_labels(panel: Axes, labels: Tensor, **style: Any) -> None:
    """The outlines of the wall and the RV in labels (i, j) or (i, j, 1). `style` goes to `contour`."""
    for name, label in {"rv": RV, "myocardium": MYOCARDIUM}.items():
        if (mask := labels.reshape(labels.shape[:2]) == label).any():
            own: dict[str, Any] = {"colors": COLOURS[name], "linewidths": 1.3, **style}
            panel.contour(mask.T.numpy(force=True), [0.5], **own)


def cut_on_slice(mesh: Mesh, cine: Cine, k: int = 0) -> Tensor:
    """Where a still mesh crosses one slice, as line segments (n, 2, 2) in voxels (i, j)."""
    origin = cine.grid.to_world(torch.tensor([0, 0, k])) + cine.shifts[k]
    return cine.grid.to_voxel(mesh.cut(origin, cine.grid.normal).detach().cpu() - cine.shifts[k])[..., :2]


def draw_cut(panel: Axes, mesh: Mesh, cine: Cine, k: int = 0, **style: Any) -> None:
    """`cut_on_slice` as a line. `style` goes to `LineCollection`."""
    own: dict[str, Any] = {"color": ORANGE, "linewidth": 1.4, **style}
    panel.add_collection(LineCollection(list(cut_on_slice(mesh, cine, k).numpy()), **own), autolim=False)


def draw_lattice(panel: Axes, positions: Tensor, step: int = 3, **style: Any) -> None:
    """Every `step`-th row and column of pixels, each pixel drawn at its place in `positions` (i, j, 2)."""
    points = positions.numpy(force=True)
    own: dict[str, Any] = {"color": ORANGE, "linewidth": 0.7, **style}
    panel.add_collection(LineCollection([*points[::step], *points.swapaxes(0, 1)[::step]], **own), autolim=False)


def side_view(up: Tensor, right: Tensor) -> Tensor:
    """(3, 3): the columns right, up and toward the eye, for a look from the side and a little from above."""
    side = F.normalize(torch.linalg.cross(right, up), dim=0)
    to_eye, right = F.normalize(side + 0.45 * up, dim=0), torch.linalg.cross(up, side)
    return torch.stack([right, torch.linalg.cross(to_eye, right), to_eye], dim=1)


def draw_mesh(
    panel: Axes, mesh: Mesh, view: Tensor, values: Tensor | None = None, colours: ScalarMappable | None = None
) -> None:
    """A still mesh in mm along the columns of a `side_view`, plain or coloured by its vertices' values."""
    mesh = Mesh(mesh.vertices.detach().cpu() @ view, mesh.faces.cpu())
    lit = (mesh.normals()[mesh.faces].mean(dim=1) @ TO_LIGHT).relu()
    order = mesh.vertices[mesh.faces][..., 2].mean(dim=1).argsort()  # the furthest faces are drawn first
    order = order[mesh.area_vectors()[order, 2] > 0]
    faces, paint = mesh.faces[order], to_rgba_array(ORANGE)
    if values is not None and colours is not None:
        paint = colours.to_rgba(values.cpu()[faces].mean(dim=1).numpy())
    shaded = paint[:, :3] * (0.45 + 0.55 * lit[order, None]).numpy()
    triangles = mesh.vertices[faces][..., :2].numpy()
    panel.add_collection(PolyCollection(triangles, facecolors=shaded, antialiased=False, linewidths=0))  # type: ignore[arg-type]
    panel.autoscale_view()
    panel.set_aspect("equal")
    panel.set_axis_off()
