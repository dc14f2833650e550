import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import cmrlab
from cmrlab.data.study import LV, MYOCARDIUM, RV
from cmrlab.simulation.anatomy import KINDS, make_anatomy
from cmrlab.simulation.motion import HeartMotion, end_systolic_frame, make_shapes
from cmrlab.simulation.phantom import training_phantom


def motion(kind, seed):
    """A phantom's truth, without the cost of imaging it."""
    rng = np.random.default_rng(seed)
    anatomy = make_anatomy(KINDS[kind], rng)
    shapes = make_shapes(anatomy, KINDS[kind], 20, rng)
    return HeartMotion(anatomy, shapes, end_systolic_frame(anatomy, shapes), {})


def tissue(truth, *labels):
    """Random world points with one of these labels, evenly by volume."""
    points = truth.anatomy.to_world((torch.rand(40_000, 3, dtype=torch.float64) - 0.5) * 170)
    return points[torch.isin(truth.labels(points), torch.tensor(labels))]


def gradient(truth, points, frame):
    """F in heart coordinates, by finite differences."""
    axes = truth.anatomy.heart_to_world[:3, :3]
    columns = [
        truth.move(points + 0.01 * axis, frame) - truth.move(points - 0.01 * axis, frame) for axis in axes.T
    ]
    return axes.T @ torch.stack(columns, dim=-1) / 0.02


def strains(truth, points, frame):
    """Radial, circumferential and longitudinal length changes in %, per point."""
    heart = truth.anatomy.to_heart(points).float().requires_grad_()
    (outward,) = torch.autograd.grad(truth.anatomy.depths(heart)[:, :2].sum(), heart)
    radial = F.normalize(outward.double(), dim=1)
    around = F.normalize(torch.linalg.cross(torch.tensor([[0.0, 0, 1]]).double(), radial), dim=1)
    directions = torch.stack([radial, around, torch.linalg.cross(radial, around)], dim=-1)
    return 100 * ((gradient(truth, points, frame) @ directions).norm(dim=1) - 1)


def ejection_fraction(truth):
    return 100 * (1 - float(gradient(truth, tissue(truth, LV), truth.es).det().mean()))


@given(st.sampled_from(list(KINDS)), st.integers(0, 999), st.integers(0, 19))
def test_motion_is_invertible_and_the_wall_nearly_incompressible(kind, seed, frame):
    truth = motion(kind, seed)
    points = tissue(truth, RV, MYOCARDIUM, LV)
    np.testing.assert_allclose(truth.move(points, 0), points, atol=1e-3)
    np.testing.assert_allclose(truth.move_back(truth.move(points, frame), frame), points, atol=1e-3)
    assert (gradient(truth, points, frame).det() > 0).all()
    wall = gradient(truth, tissue(truth, MYOCARDIUM), frame).det()
    assert wall.quantile(0.02) > 0.92 and wall.quantile(0.98) < 1.02


@pytest.mark.parametrize("seed", range(5))
def test_a_normal_heart_has_normal_function(seed):
    truth = motion("normal", seed)
    wall = tissue(truth, MYOCARDIUM)
    radial, circumferential, longitudinal = strains(truth, wall, truth.es).mean(dim=0).tolist()
    assert -21 < circumferential < -14 and -20 < longitudinal < -14 and 28 < radial < 48
    assert 53 < ejection_fraction(truth) < 66

    before, after = truth.anatomy.to_heart(wall), truth.anatomy.to_heart(truth.move(wall, truth.es))
    depth = truth.anatomy.below_base(before.float())
    assert 12 <= (after - before)[depth < 2, 2].mean() <= 15
    after = after - truth.shapes[truth.es].offset
    turn = (torch.complex(after[:, 0], after[:, 1]) / torch.complex(before[:, 0], before[:, 1])).angle().rad2deg()
    assert 8 < turn[depth > 2 / 3 * depth.max()].mean() < 13 and -4.5 < turn[depth < depth.max() / 4].mean() < -2


