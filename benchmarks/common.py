"""What the benchmarks share: where the real scans are, which methods to run, and a stopwatch."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from cmrlab.tracking.track import METHODS

USUAL = ("none", "ffd", "demons", "voxelmorph", "vit-vnet", "unet3d", "mesh-net", "fit")


def data_folder() -> Path:
    if "CMRLAB_DATA" not in os.environ:
        raise SystemExit("Set CMRLAB_DATA to the folder that holds acdc/, bivme/ and sunnybrook/.")
    return Path(os.environ["CMRLAB_DATA"])


def chosen_methods(description: str | None, default: Sequence[str] = USUAL) -> list[str]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=default)
    return list(parser.parse_args().methods)


def seconds(action: Callable[[], object], repeats: int = 3) -> float:
    """The median time of several runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return median(times)
