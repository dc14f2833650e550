"""Is the phantom's wall as featureless as a real one? Texture would make tracking too easy."""

import torch
from scipy import ndimage

import cmrlab
from benchmarks.common import data_folder
from cmrlab.data.study import LV, MYOCARDIUM, Cine
from cmrlab.simulation.anatomy import KINDS
from cmrlab.workflows.tables import Table


def appearance(cine: Cine, labels: torch.Tensor) -> dict[str, float]:
    """On the three middle slices: the spread within the wall, 3 mm clear of its edges, and its brightness."""
    slices = (labels == LV).any(dim=0).any(dim=0).nonzero()[:, 0]
    spreads, ratios = [], []
    for k in slices[len(slices) // 2 - 1 : len(slices) // 2 + 2].tolist():
        image, labelled = cine.images[0, :, :, k], labels[:, :, k]
        depth = ndimage.distance_transform_edt(labelled == MYOCARDIUM, sampling=cine.grid.spacing[:2].tolist())
        wall, blood = image[torch.from_numpy(depth >= min(3, depth.max() * 0.8))], image[labelled == LV].median()
        spreads.append(wall.std() / (blood - wall.median()))
        ratios.append(wall.median() / blood)
    spread, ratio = (100 * float(torch.stack(values).median()) for values in (spreads, ratios))
    return {"Spread in the wall (% of contrast)": spread, "Wall / blood (%)": ratio}


def main() -> None:
    data = data_folder()
    groups = {
        "phantoms": (cmrlab.phantom(kind, seed, frames=2) for kind in KINDS for seed in (0, 1)),
        "ACDC": (cmrlab.load(data / "acdc" / "training" / f"patient{n:03d}") for n in range(1, 101, 5)),
        "Sunnybrook": (cmrlab.load(patient) for patient in sorted((data / "sunnybrook").glob("SCD*"))),
        "biv-me": (cmrlab.load(path) for path in [data / "bivme" / "dicoms"]),
    }
    table = Table("The wall in frame 0, as the segmenter outlines it", spread=False)
    for name, studies in groups.items():
        for study in studies:
            table.add(name, appearance(study.views["sax"], cmrlab.segment(study, [0])[0]))
    print(table)


if __name__ == "__main__":
    main()
