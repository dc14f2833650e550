"""What the benchmarks share: where the real scans are, which methods to run, and how tables print."""

from __future__ import annotations

import argparse
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import cmrlab
from cmrlab.data.study import Study
from cmrlab.tracking.result import Tracking

METHODS = ("none", "demons", "ffd", "fit")


def data_folder() -> Path:
    if "CMRLAB_DATA" not in os.environ:
        raise SystemExit("Set CMRLAB_DATA to the folder that holds acdc/, bivme/ and sunnybrook/.")
    return Path(os.environ["CMRLAB_DATA"])


def chosen_methods(description: str | None) -> list[str]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    return list(parser.parse_args().methods)


def track_to(study: Study, method: str, ed: int, frame: int) -> tuple[Tracking, int]:
    """A tracking that reaches `frame`, and that frame's index in it. No labels are given.

    The baselines register each frame on its own, so the other frames are left out to save their time.
    """
    if method in ("fit", "none"):
        return cmrlab.track(study, method, labels="none", ed=ed), frame
    sax = study.views["sax"]
    phases = torch.tensor([0, 0.5])
    views = {
        name: replace(cine, images=cine.images[cine.frames_at(sax.phases[[ed, frame]])], phases=phases, labels={})
        for name, cine in study.views.items()
    }
    return cmrlab.track(Study(views, ed=0, es=1), method), 1


def print_table(title: str, rows: Mapping[str, Sequence[Mapping[str, float]]]) -> None:
    """A Markdown table: one line for each name, with the means of its cases."""
    columns = list(dict.fromkeys(column for cases in rows.values() for column in cases[0]))
    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, cases in rows.items():
        cells = [f"{np.mean([case[c] for case in cases]):.2f}" if c in cases[0] else "" for c in columns]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
