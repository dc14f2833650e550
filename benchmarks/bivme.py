"""biv-me: the views that are found, and the wall and the mitral valve against that pipeline's guide points."""

from pathlib import Path

import torch

import cmrlab
from benchmarks.common import chosen_methods, data_folder
from cmrlab.tracking.result import Tracking
from cmrlab.workflows.cases import read_guide_points
from cmrlab.workflows.tables import Table


def score(tracking: Tracking, folder: Path) -> dict[str, float]:
    """The guide points are found anew in each frame, so only their mean follows the valve."""
    mitral, apex = (torch.stack(read_guide_points(folder, (kind,))) for kind in ("MITRAL_VALVE", "APEX_POINT"))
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
    table = Table("biv-me, whose own pipeline gives 174 mL, 59 % and 13 mm")
    for method in (name for name in methods if "ffd" not in name):  # it would take minutes for the whole cycle
        table.add(method, score(cmrlab.track(study, method), folder / "guidepoints"))
    print(cmrlab.evaluate(folder, methods), table, sep="\n")


if __name__ == "__main__":
    main()
