"""Run in a lesson's kernel while the book is built. A live widget would be blank there, so each becomes a page."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from typing import Any

import ipywidgets
import k3d
from IPython import get_ipython

from cmrlab.viz.pages import Page
from cmrlab.viz.player import scene_page
from cmrlab.viz.sliders import picture_page


def parts(widget: Any) -> Iterator[Any]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from parts(child)


def static_bundle(box: ipywidgets.Box) -> dict[str, str]:
    """A box's scenes, or its stack of pictures, each with a frame slider. A progress bar gives nothing."""

    def find(kind: type) -> list[Any]:
        return [part for part in parts(box) if isinstance(part, kind)]

    if not (sliders := find(ipywidgets.IntSlider)):
        return {"text/html": ""}
    frames, interval = sliders[0].max + 1, next((play.interval for play in find(ipywidgets.Play)), 50)
    legend = "".join(part.value for part in find(ipywidgets.HTML))
    pages = [Page(scene_page(plot, frames, interval, legend), "3D player", 900, 520) for plot in find(k3d.Plot)]
    for stack in find(ipywidgets.Stack):
        pictures = [bytes(image.value) for image in stack.children]
        pages.append(picture_page(pictures, {"frame": list(range(frames))}, {"frame": sliders[0].value}))
    labels = [f"<p>{escape(label.value)}</p>" for label in find(ipywidgets.Label)] or [""]
    cells = (
        f'<div style="flex:1;min-width:0">{label}{page._repr_html_()}</div>' for label, page in zip(labels, pages)
    )
    return {"text/html": f'<div style="display:flex;gap:4px">{"".join(cells)}</div>'}


get_ipython().display_formatter.mimebundle_formatter.for_type(ipywidgets.Box, static_bundle)
