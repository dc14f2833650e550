"""ACDC's 20 validation patients, tracked with no labels given and scored against the experts'."""

import cmrlab
from benchmarks.common import USUAL, chosen_methods, data_folder
from cmrlab.data.study import LV
from cmrlab.measures.overlap import dice
from cmrlab.tracking.result import Tracking
from cmrlab.workflows.cases import Case
from cmrlab.workflows.label_scores import gold_scores
from cmrlab.workflows.tables import Table


def volume_errors(tracking: Tracking, case: Case) -> dict[str, float]:
    sax, summary = case.study.views["sax"], tracking.summary()
    edv, esv = (float((sax.labels[frame] == LV).sum()) * sax.grid.voxel_ml for frame in (case.ed, case.es))
    return {
        "EF error": abs((summary["ef_percent"] or 0) - 100 * (1 - esv / edv)),
        "EDV error (mL)": abs((summary["edv_ml"] or 0) - edv),
    }


def main() -> None:
    gold = Table("ACDC validation: the gold standard, and mean absolute errors", spread=False)
    segmenter = Table("ACDC validation: the segmenter alone", spread=False)

    def observe(method: str, case: Case, tracking: Tracking) -> None:
        gold.add(method, {**gold_scores(tracking, case), **volume_errors(tracking, case)})
        if method == "none":
            found, expert = cmrlab.segment(case.study, [case.ed, case.es]), case.study.views["sax"].labels
            for name, frame in {"ED": case.ed, "ES": case.es}.items():
                scores = (100 * dice(found[frame], expert[frame])).tolist()
                segmenter.add(
                    name, {**dict(zip(("RV Dice", "Myocardium", "LV"), scores)), "Mean": sum(scores) / 3}
                )

    methods = chosen_methods(__doc__, ("ffd-paper", *USUAL))
    print(
        cmrlab.evaluate(data_folder() / "acdc" / "training", methods, observer=observe), gold, segmenter, sep="\n"
    )
    for network in {"voxelmorph", "vit-vnet"} & set(methods):
        print(gold.t_tests(network))


if __name__ == "__main__":
    main()
