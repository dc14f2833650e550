"""biv-me: the views that are found, and the mitral valve's motion against that pipeline's guide points."""

from pathlib import Path

import torch

import cmrlab
from benchmarks.common import chosen_methods, data_folder, print_table
from cmrlab.data.dicom import LPS_TO_RAS
from cmrlab.tracking.result import Tracking


def guide_points(folder: Path, kind: str) -> torch.Tensor:
    """(frame, point, 3): the guide points of one kind, in RAS+ mm."""
    frames = []
    for path in sorted(folder.glob("GPFile_*.txt")):
        rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
        frames.append([[float(value) for value in row[:3]] for row in rows if row[3] == kind])
    return torch.tensor(frames) * torch.from_numpy(LPS_TO_RAS)


def score(tracking: Tracking, folder: Path) -> dict[str, float]:
    """The guide points are found anew in each frame, so only their mean follows the valve."""
    mitral, apex = guide_points(folder, "MITRAL_VALVE"), guide_points(folder, "APEX_POINT")
    to_apex = torch.nn.functional.normalize(apex[0, 0] - mitral[0].mean(dim=0), dim=0)
    tracked = tracking.forward.move(mitral[tracking.ed]).mean(dim=1) @ to_apex
    guide = mitral.mean(dim=1) @ to_apex
    summary = tracking.summary()
    return {
        "EDV (mL)": summary["edv_ml"] or 0,
        "EF (%)": summary["ef_percent"] or 0,
        "MAPSE (mm)": summary["mapse_mm"] or 0,
        "Mitral curve, RMS error (mm)": float((tracked - guide).square().mean().sqrt()),
    }


def main() -> None:
    methods, folder = chosen_methods(__doc__), data_folder() / "bivme"
    study = cmrlab.load(folder / "dicoms")
    print(study.describe())
    rows = {method: [score(cmrlab.track(study, method), folder / "guidepoints")] for method in methods}
    print_table("biv-me, whose own pipeline gives 174 mL, 59 % and 13 mm", rows)


if __name__ == "__main__":
    main()
