"""Strain and twist: against the phantoms' truth, across ACDC's groups, and however a scan is stored."""

import re
from dataclasses import replace
from statistics import fmean

import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.stats import mannwhitneyu

import cmrlab
from benchmarks.common import chosen_methods, data_folder
from cmrlab.analysis.function import GLOBAL_STRAINS, Function
from cmrlab.data.study import Cine, Study
from cmrlab.simulation.phantom import FIRST_EVALUATION_SEED
from cmrlab.workflows.cases import find_cases, read_guide_points
from cmrlab.workflows.evaluation import track_case
from cmrlab.workflows.tables import Table

# How a file can be stored: the axes that are flipped, and their order.
STORAGES = {"flipped": ((0,), (0, 1, 2)), "transposed": ((), (1, 0, 2)), "reversed": ((2,), (0, 1, 2))}


def phantoms(methods: list[str]) -> None:
    errors = Table("20 unseen phantoms at ES: tracked less true strain, and the share of the twist recovered")
    for case in find_cases("phantoms"):
        true = Function(track_case(case, "none")[0], case.study.truth).all_curves
        for method in methods:
            tracking, _ = track_case(case, method)
            found = {name: float(curve[tracking.es]) for name, curve in tracking.function.all_curves.items()}
            row = {
                name: found[f"{name}_percent"] - float(true[f"{name}_percent"][case.es]) for name in GLOBAL_STRAINS
            }
            errors.add(
                method, {**row, "Twist (%)": 100 * found["twist_degrees"] / float(true["twist_degrees"][case.es])}
            )
    print(errors)
    for method in methods:
        worst = (f"{name} {max(map(abs, errors.values_of(method, name))):.1f}" for name in GLOBAL_STRAINS)
        print(f"Largest errors of {method}:", *worst)

    shares = []
    for seed in range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + 10):
        study = cmrlab.phantom("infarct", seed)
        tracking = cmrlab.track(replace(study, truth=None), labels="none")
        scar = tracking.wall.by_segment(study.truth.scar(tracking.wall.middles))
        shares.append(round(float(scar[tracking.segments()["circumferential"][:16].argmax()]), 2))
    print("The share of scar in the weakest segment of 10 infarcts:", shares, "\n", flush=True)


def acdc() -> None:
    tables = {part: Table(f"ACDC, {part}") for part in ("all 100", "validation")}
    for folder in sorted((data_folder() / "acdc" / "training").glob("patient*")):
        (group,) = re.findall(r"Group: (\w+)", (folder / "Info.cfg").read_text(encoding="utf-8"))
        summary = cmrlab.track(cmrlab.load(folder), labels="none").summary()
        for table in list(tables.values())[: 1 + (int(folder.name[-3:]) % 5 == 0)]:
            table.add(
                group,
                {name: summary[name] for name in ("gcs_percent", "grs_percent", "thickness_mm") if summary[name]},
            )
    for table in tables.values():
        dilated, normal = (table.values_of(group, "gcs_percent") for group in ("DCM", "NOR"))
        area = mannwhitneyu(dilated, normal).statistic / len(dilated) / len(normal)
        print(
            table,
            f"AUC of DCM against NOR, of {len(dilated)} and {len(normal)}: {area:.3f}\n",
            sep="\n",
            flush=True,
        )


def bivme(methods: list[str]) -> None:
    folder = data_folder() / "bivme"
    study = cmrlab.load(folder / "dicoms")
    trackings = {method: cmrlab.track(study, method) for method in methods}
    for name, kinds in {
        "endocardial": ("LAX_LV_ENDOCARDIAL",),
        "epicardial": ("LAX_LV_EPICARDIAL", "LAX_RV_SEPTUM"),
    }.items():
        frames, changes = read_guide_points(folder / "guidepoints", kinds), []
        for grid in (study.views[view].grid for view in ("2ch", "3ch", "4ch")):
            in_view = [points[grid.to_voxel(points)[:, 2].abs() < 0.01] for points in (frames[0], frames[9])]
            links = [minimum_spanning_tree(torch.cdist(points, points).numpy()).data for points in in_view]
            at_ed, at_es = (own[own < 12].sum() for own in links)  # a longer link jumps a valve
            changes.append(100 * (at_es / at_ed - 1))
        print(
            f"biv-me's {name} guide contours, frame 0 to 9: {fmean(changes):.1f} %, of",
            *(f"{c:.1f}" for c in changes),
        )
    print(
        "Its longitudinal strain:",
        *(f"{name} {own.curves()['gls_percent'][9]:.1f}" for name, own in trackings.items()),
        "\n",
    )


def stored(cine: Cine, flipped: tuple[int, ...], order: tuple[int, ...]) -> Cine:
    signs = [-1 if axis in flipped else 1 for axis in range(3)]
    start = [(size - 1) * (sign < 0) for size, sign in zip(cine.grid.shape, signs)]
    matrix = cine.grid.subgrid(start, cine.grid.shape, signs).voxel_to_world[:, [*order, 3]]
    images = cine.images.flip([axis + 1 for axis in flipped]).permute(0, *[axis + 1 for axis in order])
    return Cine.from_arrays(images, matrix, phases=cine.phases, thickness_mm=cine.thickness_mm)


def storage() -> None:
    data, table = data_folder(), Table("The same scan stored in another way: differences")
    patients = sorted((data / "acdc" / "training").glob("patient*"))[4::10]
    for path in (data / "bivme", *sorted((data / "sunnybrook").glob("SCD*")), *patients):
        study = cmrlab.load(path)
        first, *others = (
            cmrlab.track(
                Study({name: stored(cine, *way) for name, cine in study.views.items()}, study.ed, study.es)
            )
            for way in (((), (0, 1, 2)), *STORAGES.values())
        )
        for name, other in zip(STORAGES, others):
            changed = other.wall.axes.segments(first.wall.middles) != first.wall.chord_segments
            difference = abs(first.summary()["ef_percent"] - other.summary()["ef_percent"])
            table.add(name, {"EF": difference, "Wall in another segment (%)": 100 * float(changed.float().mean())})
    print(table)
    for column in table.columns():
        print(f"Largest {column}: {max(max(table.values_of(row, column)) for row in table):.2f}")


def main() -> None:
    methods = chosen_methods(__doc__, ("none", "demons", "voxelmorph", "vit-vnet", "unet3d", "mesh-net", "fit"))
    phantoms(methods)
    acdc()
    bivme(methods)
    storage()


if __name__ == "__main__":
    main()
