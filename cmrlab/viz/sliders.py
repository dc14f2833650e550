"""Sliders for any figure. Every setting is drawn beforehand, so a slider answers at once and needs no kernel."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from matplotlib import pyplot
from PIL import Image
from tqdm.auto import tqdm

from cmrlab.errors import InputError
from cmrlab.viz.pages import Page, filled
from cmrlab.viz.style import data_address

MOST_PICTURES = 400
SLIDER_HEIGHT = 30  # pixels


def explore(draw: Callable[..., Any], start: Mapping[str, Any] | None = None, **choices: Iterable[Any]) -> Page:
    """A slider for each keyword, over its values: `explore(draw, tau=[1, 3, 10], frame=range(25))`.

    `draw` is called with every combination, and makes one matplotlib figure. A slider begins at its first value,
    unless `start` names another.
    """
    values = {name: list(own) for name, own in choices.items()}
    count = math.prod(map(len, values.values()))
    if not values or not 0 < count <= MOST_PICTURES:
        raise InputError(
            f"explore needs sliders that give 1 to {MOST_PICTURES} pictures; got {count * bool(values)}"
        )
    for name, value in (start or {}).items():
        if value not in values.get(name, []):
            raise InputError(f"start has {name}={value!r}, which is not a value of any slider")

    pictures = []
    for combination in tqdm(itertools.product(*values.values()), "drawing", count, delay=5, leave=False):
        drawn = draw(**dict(zip(values, combination)))
        figure, file = drawn if isinstance(drawn, pyplot.Figure) else pyplot.gcf(), io.BytesIO()
        figure.savefig(file, format="jpeg", dpi=100, pil_kwargs={"quality": 88, "subsampling": 0})
        pyplot.close(figure)
        pictures.append(file.getvalue())
    return picture_page(pictures, values, start or {})


def picture_page(pictures: Sequence[bytes], values: Mapping[str, list[Any]], start: Mapping[str, Any]) -> Page:
    """Picture files for every combination of the sliders' values, with the last slider changing fastest."""
    first = Image.open(io.BytesIO(pictures[0]))
    sliders = [
        {
            "name": name.replace("_", " ").strip(),
            "values": [f"{value:g}" if isinstance(value, float) else str(value) for value in own],
            "start": own.index(start.get(name, own[0])),
        }
        for name, own in values.items()
    ]
    addresses = [data_address(picture, str(first.format).lower()) for picture in pictures]
    html = filled("sliders.html", {"sliders": sliders, "pictures": addresses})
    return Page(
        html, "Figure with sliders", max(first.width, 480), first.height + SLIDER_HEIGHT * len(sliders) + 8
    )
