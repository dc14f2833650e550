"""ACDC's 20 validation patients, tracked with no labels given and scored against the experts'."""

from collections import defaultdict

import torch
from tqdm.auto import tqdm

import cmrlab
from benchmarks.common import chosen_methods, data_folder, print_table
from cmrlab.data.study import LV, MYOCARDIUM, Study
from cmrlab.geometry.grid import sample
from cmrlab.measures.overlap import dice
from cmrlab.tracking.result import Tracking


def dice_columns(found: torch.Tensor, expert: torch.Tensor) -> dict[str, float]:
    scores = (100 * dice(found, expert)).tolist()
    return {**dict(zip(("RV Dice", "Myocardium", "LV"), scores)), "Mean": sum(scores) / 3}


def score(tracking: Tracking, study: Study) -> dict[str, float]:
    sax = study.views["sax"]
    at_ed, at_es = sax.labels[tracking.ed], sax.labels[tracking.es]
    edv, esv = (float((labels == LV).sum()) * sax.grid.voxel_ml for labels in (at_ed, at_es))
    # A field is judged where it is indexed: on the wall at ED, or at ES if it points back.
    wall = (at_ed if tracking.field is tracking.forward else at_es) == MYOCARDIUM
    jacobian = sample(tracking.field[tracking.es].jacobian(), tracking.field.grid, sax.points()[wall])
    summary = tracking.summary()
    return {
        **dice_columns(tracking.warp_labels(at_ed, tracking.es), at_es),
        "Folded (%)": 100 * float((jacobian <= 0).float().mean()),
        "EF error": abs((summary["ef_percent"] or 0) - 100 * (1 - esv / edv)),
        "EDV error (mL)": abs((summary["edv_ml"] or 0) - edv),
    }


def main() -> None:
    methods = chosen_methods(__doc__)
    rows, segmenter = defaultdict(list), defaultdict(list)
    for number in tqdm(range(5, 101, 5), leave=False):
        study = cmrlab.load(data_folder() / "acdc" / "training" / f"patient{number:03d}")
        for method in methods:
            rows[method].append(score(cmrlab.track(study, method, labels="none"), study))
        found = cmrlab.segment(study, [study.ed, study.es])
        for name, frame in {"ED": study.ed, "ES": study.es}.items():
            segmenter[name].append(dice_columns(found[frame], study.views["sax"].labels[frame]))
    print_table("ACDC validation: expert ED labels carried to ES, and mean absolute errors", rows)
    print_table("ACDC validation: the segmenter alone", segmenter)


if __name__ == "__main__":
    main()
