"""The 3D player. Every frame is sent once, and the controls are linked to the scene in the browser."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import Any

import ipywidgets
import k3d
import matplotlib
import numpy as np
import torch
from torch import Tensor

from cmrlab.data.study import Cine
from cmrlab.errors import InputError
from cmrlab.geometry.mesh import ENDOCARDIUM, Mesh
from cmrlab.tracking.result import Tracking
from cmrlab.viz.colouring import SCALES, wall_values
from cmrlab.viz.pages import filled
from cmrlab.viz.style import COLOURS, NAMES, grey_levels
from cmrlab.viz.viewer import middle_slice

GREY = [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0]  # k3d's colour maps list position, red, green and blue
WIDEST_PLANE = 128  # pixels; a plane is a mesh with a vertex per pixel
SNAPSHOT_MM = 2.6  # a page's meshes are coarser, which makes it a quarter of the size


def play(trackings: Sequence[Tracking], colour: str | None = None, reference: Any = None) -> ipywidgets.VBox:
    """Scenes side by side, under one camera, play button, frame slider and switch for each part."""
    first = trackings[0]
    if not all(isinstance(other, Tracking) and len(other.field) == len(first.field) for other in trackings):
        raise InputError(f"beside must be another Tracking of {len(first.field)} frames")
    plots = [scene(tracking, colour, reference) for tracking in trackings]

    frames = {"value": first.ed, "max": len(first.field) - 1}
    button = ipywidgets.Play(**frames, interval=_frame_ms(first), repeat=True)
    slider = ipywidgets.IntSlider(**frames, description="Frame")
    ipywidgets.jslink((button, "value"), (slider, "value"))
    switches: dict[str, ipywidgets.Checkbox] = {}
    for plot in plots:
        ipywidgets.jsdlink((slider, "value"), (plot, "time"))
        for part in plot.objects:
            if part.name not in switches:
                layout = {"width": "auto"}
                switches[part.name] = ipywidgets.Checkbox(
                    part.visible, description=part.name, indent=False, layout=layout
                )
            ipywidgets.jsdlink((switches[part.name], "value"), (part, "visible"))
    legend = [ipywidgets.HTML(_legend(colour))] if colour else []
    controls = ipywidgets.HBox(
        [button, slider, *switches.values(), *legend], layout={"flex_flow": "row wrap", "grid_gap": "0 12px"}
    )
    if len(plots) == 1:
        return ipywidgets.VBox([plots[0], controls])
    ipywidgets.jslink((plots[0], "camera"), (plots[1], "camera"))
    cells = [*(ipywidgets.Label(tracking.method) for tracking in trackings), *plots]
    columns = {"grid_template_columns": "repeat(2, minmax(0, 1fr))", "grid_gap": "0 4px"}
    return ipywidgets.VBox([ipywidgets.GridBox(cells, layout=columns), controls])


def snapshot(tracking: Tracking, colour: str | None = None) -> str:
    """The player as a page of its own, which needs neither a kernel nor a network."""
    plot = scene(tracking, colour, vertex_mm=SNAPSHOT_MM)
    page = scene_page(plot, len(tracking.field), _frame_ms(tracking), _legend(colour) if colour else "")
    for widget in (*plot.objects, plot):  # ipywidgets would keep them, and their arrays, for ever
        widget.close()
    return page


def scene_page(plot: k3d.Plot, frames: int, frame_ms: int, legend: str = "") -> str:
    """Any scene whose time counts frames, as a page with its own controls. `legend` is HTML."""
    controls = filled("player.js", {"start": plot.time, "frames": frames, "frameMs": frame_ms, "legend": legend})
    page = plot.get_snapshot(compression_level=1, additional_js_code=controls)
    # k3d's style sheet names font files that are not there, and that a browser would look for beside the page.
    return page.replace("<head>", '<head><base href="about:blank">', 1)


def scene(
    tracking: Tracking, colour: str | None, reference: Any = None, vertex_mm: float | None = None
) -> k3d.Plot:
    """The meshes among the cine planes."""
    sax, to_apex = tracking.views["sax"], tracking.base.normal
    long_axes: list[str] = [name for name in ("4ch", "2ch", "3ch") if name in tracking.views]
    parts = {}
    for name in (name for name in tracking.surfaces if name != "lv"):
        mesh = tracking.surfaces[name].cpu()
        kept, faces = (slice(None), mesh.faces) if vertex_mm is None else mesh[tracking.ed].coarsened(vertex_mm)
        mesh = Mesh(mesh.vertices[:, kept], faces, None if mesh.sides is None else mesh.sides[kept])
        if colour is not None and name == "myocardium":
            parts[NAMES[name]] = _coloured(mesh, wall_values(tracking, colour, reference)[:, kept], colour)
        else:
            parts[NAMES[name]] = _surface(mesh, name)
    parts["SAX"] = _plane(sax.slice(middle_slice(tracking, 25)), sax.phases)
    parts["SAX"].opacity, parts["SAX"].visible = 0.8, colour is None  # the apex shows through, but its colour dims
    for name in long_axes if vertex_mm is None else long_axes[:1]:
        parts[name.upper()] = _plane(tracking.views[name], sax.phases)
        parts[name.upper()].visible = name == long_axes[0]  # more would box the heart in

    plot = k3d.plot(height=520, grid_visible=False, menu_visibility=False, camera_auto_fit=False, camera_fov=30)
    plot.background_color, plot.colorbar_object_id = 0x30343A, 0
    plot.axes, plot.time = ["R", "A", "S"], tracking.ed
    for name, part in parts.items():
        part.name = name
        plot += part
    centre = tracking.ed_surfaces["myocardium"].vertices.cpu().mean(dim=0)
    facing = tracking.views[long_axes[0]].grid.normal if long_axes else sax.grid.axes[:, 0]
    eye = centre + 320 * facing + 90 * torch.linalg.cross(facing, to_apex) - 150 * to_apex
    plot.camera = torch.cat([eye, centre, -to_apex]).tolist()
    return plot


def _frame_ms(tracking: Tracking) -> int:
    return round((tracking.views["sax"].cycle_ms or 1000) / len(tracking.field))


def _legend(colour: str) -> str:
    label, colour_map, low, high = SCALES[colour]
    stops = ",".join(map(matplotlib.colors.to_hex, matplotlib.colormaps[colour_map](np.linspace(0, 1, 9))))
    bar = f"display:inline-block;width:120px;height:11px;background:linear-gradient(90deg,{stops})"
    return f'{escape(label)}: {low} <span style="{bar}"></span> {high}'


def _coloured(mesh: Mesh, values: Tensor, colour: str) -> k3d.objects.Mesh:
    _, colour_map, *limits = SCALES[colour]
    positions = np.linspace(0, 1, 33)
    table = np.c_[positions, matplotlib.colormaps[colour_map](positions)[:, :3]].astype(np.float32).ravel()
    drawn = _moving(mesh, attribute=values[0].numpy(), color_map=table, color_range=limits)
    drawn.attribute = _time_series(values)
    return drawn


def _moving(mesh: Mesh, **style: Any) -> k3d.objects.Mesh:
    drawn = k3d.mesh(mesh.vertices[0].numpy(), mesh.faces.numpy().astype(np.uint32), flat_shading=False, **style)
    drawn.vertices = _time_series(mesh.vertices)
    return drawn


def _time_series(values: Tensor) -> dict[str, np.ndarray]:
    return {str(frame): value.float().numpy(force=True) for frame, value in enumerate(values)}


def _surface(mesh: Mesh, name: str) -> k3d.objects.Mesh:
    """One moving surface. The wall's inner side has the cavity's colour, so that its thickness shows."""
    colours = np.full(mesh.vertices.shape[1], int(COLOURS[name][1:], 16), dtype=np.uint32)
    if mesh.sides is not None:
        colours[(mesh.sides == ENDOCARDIUM).numpy(force=True)] = int(COLOURS["lv"][1:], 16)
    return _moving(mesh, colors=colours)


def _plane(cine: Cine, phases: Tensor) -> k3d.objects.Mesh:
    """One slice as a flat mesh whose vertices take the pixels' grey levels."""
    step = -(-max(cine.grid.shape) // WIDEST_PLANE)
    points = cine.points()[::step, ::step, 0]
    greys = _time_series(grey_levels(cine)[cine.frames_at(phases), ::step, ::step].flatten(1))
    index = np.arange(points.shape[:2].numel(), dtype=np.uint32).reshape(points.shape[:2])
    a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    vertices = points.reshape(-1, 3).numpy(force=True)
    drawn = k3d.mesh(vertices, faces, attribute=greys["0"], color_map=GREY, color_range=[0, 255], side="double")
    drawn.attribute = greys
    return drawn
