"""ACDC's 20 validation patients, tracked with no labels given and scored against the experts'."""

import torch

import cmrlab
from benchmarks.common import chosen_methods, data_folder
from cmrlab.data.study import LV, MYOCARDIUM
from cmrlab.geometry.grid import sample
from cmrlab.measures.overlap import dice
from cmrlab.tracking.result import Tracking
from cmrlab.workflows.cases import Case
from cmrlab.workflows.tables import Table


def dice_columns(found: torch.Tensor, expert: torch.Tensor) -> dict[str, float]:
    scores = (100 * dice(found, expert)).tolist()
    return {**dict(zip(("RV Dice", "Myocardium", "LV"), scores)), "Mean": sum(scores) / 3}


def score(tracking: Tracking, case: Case) -> dict[str, float]:
    sax = case.study.views["sax"]
    at_ed, at_es = sax.labels[case.ed], sax.labels[case.es]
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
    carried = Table("ACDC validation: expert ED labels carried to ES, and mean absolute errors", spread=False)
    segmenter = Table("ACDC validation: the segmenter alone", spread=False)

    def observe(method: str, case: Case, tracking: Tracking) -> None:
        carried.add(method, score(tracking, case))
        if method == "none":
            found, expert = cmrlab.segment(case.study, [case.ed, case.es]), case.study.views["sax"].labels
            for name, frame in {"ED": case.ed, "ES": case.es}.items():
                segmenter.add(name, dice_columns(found[frame], expert[frame]))

    paper = cmrlab.evaluate(data_folder() / "acdc" / "training", chosen_methods(__doc__), observer=observe)
    print(paper, carried, segmenter, sep="\n")


if __name__ == "__main__":
    main()
