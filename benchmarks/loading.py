"""The time that `load` takes for a DICOM study, against the time that pydicom needs just to read its pixels."""

from functools import partial
from pathlib import Path
from statistics import median

import pydicom

import cmrlab
from benchmarks.common import data_folder, seconds

ROUNDS = 9


def read_pixels(paths: list[Path]) -> None:
    for path in paths:
        _ = pydicom.dcmread(path).pixel_array


def main() -> None:
    print(f"{'Study':<24}{'Files':>6}{'pydicom (s)':>13}{'load (s)':>10}{'Ratio':>7}")
    for name in ("bivme", "sunnybrook/SCD0000101", "sunnybrook/SCD0000201"):
        folder = data_folder() / name
        paths = sorted(folder.rglob("*.dcm"))
        actions = partial(read_pixels, paths), partial(cmrlab.load, folder)
        rounds = [
            [seconds(action, 1) for action in actions] for _ in range(ROUNDS)
        ]  # in turns, to share any noise
        plain, ours = map(median, zip(*rounds))
        print(f"{name:<24}{len(paths):>6}{plain:>13.3f}{ours:>10.3f}{ours / plain:>7.2f}")


if __name__ == "__main__":
    main()
