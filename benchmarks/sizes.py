"""Every feature through Python, a notebook and the command line, on biv-me and on it with ten times the voxels."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import torch
from IPython.core.formatters import DisplayFormatter

import cmrlab
from benchmarks.common import data_folder, seconds
from cmrlab.data.study import Cine, Study
from cmrlab.geometry.filters import along, cyclic_weights
from cmrlab.geometry.transformer import resize
from cmrlab.tracking.learned import NETWORKS
from cmrlab.viz.style import figure_address
from cmrlab.workflows.tables import Table

# On Linux, this prints the peak memory of the command alone.
COMMAND = "import sys; from cmrlab.cli import main; main(sys.argv[1:]); print(open('/proc/self/status').read())"


def tenfold(cine: Cine) -> Cine:
    """Twice the frames, and five times the pixels over the same field of view."""
    *sides, slices = cine.grid.shape
    shape = [*(round(side * 5**0.5) for side in sides), slices]
    steps = torch.tensor(cine.grid.shape) / torch.tensor(shape)
    phases = torch.arange(2 * len(cine.images)) / (2 * len(cine.images))
    images = resize(along(cyclic_weights(cine.phases, phases), cine.images, 0)[:, None], shape)[:, 0].round()
    return replace(cine, images=images, grid=cine.grid.subgrid((steps - 1) / 2, shape, steps), phases=phases)


def features(scan: Path, scratch: Path) -> dict[str, Callable[[], object]]:
    """Each works on a copy of the tracking, which has nothing cached."""
    study, in_notebook = cmrlab.load(scan), DisplayFormatter().format
    tracking = cmrlab.track(study)
    tracking.save(scratch / "tracking")
    labels = tracking.segmentation(tracking.ed)

    def track(method: str) -> object:
        return cmrlab.track(study, method).surfaces

    return {
        "load": lambda: cmrlab.load(scan),
        "Study.save": lambda: study.save(mkdtemp(dir=scratch)),
        "segment": lambda: cmrlab.segment(study),
        "align_slices": lambda: cmrlab.align_slices(study),
        **{f"track, {method}": partial(track, method) for method in ("fit", *NETWORKS)},
        "attention": lambda: cmrlab.attention(study),
        "summary and quality": lambda: ((own := replace(tracking)).summary(), own.quality()),
        "warp_labels": lambda: replace(tracking).warp_labels(labels, tracking.es),
        "Tracking.save": lambda: tracking.save(mkdtemp(dir=scratch)),
        "Tracking.load": lambda: cmrlab.Tracking.load(scratch / "tracking").surfaces,
        "export": lambda: replace(tracking).export(mkdtemp(dir=scratch)),
        "render, GIF": lambda: replace(tracking).render(Path(mkdtemp(dir=scratch), "a.gif"), "radial"),
        "notebook: a study": lambda: in_notebook(study),
        "notebook: Study.show": lambda: in_notebook(study.show()),
        "notebook: Tracking.show": lambda: in_notebook(replace(tracking).show()),
        "notebook: play": lambda: in_notebook(replace(tracking).play("radial")),
        "notebook: plots": lambda: list(map(figure_address, ((own := replace(tracking)).plot(), own.bullseye()))),
    }


def measure(study: Study) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        scan, scratch = Path(folder, "scan"), Path(folder)
        study.save(scan)
        times = {name: seconds(action) for name, action in features(scan, scratch).items()}

        def command(*words: str | Path) -> bytes:
            return subprocess.check_output([sys.executable, "-c", COMMAND, *words])

        times["cmrlab info"] = seconds(lambda: command("info", scan))
        times["cmrlab track"] = seconds(lambda: command("track", scan, "-o", mkdtemp(dir=scratch)))
        (peak_kb,) = re.findall(rb"VmHWM:\s+(\d+)", command("track", scan, "-o", scratch / "out"))
        times["cmrlab track, nothing changed"] = seconds(lambda: command("track", scan, "-o", scratch / "out"))
        return {**times, "cmrlab track, peak GB": int(peak_kb) / 1e6}


def main() -> None:
    study = cmrlab.load(data_folder() / "bivme")
    small, large = measure(study), measure(Study({name: tenfold(cine) for name, cine in study.views.items()}))
    table = Table(f"Seconds on {torch.get_num_threads()} threads, the median of three runs")
    for name in small:
        table.add(name, {"biv-me": small[name], "Tenfold": large[name], "Ratio": large[name] / small[name]})
    print(table)


if __name__ == "__main__":
    main()
