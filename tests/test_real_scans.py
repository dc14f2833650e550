"""The main job on real scans. `benchmarks/` scores many more of them."""

import pytest

import cmrlab
from benchmarks import bivme, sunnybrook
from cmrlab.workflows.cases import labelled_case
from cmrlab.workflows.label_scores import gold_scores


def test_bivme_views_function_and_mitral_motion(real):
    study = cmrlab.load(real / "bivme")
    for view, folder in {"2ch": "Se8", "3ch": "Se7", "4ch": "Se6"}.items():
        assert study.sources[view].endswith(f"(in {folder})")
    assert study.views["sax"].grid.spacing[2] == pytest.approx(17.7, abs=0.05)
    tracking = cmrlab.track(study)
    scores = bivme.score(tracking, real / "bivme" / "guidepoints")
    assert scores["EF (%)"] == pytest.approx(59, abs=6) and scores["MAPSE (mm)"] == pytest.approx(13, abs=3)
    assert scores["Mitral curve, RMS error (mm)"] < 2.2  # no motion misses by 7.8
    assert len(tracking.play().children[0].objects) == 6


@pytest.mark.parametrize("patient", ["SCD0000101", "SCD0000201"])
def test_sunnybrook_cavity_is_carried_to_es(real, patient):
    folder = real / "sunnybrook" / patient
    assert sunnybrook.score(folder, "fit") > max(89, sunnybrook.score(folder, "none"))
    assert cmrlab.track(cmrlab.load(folder), "none").ed in (18, 19, 0)


def test_acdc_labels_are_carried_to_es(real):
    studies = [cmrlab.load(real / "acdc" / "training" / f"patient{number:03d}") for number in range(10, 101, 20)]
    scores = [gold_scores(cmrlab.track(study, labels="none"), labelled_case("", study)) for study in studies]
    assert sum(score["Dice mean"] for score in scores) / 5 > 87
    assert max(score["Folded"] for score in scores) <= 1


def test_real_images_beside_the_heart_or_along_it_are_refused(real):
    views = cmrlab.load(real / "bivme").views
    affine = views["sax"].grid.voxel_to_world
    for images in (
        views["sax"].images[:, :80],
        views["sax"].images[:, :, 125:],
        views["4ch"].images.expand(-1, -1, -1, 6),
    ):
        with pytest.raises(cmrlab.InputError, match="no heart found"):
            cmrlab.track(cmrlab.Study.from_arrays(images, affine))