def test_the_kinds_differ_as_their_diseases_do():
    fractions = {kind: ejection_fraction(motion(kind, 1)) for kind in KINDS}
    assert fractions["dilated"] < 30 < fractions["infarct"] < 50 < fractions["normal"] < fractions["hypertrophic"]

    truth = motion("infarct", 1)
    wall = tissue(truth, MYOCARDIUM)
    shortening = strains(truth, wall, truth.es)[:, 1]
    assert shortening[truth.scar(wall) > 0.9].mean() > -4 and shortening[truth.scar(wall) < 0.1].mean() < -12

    truth = motion("dyssynchrony", 1)
    wall = tissue(truth, MYOCARDIUM)
    curves = torch.stack([strains(truth, wall, frame)[:, 1] for frame in range(20)])
    x = truth.anatomy.to_heart(wall)[:, 0]
    assert curves[:, x > 25].mean(dim=1).argmin() >= curves[:, x < -25].mean(dim=1).argmin() + 2


def test_labels_and_images_follow_the_truth(study):
    assert list(study.views) == ["sax", "2ch", "3ch", "4ch"]
    for cine in study.views.values():
        assert sorted(cine.labels) == list(range(25)) and cine.images.dtype == torch.float32
        labels, image = cine.labels[study.truth.es], cine.images[study.truth.es]
        expected = study.truth.labels(study.truth.move_back(cine.points(), study.truth.es))
        assert (expected != labels).sum() < 0.002 * labels.count_nonzero()
        assert image[labels == LV].median() > 2.5 * image[labels == MYOCARDIUM].median()


def test_the_volume_curve_is_physiological(study):
    volumes = torch.stack([(labels == LV).sum() for labels in study.views["2ch"].labels.values()]).float()
    assert volumes.argmax() in (0, 24) and 7 <= volumes.argmin() <= 11
    filling = volumes.diff()
    assert filling[11:15].max() > 2 * filling[17:20].max() and filling[21:].max() > filling[17:20].max()


def test_a_seed_repeats_and_breath_holds_shift_only_the_slices():
    still, again = (cmrlab.phantom("dilated", 2, frames=2) for _ in range(2))
    shifted = cmrlab.phantom("dilated", 2, frames=2, breath_hold_mm=3)
    assert torch.equal(still.views["sax"].images, again.views["sax"].images)
    assert not shifted.views["sax"].shifts.any()  # the scan does not know them
    points = still.views["sax"].points()[:, :, 6]
    centres = [points[study.views["sax"].labels[0][:, :, 6] == LV].mean(dim=0) for study in (still, shifted)]
    np.testing.assert_allclose(centres[0] - centres[1], shifted.truth.shifts["sax"][6], atol=0.3)


def test_truth_takes_arrays_and_tensors(study):
    point = study.truth.anatomy.to_world(torch.tensor([[28.0, 0, 0]]))
    np.testing.assert_allclose(study.truth.move(point.numpy(), 5), study.truth.move(point, 5))
    assert isinstance(study.truth.move(point.tolist(), 5), np.ndarray)


@pytest.mark.parametrize(
    "arguments", [{"kind": "big"}, {"seed": -1}, {"seed": 0.5}, {"frames": 1}, {"breath_hold_mm": -1}]
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(cmrlab.InputError, match=next(iter(arguments))):
        cmrlab.phantom(**arguments)


def test_a_tilted_training_phantom_moves_back_exactly_and_matches_its_labels():
    study = training_phantom(1, frames=2)
    sax, truth = study.views["sax"], study.truth
    assert truth.shapes[1].tilt.norm() > 0.005
    wall = (sax.grid.points() + truth.shifts["sax"])[sax.labels[1] == 2]
    at_ed = truth.move_back(wall, 1)
    assert (truth.move(at_ed, 1) - wall).norm(dim=1).max() < 0.01
    assert (truth.labels(at_ed) == 2).float().mean() > 0.99
