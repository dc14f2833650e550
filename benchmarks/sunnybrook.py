"""Sunnybrook, another vendor: the expert's ED cavity carried to ES, with no labels given."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
import torch
from skimage.draw import polygon2mask

import cmrlab
from benchmarks.common import chosen_methods, data_folder
from cmrlab.data.dicom import LPS_TO_RAS
from cmrlab.data.study import LV, Cine
from cmrlab.measures.overlap import dice
from cmrlab.workflows.cases import Case
from cmrlab.workflows.evaluation import track_case
from cmrlab.workflows.tables import Table


def expert_cavities(patient: Path, sax: Cine) -> dict[int, torch.Tensor]:
    """{frame: labels} from the endocardial contours, which are named after their image's InstanceNumber."""
    headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in (patient / "dicoms").iterdir()]
    by_instance = {int(header.InstanceNumber): header for header in headers}
    labels: dict[int, torch.Tensor] = defaultdict(lambda: torch.zeros(sax.grid.shape, dtype=torch.uint8))
    for path in (patient / "contours" / "i-contours").iterdir():
        instance = int(path.name.split("-")[2])
        origin = torch.tensor(np.array(by_instance[instance].ImagePositionPatient, dtype=float) * LPS_TO_RAS)
        k, frame = round(float(sax.grid.to_voxel(origin)[2])), (instance - 1) % len(sax.images)
        # The contours count from the first pixel's corner, and the grid from its centre.
        inside = polygon2mask(sax.grid.shape[:2], np.loadtxt(path) - 0.5)
        labels[frame][:, :, k] = LV * torch.from_numpy(inside)
    return dict(labels)


def score(patient: Path, method: str) -> float:
    study = cmrlab.load(patient)
    expert = expert_cavities(patient, study.views["sax"])
    es, ed = sorted(expert, key=lambda frame: int(expert[frame].sum()))
    tracking, _ = track_case(Case(patient.name, study, ed, es, {}), method)
    carried = tracking.warp_labels(expert[ed], tracking.es)
    contoured = (expert[es] > 0).any(dim=0).any(dim=0)
    return 100 * float(dice(carried[..., contoured], expert[es][..., contoured])[-1])


def main() -> None:
    patients = sorted((data_folder() / "sunnybrook").glob("SCD*"))
    table = Table("Sunnybrook: cavity Dice at ES, on the contoured slices")
    for method in chosen_methods(__doc__):
        table.add(method, {patient.name: score(patient, method) for patient in patients})
    print(table)


if __name__ == "__main__":
    main()
