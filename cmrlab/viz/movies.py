"""Stills and movies of the beating mesh, by pyvista. Unlike everything else, they need OpenGL: EGL or OSMesa."""

from __future__ import annotations

import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyvista

from cmrlab.data.study import check_frame
from cmrlab.errors import InputError, check_choice, require
from cmrlab.tracking.result import Tracking
from cmrlab.viz.colouring import SCALES, wall_values
from cmrlab.viz.style import COLOURS

ENDINGS = (".png", ".gif", ".mp4")
TRIAL = """
from vtkmodules import vtkRenderingCore, vtkRenderingOpenGL2
window = vtkRenderingCore.vtkRenderWindow()
window.SetOffScreenRendering(True)
window.Render()
assert window.SupportsOpenGL()
"""


@cache
def has_opengl() -> bool:
    """Whether pyvista can render here. Another process tries it, because VTK crashes where it cannot."""
    return subprocess.run([sys.executable, "-c", TRIAL], capture_output=True).returncode == 0


def check_ending(ending: str) -> None:
    check_choice("the file's ending", ending, ENDINGS)
    if ending == ".mp4":
        require("imageio_ffmpeg", "mp4", "MP4")


def render(tracking: Tracking, path: Path, colour: str | None, frame: int | None, reference: Any = None) -> None:
    """A PNG of one frame, by default end-systole, or a GIF or MP4 of the cycle. The RV is on the left."""
    ending, count = path.suffix.lower(), len(tracking.field)
    check_ending(ending)
    if path.exists() or not path.parent.is_dir():
        raise InputError(f"give a new file in a folder that exists; got {path}")
    if not has_opengl():
        raise InputError("rendering needs OpenGL, and there is none; on Linux install libosmesa6 or libegl1")
    frames = [tracking.es if frame is None else check_frame(frame, count)] if ending == ".png" else range(count)
    values = None if colour is None else wall_values(tracking, colour, reference).numpy()
    meshes = {name: tracking.to_pyvista(tracking.ed, name) for name in tracking.surfaces if name != "lv"}

    scratch = TemporaryDirectory(dir=path.parent, prefix=".saving-")  # so that a failure leaves no half a movie
    partial = Path(scratch.name, path.name)
    plotter = pyvista.Plotter(off_screen=True, window_size=[640, 560])
    try:
        style: dict[str, Any] = {"color": COLOURS["myocardium"]}
        if colour is not None and values is not None:
            label, colour_map, *limits = SCALES[colour]
            meshes["myocardium"][label] = values[tracking.ed].copy()
            bar = {
                "title": f"{label}\n",  # or it touches the numbers
                "fmt": "%.0f",
                "position_x": 0.2,
                "vertical": False,
                "title_font_size": 16,
                "label_font_size": 12,
            }
            style = {"scalars": label, "cmap": colour_map, "clim": limits, "scalar_bar_args": bar}
        plotter.add_mesh(meshes["myocardium"], **style)
        if "rv" in meshes:
            plotter.add_mesh(meshes["rv"], color=COLOURS["rv"], opacity=0.35)
        axes = tracking.wall.axes
        centre = axes.base.point + 0.55 * axes.length * axes.to_apex + 12 * axes.to_septum
        eye = centre + 290 * axes.to_septum.cross(axes.to_apex, dim=0) - 110 * axes.to_apex
        plotter.camera_position = [eye.tolist(), centre.tolist(), (-axes.to_apex).tolist()]

        per_second = 1000 * count / (tracking.views["sax"].cycle_ms or 1000)
        if ending == ".gif":
            plotter.open_gif(partial, fps=min(50, per_second))  # browsers slow a faster GIF right down
        elif ending == ".mp4":
            plotter.open_movie(partial, framerate=round(per_second))
        for index in frames:
            for name, mesh in meshes.items():
                mesh.points = tracking.surfaces[name].vertices[index].numpy(force=True)
            if values is not None:
                meshes["myocardium"][style["scalars"]][:] = values[index]
            plotter.screenshot(partial) if ending == ".png" else plotter.write_frame()
        plotter.close()
        partial.replace(path)
    finally:
        plotter.close()
        scratch.cleanup()
