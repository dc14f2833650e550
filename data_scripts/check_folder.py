"""Check a copy of ACDC or UK Biobank, which you must get yourself, before training or evaluating on it.

    python data_scripts/check_folder.py ACDC/training

It reads each subject's folder as cmrlab does, and prints what it found. Nothing is written.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from cmrlab.data.study import LV, Study
from cmrlab.errors import InputError
from cmrlab.training.cohort import folder_sources

HUMAN_EDV_ML = (30, 600)


def describe(study: Study) -> str:
    """One line, or an InputError if the labels give a volume that no adult has."""
    sax = study.views["sax"]
    facts = f"{'+'.join(study.views)}, {len(sax.images)} frames, {sax.grid}"
    volumes = sorted(float((labels == LV).sum()) * sax.grid.voxel_ml for labels in sax.labels.values())
    if volumes and not HUMAN_EDV_ML[0] <= volumes[-1] <= HUMAN_EDV_ML[1]:
        raise InputError(f"its labels give an LV of {volumes[-1]:.0f} mL; check the voxel sizes and the labels")
    if len(volumes) < 2:
        return f"{facts}; it can be tracked, but scoring needs labels at ED and ES"
    return f"{facts}; EDV {volumes[-1]:.0f} mL, EF {100 * (1 - volumes[0] / volumes[-1]):.0f} %"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds a folder for each subject")
    try:
        sources = folder_sources(parser.parse_args(argv).folder)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    usable = 0
    for source in sources:
        try:
            print(f"{source.name}: {describe(source.load())}", flush=True)
            usable += 1
        except InputError as error:
            print(f"{source.name}: CANNOT BE USED: {error}", flush=True)
    print(f"{usable} of {len(sources)} subjects can be used.")
    return 0 if usable == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
