"""Cardiac function in pictures: curves over the cycle, and the bullseye."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Wedge
from torch import Tensor

from cmrlab.analysis.function import GLOBAL_STRAINS
from cmrlab.analysis.measures import ORIENTATION_NOTE, twist_recovered
from cmrlab.tracking.result import Tracking
from cmrlab.viz.colouring import SCALES, Scale
from cmrlab.viz.style import BLUE, COLOURS, GREEN, NAMES, PINK

STRAIN_STYLES = {"gcs": (BLUE, "o"), "gls": (GREEN, "s"), "grs": (PINK, "^")}
BULLSEYE_SCALES = {
    **SCALES,
    "thickness": SCALES["thickness"]._replace(label="Wall thickness at ED (mm)"),
    "time_to_peak": Scale("Time to peak shortening (ms)", "viridis", 200, 600),
}
RINGS = (6, 6, 4, 1)  # segments, from the base inward


def plot_function(tracking: Tracking) -> Figure:
    """Against frame, as far as the scan supports them: volumes, global strains and rates, descent and twist."""
    curves = tracking.curves()

    def strains(ending: str) -> list[tuple[str, str, str, str]]:
        return [(f"{key}_{ending}", name.title(), *STRAIN_STYLES[key]) for key, name in GLOBAL_STRAINS.items()]

    lines = {  # each panel's curves, with their names, colours and markers
        "Volume (mL)": [(f"{name}_ml", NAMES[name], COLOURS[name], mark) for name, mark in zip(NAMES, "^os")],
        "Global strain (%)": strains("percent"),
        "Strain rate (1/s)": strains("rate_per_s"),
        "Descent of the base (mm)": [("base_descent_mm", "", "black", "o")],
        f"Twist (degrees)\n{twist_recovered(tracking.method)}": [("twist_degrees", "", "black", "o")],
    }
    shown = {
        label: known for label, own in lines.items() if (known := [c for c in own if curves[c[0]] is not None])
    }
    count = max(1, len(shown))
    rows = 1 + (count > 3)
    columns = -(-count // rows)
    figure = pyplot.figure(figsize=(3.9 * columns, 3 * rows))
    pyplot.close(figure)  # or a notebook would show it twice
    figure.subplots_adjust(0.17 / columns, 0.16 / rows, 0.99, 1 - 0.16 / rows, wspace=0.2, hspace=0.5)
    if not shown:
        figure.text(0.5, 0.5, textwrap.fill(f"No curves: {curves.reasons['lv_ml']}.", 40), ha="center")
    for index, (label, own) in enumerate(shown.items(), start=1):
        panel = figure.add_subplot(rows, columns, index, xlabel="Frame")
        panel.set_title(label, size="medium")
        for key, name, colour, marker in own:
            panel.plot(curves[key], marker=marker, markersize=3, color=colour, label=name)
        if own[0][1] and "rate" not in label:
            panel.legend(frameon=False, fontsize="x-small", loc="best")
        panel.axhline(0, color="0.85", zorder=0)
        panel.locator_params(nbins=5, integer=True)
        for name, frame in {"ED": tracking.ed, "ES": tracking.es}.items():
            panel.axvline(frame, color="0.85", zorder=0)
            panel.text(
                frame, 0.02, name, color="0.4", size="small", ha="center", transform=panel.get_xaxis_transform()
            )
    return figure


def plot_bullseyes(tracking: Tracking, names: Sequence[str]) -> Figure:
    """These measures, or else the strains that the scan supports, on the 17 segments."""
    segments = tracking.segments()
    names = names or [name for name in GLOBAL_STRAINS.values() if segments[name] is not None] or ["radial"]
    values = [segments.require(name) for name in names]
    figure = pyplot.figure(figsize=(3.9 * len(names), 4.6))
    pyplot.close(figure)
    for index, (name, own) in enumerate(zip(names, values)):
        panel = figure.add_axes((index / len(names), 0.2, 1 / len(names), 0.8))
        colours = draw_bullseye(panel, own, BULLSEYE_SCALES[name])
        bar = figure.add_axes(((index + 0.2) / len(names), 0.17, 0.6 / len(names), 0.025))
        figure.colorbar(colours, bar, orientation="horizontal", label=BULLSEYE_SCALES[name].label)
    caption = "Seen from the apex." + " Anterior is told from the RV's shape." * (
        ORIENTATION_NOTE in segments.notes
    )
    figure.text(0.5, 0.015, caption, ha="center", size="x-small", color="0.3")
    return figure


def draw_bullseye(panel: Axes, values: Tensor, scale: Scale) -> ScalarMappable:
    """The 17 values as the AHA draws them: the base outside, anterior up and the septum on the left."""
    colours, remaining = ScalarMappable(Normalize(scale.low, scale.high), scale.colour_map), iter(values)
    for radius, count in zip((4, 3, 2, 1), RINGS):
        for sector, value in zip(range(count), remaining):
            middle, half = 90 + 360 * sector / count, 180 / count
            red, green, blue, _ = (0.92, 0.92, 0.92, 1) if value.isnan() else colours.to_rgba(value.numpy())
            face, width = (red, green, blue), 1 if count > 1 else None
            panel.add_artist(Wedge((0, 0), radius, middle - half, middle + half, width=width, fc=face, ec="white"))
            place = (radius - 0.5) * (count > 1) * 1j ** (middle / 90)
            ink = "black" if 0.3 * red + 0.6 * green + 0.1 * blue > 0.5 else "white"
            text = "" if value.isnan() else str(round(float(value)))
            panel.text(place.real, place.imag, text, ha="center", va="center", color=ink)
    for text, x, y in (("Anterior", 0, 1), ("Septum", -1, 0), ("Inferior", 0, -1), ("Lateral", 1, 0)):
        panel.text(4.35 * x, 4.35 * y, text, ha="center", va="center", rotation=-90 * x, size="small")
    panel.set(xlim=(-4.8, 4.8), ylim=(-4.8, 4.8), aspect="equal")
    panel.set_axis_off()
    return colours
