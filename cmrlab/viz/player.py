"""The 3D player. Every frame is sent once, and the controls are linked to the scene in the browser."""

from __future__ import annotations

from typing import TYPE_CHECKING

import ipywidgets
import k3d
import numpy as np
import torch
from torch import Tensor

from cmrlab.data.study import Cine
from cmrlab.geometry.mesh import ENDOCARDIUM, Mesh
from cmrlab.viz.style import COLOURS, NAMES, grey_levels

if TYPE_CHECKING:
    from cmrlab.tracking.result import Tracking

GREY = [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0]  # k3d's colour maps list position, red, green and blue
WIDEST_PLANE = 128  # pixels; a plane is a mesh with a vertex per pixel


def play(tracking: Tracking) -> ipywidgets.VBox:
    """The meshes among the cine planes, with a play button, a frame slider and a switch for each part."""
    sax = tracking.views["sax"]
    wall = tracking.ed_surfaces["myocardium"].vertices.cpu()
    centre, to_apex = wall.mean(dim=0), tracking.base.normal
    long_axes: list[str] = [name for name in ("4ch", "2ch", "3ch") if name in tracking.views]

    parts = {
        NAMES[name]: _surface(tracking.surfaces[name], name)
        for name in ("myocardium", "rv")
        if name in tracking.surfaces
    }
    acquired = sax.acquired.nonzero()[:, 0]
    middle = acquired[(acquired - sax.grid.to_voxel(centre + 25 * to_apex)[2]).abs().argmin()]
    parts["SAX"] = _plane(sax.slice(int(middle)), sax.phases)
    parts["SAX"].opacity = 0.8  # the apex shows through it
    for name in long_axes:
        parts[name.upper()] = _plane(tracking.views[name], sax.phases)
        parts[name.upper()].visible = name == long_axes[0]  # more would box the heart in

    plot = k3d.plot(height=520, grid_visible=False, menu_visibility=False, camera_auto_fit=False, camera_fov=30)
    plot.background_color, plot.colorbar_object_id, plot.axes, plot.time = (
        0x30343A,
        0,
        ["R", "A", "S"],
        tracking.ed,
    )
    for name, part in parts.items():
        part.name = name
        plot += part
    facing = tracking.views[long_axes[0]].grid.normal if long_axes else sax.grid.axes[:, 0]
    eye = centre + 320 * facing + 90 * torch.linalg.cross(facing, to_apex) - 150 * to_apex
    plot.camera = torch.cat([eye, centre, -to_apex]).tolist()

    frames = {"value": tracking.ed, "max": len(sax.images) - 1}
    button = ipywidgets.Play(**frames, interval=round((sax.cycle_ms or 1000) / len(sax.images)), repeat=True)
    slider = ipywidgets.IntSlider(**frames, description="Frame")
    ipywidgets.jslink((button, "value"), (slider, "value"))
    ipywidgets.jsdlink((slider, "value"), (plot, "time"))
    switches = []
    for name, part in parts.items():
        switches.append(
            ipywidgets.Checkbox(part.visible, description=name, indent=False, layout={"width": "auto"})
        )
        ipywidgets.jsdlink((switches[-1], "value"), (part, "visible"))
    controls = ipywidgets.HBox([button, slider, *switches], layout={"flex_flow": "row wrap", "grid_gap": "0 12px"})
    return ipywidgets.VBox([plot, controls])


def _time_series(values: Tensor) -> dict[str, np.ndarray]:
    return {str(frame): value.float().numpy(force=True) for frame, value in enumerate(values)}


def _surface(mesh: Mesh, name: str) -> k3d.objects.Mesh:
    """One moving surface. The wall's inner side has the cavity's colour, so that its thickness shows."""
    colours = np.full(mesh.vertices.shape[1], int(COLOURS[name][1:], 16), dtype=np.uint32)
    if mesh.sides is not None:
        colours[(mesh.sides == ENDOCARDIUM).numpy(force=True)] = int(COLOURS["lv"][1:], 16)
    faces = mesh.faces.numpy(force=True).astype(np.uint32)
    drawn = k3d.mesh(mesh.vertices[0].numpy(force=True), faces, colors=colours, flat_shading=False)
    drawn.vertices = _time_series(mesh.vertices)
    return drawn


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
