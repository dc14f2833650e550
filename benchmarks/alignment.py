"""Lining up slices: how much shift each rule leaves, and what that does to the default tracker."""

from dataclasses import replace

import cmrlab
from benchmarks.common import data_folder
from cmrlab.data.alignment import RULES
from cmrlab.data.study import LV, Study, slices_with
from cmrlab.simulation.anatomy import KINDS
from cmrlab.simulation.phantom import FIRST_EVALUATION_SEED
from cmrlab.tracking.result import Tracking
from cmrlab.workflows.cases import Case, labelled_case
from cmrlab.workflows.evaluation import track_case
from cmrlab.workflows.label_scores import gold_scores
from cmrlab.workflows.scores import surface_scores
from cmrlab.workflows.tables import Table


def shift_left(study: Study, tracking: Tracking) -> float:
    """The mean over the LV's slices, in mm. In a shifted phantom, a shift that all share is not counted."""
    assert study.truth
    true = study.truth.shifts["sax"]
    misses = (tracking.views["sax"].shifts - true)[slices_with(study.views["sax"].labels[0] == LV)]
    return float((misses - misses.mean(dim=0) * true.any()).norm(dim=1).mean())


def main() -> None:
    tables = {mm: Table(f"5 unseen phantoms with shifts of {mm} mm", spread=False) for mm in (0, 2, 4)}
    for mm, table in tables.items():
        for index, kind in enumerate(KINDS):
            whole = cmrlab.phantom(kind, FIRST_EVALUATION_SEED + index, frames=12, breath_hold_mm=mm)
            for views, study in {
                "all views": whole,
                "SAX": replace(whole, views={"sax": whole.views["sax"]}),
            }.items():
                case = labelled_case(kind, study)
                table.add(f"{views}, no motion", surface_scores(track_case(case, "none")[0], case))
                for rule in RULES:
                    tracking, _ = track_case(case, "fit", align=rule)
                    table.add(
                        f"{views}, {rule}", {"Left": shift_left(study, tracking), **surface_scores(tracking, case)}
                    )
        print(table, flush=True)

    real = Table("Real scans", spread=False)
    for rule in RULES:

        def observe(method: str, case: Case, tracking: Tracking, rule: str = rule) -> None:
            scores = {"Mean shift": float(tracking.views["sax"].shifts.norm(dim=1).mean())}
            if case.study.views["sax"].labels:
                scores["Dice mean"] = gold_scores(tracking, case)["Dice mean"]
            real.add(f"{case.name[:6]}, {method}, {rule}", {**scores, **surface_scores(tracking, case)})

        for data in ("acdc/training", "bivme"):
            cmrlab.evaluate(data_folder() / data, ["vit-vnet", "fit"], observer=observe, align=rule)
    print(real)


if __name__ == "__main__":
    main()
