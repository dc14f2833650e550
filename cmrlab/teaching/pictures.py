"""Pictures of a student's answer beside its target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from torch import Tensor

from cmrlab.geometry.grid import Grid
from cmrlab.teaching.expectations import as_numbers
from cmrlab.viz.colouring import Scale
from cmrlab.viz.function_plots import draw_bullseye

# Okabe and Ito's colours, each with a marker and a line of its own.
STYLES = (("#E69F00", "o", "-"), ("#56B4E9", "x", "--"), ("#009E73", "^", ":"), ("#CC79A7", "s", "-."))


def show_images(images: Mapping[str, Any], grid: Grid, label: str, colours: str = "gray") -> None:
    """Slices (i, j) of one grid, side by side on a colour scale that spans the last one and 0."""
    low, high = as_numbers(list(images.values())[-1]).aminmax()
    panels = _panels(len(images))
    for panel, (title, image) in zip(panels, images.items()):
        drawn = _draw_slice(panel, image, grid, title, cmap=colours, vmin=low.clamp(max=0), vmax=high)
    pyplot.colorbar(drawn, ax=panels, label=label, shrink=0.8)
    pyplot.show()


def show_points(views: Mapping[str, tuple[Tensor, Grid, Mapping[str, Any]]]) -> None:
    """For each title a slice (i, j), its grid, and two named sets of its voxel coordinates (n, 2 or 3)."""
    panels = _panels(len(views))
    for panel, (title, (image, grid, groups)) in zip(panels, views.items()):
        _draw_slice(panel, image, grid, title, cmap="gray")
        panel.autoscale(False)
        for (name, voxels), (colour, marker, _), size in zip(groups.items(), STYLES, (5, 2.5)):
            mm = as_numbers(voxels)[..., :2].reshape(-1, 2) * grid.spacing[:2]
            panel.plot(*mm.T, marker, color=colour, markersize=size, label=name)
    pyplot.gcf().legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=4, markerscale=2)
    pyplot.show()


def show_curves(x: Any, curves: Mapping[str, Any], x_label: str, y_label: str, log: bool = False) -> None:
    """Up to four named curves over the same `x`."""
    (panel,) = _panels(1, width=6)
    for (name, values), (colour, _, line) in zip(curves.items(), STYLES):
        panel.plot(as_numbers(x), as_numbers(values), line, color=colour, linewidth=2, label=name)
    panel.set(xlabel=x_label, ylabel=y_label, yscale="log" if log else "linear")
    panel.legend(frameon=False)
    pyplot.show()


def show_meshes(meshes: Mapping[str, Any], faces: Tensor, target: Tensor) -> None:
    """Named vertices (n, 3) as wire frames seen along y, each over the `target` vertices."""
    panels = _panels(len(meshes), sharex=True, sharey=True)
    for panel, (title, vertices) in zip(panels, meshes.items()):
        for points, (colour, _, _) in ((target, STYLES[1]), (as_numbers(vertices), STYLES[0])):
            panel.triplot(points[:, 0], points[:, 2], faces, color=colour, linewidth=0.6)
        panel.set(title=title, xlabel="x (mm)", ylabel="z (mm)", aspect="equal")
    pyplot.gcf().legend(panel.lines[::2], ["target", "mesh"], loc="outside lower center", ncols=2)
    pyplot.show()


def show_bullseyes(maps: Sequence[tuple[Any, str, float, float]]) -> None:
    """The AHA's segments seen from the apex. Each map is 17 values, their label, and the ends of its scale."""
    for panel, (values, label, low, high) in zip(_panels(len(maps)), maps):
        colours = draw_bullseye(panel, as_numbers(values), Scale(label, "viridis", low, high))
        pyplot.colorbar(colours, ax=panel, label=label, orientation="horizontal", shrink=0.8)
    pyplot.show()


def _panels(count: int, width: float = 3.6, **options: Any) -> list[Axes]:
    figure = pyplot.figure(figsize=(width * count, 4.2), layout="compressed")
    return list(figure.subplots(1, count, squeeze=False, **options)[0])


def _draw_slice(panel: Axes, image: Any, grid: Grid, title: str, **style: Any) -> Any:
    pixels, (along_i, along_j, _) = as_numbers(image), grid.spacing.tolist()
    extent = (-along_i / 2, (len(pixels) - 0.5) * along_i, (pixels.shape[1] - 0.5) * along_j, -along_j / 2)
    panel.set(title=title, xlabel="Along i (mm)", ylabel="Along j (mm)")
    return panel.imshow(pixels.T, extent=extent, interpolation="nearest", **style)
