"""Twenty unseen phantoms, four of each kind, tracked with no labels given and scored at end-systole."""

from dataclasses import replace

import cmrlab
from benchmarks.common import chosen_methods
from cmrlab.tracking.result import Tracking
from cmrlab.workflows.cases import Case
from cmrlab.workflows.evaluation import track_case
from cmrlab.workflows.scores import surface_scores
from cmrlab.workflows.tables import Table


def ejection_biases(tracking: Tracking, case: Case) -> dict[str, float]:
    """The tracked ejection fraction less that of the same mesh under the true motion, in points."""
    assert case.study.truth
    biases = {}
    for name in ("lv", "rv"):
        mesh = tracking.surfaces[name]
        true_ml = replace(mesh, vertices=case.study.truth.move(mesh.vertices[0], case.es)).volume_ml()
        biases[f"{name.upper()} EF bias"] = 100 * float(
            (true_ml - mesh[tracking.es].volume_ml()) / mesh[0].volume_ml()
        )
    return biases


def main() -> None:
    table = Table("Unseen phantoms: ejection fraction, and the short axis alone", spread=False)

    def observe(method: str, case: Case, tracking: Tracking) -> None:
        table.add(method, ejection_biases(tracking, case))
        if method in ("fit", "mesh-net"):
            alone = replace(case, study=replace(case.study, views={"sax": case.study.views["sax"]}))
            tracking, _ = track_case(alone, method)
            table.add(
                f"{method}, short axis alone",
                {**ejection_biases(tracking, case), **surface_scores(tracking, case)},
            )

    print(cmrlab.evaluate("phantoms", chosen_methods(__doc__), observer=observe), table, sep="\n")


if __name__ == "__main__":
    main()
