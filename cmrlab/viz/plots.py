"""Curves over the cardiac cycle."""

from matplotlib import pyplot
from matplotlib.figure import Figure

from cmrlab.analysis.summary import base_descent
from cmrlab.tracking.result import Tracking
from cmrlab.viz.style import COLOURS, NAMES


def plot_function(tracking: Tracking) -> Figure:
    """Volumes against frame and, where the scan shows it, the descent of the base."""
    shows_base = "mapse_mm" not in tracking.unsupported
    figure, panels = pyplot.subplots(
        1, 1 + shows_base, figsize=(5 + 5 * shows_base, 3.4), layout="constrained", squeeze=False
    )
    for name, volume in tracking.volumes().items():
        panels[0, 0].plot(
            volume.cpu(), "--" if name == "myocardium" else ".-", color=COLOURS[name], label=NAMES[name]
        )
    panels[0, 0].set(ylabel="Volume (mL)", ylim=(0, None))
    panels[0, 0].legend(frameon=False, loc="lower center", ncols=3, fontsize="small")
    if shows_base:
        panels[0, 1].plot(base_descent(tracking).cpu(), ".-", color="black")
        panels[0, 1].set(ylabel="Descent of the base (mm)")
    for panel in panels[0]:
        panel.set_xlabel("Frame")
        panel.xaxis.get_major_locator().set_params(integer=True)
        panel.secondary_xaxis("top").set_xticks([tracking.ed, tracking.es], ["ED", "ES"])
        for frame in (tracking.ed, tracking.es):
            panel.axvline(frame, color="0.85", zorder=0)
    pyplot.close(figure)  # or a notebook would show it twice
    return figure
