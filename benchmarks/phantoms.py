"""Twenty unseen phantoms, four of each kind, tracked with no labels given and scored at end-systole."""

from collections import defaultdict
from dataclasses import replace

from tqdm.auto import tqdm

import cmrlab
from benchmarks.common import chosen_methods, print_table, track_to
from cmrlab.data.study import Study
from cmrlab.simulation.anatomy import KINDS
from cmrlab.simulation.motion import HeartMotion
from cmrlab.simulation.phantom import FIRST_EVALUATION_SEED


def score(study: Study, truth: HeartMotion, method: str) -> dict[str, float]:
    tracking, es = track_to(study, method, 0, truth.es)
    error = (tracking.vertices[es] - truth.move(tracking.vertices[0], truth.es)).norm(dim=1)
    scores = {"Vertex error (mm)": float(error.mean())}
    for name in ("lv", "rv"):
        mesh = tracking.surfaces[name]
        true_es = replace(mesh, vertices=truth.move(mesh.vertices[0], truth.es))
        scores[f"{name.upper()} EF bias"] = 100 * float(
            (true_es.volume_ml() - mesh[es].volume_ml()) / mesh[0].volume_ml()
        )
    return scores


def main() -> None:
    methods = chosen_methods(__doc__)
    rows, by_kind = defaultdict(list), defaultdict(list)
    for index in tqdm(range(20), leave=False):
        kind = list(KINDS)[index % len(KINDS)]
        study = cmrlab.phantom(kind, FIRST_EVALUATION_SEED + index)
        blind = replace(study, truth=None)
        for method in methods:
            rows[method].append(score(blind, study.truth, method))
        if "fit" in methods:
            by_kind[kind].append(rows["fit"][-1])
            rows["fit, short axis alone"].append(
                score(replace(blind, views={"sax": study.views["sax"]}), study.truth, "fit")
            )
    print_table("Unseen phantoms at ES", rows)
    if by_kind:
        print_table("The fit, by kind", by_kind)


if __name__ == "__main__":
    main()
