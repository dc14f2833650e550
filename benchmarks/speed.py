"""Seconds for a whole real cycle, beside demons in the same run; and for phantoms, start-up and a cohort."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

import cmrlab
from benchmarks.common import data_folder, seconds
from cmrlab.data.study import Study
from cmrlab.simulation.anatomy import KINDS
from cmrlab.tracking.baselines import demons_pair, register_frames
from cmrlab.tracking.learned import NETWORKS
from cmrlab.workflows.report import report_html
from cmrlab.workflows.tables import Table

PEAK_MEMORY = """
import resource, sys, cmrlab
cmrlab.track(cmrlab.load(sys.argv[1])).surfaces
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def scan_to_meshes(study: Study, method: str = "fit") -> object:
    return cmrlab.track(study, method).surfaces


def time_scan(path: Path) -> dict[str, float]:
    study = cmrlab.load(path)
    tracking = cmrlab.track(study)
    crop = study.views["sax"].crop(tracking.views["sax"].grid.centre, 160)
    ours = seconds(partial(scan_to_meshes, study))
    # Demons is timed on its registrations alone: no segmenting, meshing or inverting.
    theirs = seconds(partial(register_frames, crop, tracking.ed, demons_pair), repeats=1)
    networks = {method: seconds(partial(scan_to_meshes, study, method)) for method in NETWORKS}
    return {
        "fit": ours,
        "demons": theirs,
        "Ratio": theirs / ours,
        **networks,
        "Ratio, slower registration network": theirs / max(networks["voxelmorph"], networks["vit-vnet"]),
        "analysis and report": seconds(lambda: report_html(replace(tracking))),  # a copy has nothing cached
    }


def main() -> None:
    data = data_folder()
    scans = [data / "bivme", *sorted((data / "sunnybrook").glob("SCD*"))]
    # These come first, because a new process inherits its parent's peak memory.
    peaks = [int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, path])) / 1e9 for path in scans]
    table = Table(f"Seconds on {torch.get_num_threads()} threads, the median of three runs, but one of demons")
    for path, peak in zip(scans, peaks):
        table.add(path.name, {**time_scan(path), "Peak GB": peak})
    print(table)

    making = [seconds(partial(cmrlab.phantom, kind, seed), repeats=1) for kind in KINDS for seed in range(4)]
    print(f"\nMaking a phantom: median {median(making):.2f} s, slowest of {len(making)} {max(making):.2f} s")
    for command in (["--help"], ["demo"]):
        run = partial(subprocess.check_output, [sys.executable, "-m", "cmrlab", *command])
        print(f"cmrlab {command[0]}: {seconds(run):.2f} s")
    patients = sorted((data / "acdc" / "training").glob("patient*"))
    with TemporaryDirectory() as folder:
        run = partial(
            subprocess.check_output, [sys.executable, "-m", "cmrlab", "track", *patients[4::5], "-o", folder]
        )
        print(f"cmrlab track, 20 ACDC patients: {seconds(run, 1):.1f} s")


if __name__ == "__main__":
    main()
