import json
import shutil
from dataclasses import replace

import pytest
import torch

import cmrlab
from cmrlab.cli import main
from cmrlab.networks.checkpoints import SHIPPED
from cmrlab.workflows import evaluation
from cmrlab.workflows.cases import find_cases, labelled_case
from cmrlab.workflows.scores import score
from cmrlab.workflows.tables import Table


def test_a_table_prints_mean_and_deviation_and_keeps_text_as_text():
    table = Table("Title")
    for value in (1.0, 3.0):
        table.add("<b>", {"Error": value, "Score": 50 * value, "Frames": 25})
    table.add("other", {"Error": 0.5})
    assert repr(table).splitlines()[4:] == ["| <b> | 2.00 (1.41) | 100.0 (70.7) | 25 |", "| other | 0.50 |  |  |"]
    assert "<b>" not in table._repr_html_()


def test_the_true_motion_scores_best_and_trackers_see_no_truth(short_study, monkeypatch):
    seen = []
    monkeypatch.setattr(
        evaluation, "track", lambda study, *a, **k: seen.append(study) or cmrlab.track(study, *a, **k)
    )
    case = labelled_case("phantom", short_study)
    still, _ = evaluation.track_case(case, "none")
    assert seen[0].truth is None and not any(cine.labels for cine in seen[0].views.values())

    grid = still.views["sax"].grid.box_around(still.vertices[0], 30, 2.0)
    true = torch.stack([short_study.truth.move(grid.points(), frame) - grid.points() for frame in range(6)])
    perfect = replace(still, field=cmrlab.MotionField(true.movedim(-1, 1), grid))
    best, worst = score(perfect, case), score(still, case)
    assert best["Surface"] < best["Vertex"] < 0.1 and worst["Vertex"] > 5
    for view in ("SAX", "2CH", "4CH"):
        assert (
            best[f"HD {view}"] < 0.5 * worst[f"HD {view}"]
            and best[f"BoundF {view}"] > worst[f"BoundF {view}"] + 20
        )


def test_the_command_prints_the_methods_beside_no_motion(capsys):
    assert main(["evaluate", "--count=1", "--methods", "demons", "mesh-net"]) == 0
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    assert [row[0] for row in rows[1:]] == ["| none", "| demons", "| mesh-net"] and rows[0][1] == "Surface"
    none, demons, ours = (float(row[1]) for row in rows[1:])
    assert ours < 0.6 * demons and demons < none


def test_a_runs_own_subjects_and_unlabelled_ones_are_not_scored(biobank, tmp_path, capsys):
    shutil.copytree(biobank, tmp_path / "data")
    (tmp_path / "data" / "1003" / "seg_sa.nii.gz").unlink()
    weights = shutil.copy(SHIPPED / "unet3d.safetensors", tmp_path / "best.safetensors")
    (tmp_path / "split.json").write_text(
        json.dumps({"train": ["1000"], "validation": ["1001"], "test": ["1000", "1002"], "earlier": []})
    )
    table = cmrlab.evaluate(tmp_path / "data", [], [weights])
    assert "left out 1003" in capsys.readouterr().err and len(table["none"]) == 1
    assert table.mean("unet3d, weights 1", "HD 4CH") < table.mean("none", "HD 4CH")


@pytest.mark.slow
def test_the_ablations_share_their_common_run(tmp_path):
    views, losses = (
        evaluation.ablate(name, tmp_path, steps=2, count=1, phantoms=1) for name in ("views", "losses")
    )
    assert list(views) == ["none", "SAX", "SAX+2CH", "SAX+2CH+4CH"] and len(losses) == 5
    assert len(list(tmp_path.glob("*/resume.pt"))) == 6
    assert views.mean("SAX+2CH+4CH", "Vertex") == losses.mean("shape + smooth + sim", "Vertex")
    assert len({table.mean(row, "Vertex") for table in (views, losses) for row in table}) == 7


@pytest.mark.parametrize(
    "options", [["--methods", "magic"], ["--table=views"], ["nowhere"], ["--count=0"], ["--weights", "missing"]]
)
def test_a_bad_command_prints_one_line(options, capsys):
    assert main(["evaluate", "--methods", "none", *options]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_on_acdc_only_validation_patients_are_scored_and_the_network_beats_demons(real):
    folder = real / "acdc" / "training"
    assert [case.name for case in find_cases(folder, 2)] == ["patient005", "patient010"]
    table = cmrlab.evaluate(folder, ["demons", "mesh-net"], count=2)
    assert table.mean("mesh-net", "Surface") < table.mean("demons", "Surface") < table.mean("none", "Surface")


def test_on_bivme_the_networks_long_axis_contours_beat_demons(real):
    table = cmrlab.evaluate(real / "bivme", ["demons", "mesh-net"])
    for column in ("HD 2CH", "HD 4CH"):
        assert table.mean("mesh-net", column) < table.mean("demons", column) < table.mean("none", column)
