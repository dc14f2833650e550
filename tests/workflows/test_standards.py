import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cmrlab
from cmrlab.cli import main
from cmrlab.geometry.field import BACKWARD
from cmrlab.geometry.filters import blur
from cmrlab.measures.overlap import border_distances
from cmrlab.workflows.label_scores import STRUCTURES, label_scores
from cmrlab.workflows.tables import Table


@pytest.fixture(scope="module")
def tracked(pair):
    return cmrlab.track(pair, "voxelmorph")


@given(st.integers(0, 1000))
def test_hausdorff_distances_match_medpy(seed):
    medpy = pytest.importorskip("medpy.metric.binary")
    torch.manual_seed(seed)
    (first, second), spacing = blur(torch.randn(2, 31, 24, 7), (2, 2, 0.5)) > 0.1, (1.3, 1.7, 9.0)
    distances = border_distances(first, second, spacing)
    assert float(distances.max()) == pytest.approx(medpy.hd(first.numpy(), second.numpy(), spacing))
    assert float(distances.quantile(0.95)) == pytest.approx(medpy.hd95(first.numpy(), second.numpy(), spacing))


def test_a_trackings_scores_match_medpy(pair, tracked):
    medpy = pytest.importorskip("medpy.metric.binary")
    ed, es = pair.views["sax"].labels.values()
    scores, carried = label_scores(tracked, ed, es, 1), tracked.warp_labels(ed.numpy(), 1)
    for name, label in STRUCTURES.items():
        masks, spacing = (carried == label, es.numpy() == label), tracked.scan_grid.spacing.tolist()
        assert scores[f"Dice {name}"] == pytest.approx(100 * medpy.dc(*masks))
        assert scores[f"HD {name}"] == pytest.approx(medpy.hd(*masks, spacing))
        assert scores[f"HD95 {name}"] == pytest.approx(medpy.hd95(*masks, spacing))


def test_jacobians_match_simpleitk(tracked):
    sitk = pytest.importorskip("SimpleITK")
    grid = tracked.field.grid
    along_axes = tracked.field.displacements[1].permute(3, 2, 1, 0) @ grid.axes  # its filter ignores direction
    image = sitk.GetImageFromArray(along_axes.double().numpy(), isVector=True)
    image.SetSpacing(grid.spacing.tolist())
    expected = sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(image)).T
    np.testing.assert_allclose(
        tracked.field.jacobian()[1, 1:-1, 1:-1, 1:-1], expected[1:-1, 1:-1, 1:-1], atol=1e-3
    )


def test_a_mirroring_folds_everywhere_and_a_lost_or_unlabelled_structure_shows(pair, tracked):
    (ed, es), grid = pair.views["sax"].labels.values(), tracked.field.grid
    mirror = -2 * ((grid.points() - grid.centre) @ grid.axes[:, 0])[None] * grid.axes[:, 0, None, None, None]
    for field, column, value in [(mirror, "Folded", 100), (0 * mirror + 300, "HD95 LV", torch.inf)]:
        broken = replace(tracked, field=cmrlab.MotionField(torch.stack([0 * field, field]), grid, BACKWARD))
        assert label_scores(broken, ed, es, 1)[column] == value
    assert "Dice RV" not in label_scores(tracked, ed * (ed > 1), es * (es > 1), 1)


def test_t_tests_are_paired_by_subject():
    table, (ours, noise) = Table("Title"), np.random.default_rng(0).normal(size=(2, 12))
    theirs = ours - 0.2 + 0.1 * noise
    for row, values in {"ours": ours, "theirs": theirs, "same": ours}.items():
        for value in values:
            table.add(row, {"Dice": value, "Seconds": 1.0})
    table["theirs"][0] = {}
    tests = table.t_tests("ours")
    assert tests.p_value("theirs", "Dice") == pytest.approx(stats.ttest_rel(ours[1:], theirs[1:]).pvalue)
    assert tests.cells()[0] == ["", "Dice"] and tests.cells()[1][1].endswith(")**")
    assert tests.cells()[2] == ["same", "+0.00"]


def test_the_command_prints_the_gold_standard_with_tests_and_box_plots(biobank, tmp_path, capsys):
    command = ["evaluate", str(biobank), "--table=gold", "--count=2", "--methods", "voxelmorph", "vit-vnet"]
    assert main([*command, f"--plot={tmp_path / 'boxes.png'}"]) == 0
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    assert [row[0][2:] for row in rows] == ["", "none", "voxelmorph", "vit-vnet", "", "none", "voxelmorph"]
    assert rows[0][4] == "Dice mean" and float(rows[5][4].split()[0]) > 8
    picture = (tmp_path / "boxes.png").read_bytes()
    assert main([*command, f"--plot={tmp_path / 'boxes.png'}"]) == 2
    assert (tmp_path / "boxes.png").read_bytes() == picture and len(picture) > 20_000


def test_the_silver_standard_needs_no_labels_and_scores_every_frame(biobank, tmp_path):
    shutil.copytree(biobank / "1000", tmp_path / "1000", ignore=shutil.ignore_patterns("seg_*"))
    table = cmrlab.evaluate(tmp_path, ["demons", "vit-vnet"], table="silver")
    assert table.mean("demons", "Frames") == 3
    assert (
        min(table.mean(row, "Dice mean") for row in ("demons", "vit-vnet")) > table.mean("none", "Dice mean") + 8
    )
    with pytest.raises(cmrlab.InputError, match="cannot judge"):
        cmrlab.evaluate(tmp_path, ["fit"], table="silver")


@pytest.mark.slow
def test_on_acdc_both_networks_beat_demons(real):
    table = cmrlab.evaluate(
        real / "acdc" / "training", ["demons", "voxelmorph", "vit-vnet"], count=5, table="gold"
    )
    none, demons, *networks = (table.mean(row, "Dice mean") for row in table)
    assert none < demons < min(networks)
