import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cmrlab
from cmrlab import InputError, Study
from cmrlab.data.study import LV
from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import sample
from cmrlab.measures.overlap import dice


def errors(tracking, truth, frame, true_frame=None):
    """The mean vertex error, and that of no motion."""
    at_ed = tracking.vertices[tracking.ed]
    expected = truth.move(at_ed, frame if true_frame is None else true_frame)
    return [float((points - expected).norm(dim=1).mean()) for points in (tracking.vertices[frame], at_ed)]


def with_sax(study, **changes):
    return replace(study, views={**study.views, "sax": replace(study.views["sax"], **changes)})


def test_the_fit_follows_the_tissue_through_the_cycle(study, tracking):
    assert tracking.ed == 0 and abs(tracking.es - study.truth.es) <= 1
    assert tracking.vertices.shape == (25, len(tracking.ed_surfaces["myocardium"].vertices), 3)
    for frame in (4, study.truth.es, 14, 20):
        error, still = errors(tracking, study.truth, frame)
        assert error < min(2, 0.5 * still)


def test_the_motion_is_periodic_smooth_and_fold_free(tracking):
    np.testing.assert_allclose(tracking.vertices[0], tracking.ed_surfaces["myocardium"].vertices, atol=1e-4)
    steps = (tracking.vertices - tracking.vertices.roll(1, dims=0)).norm(dim=-1).mean(dim=1)
    assert steps[0] < 1 and steps.max() < 2.5
    assert tracking.field.jacobian().min() > 0
    wall = tracking.volumes()["myocardium"]
    assert (wall / wall[0] - 1).abs().max() < 0.15


def test_the_summary_matches_the_truth(study, tracking):
    sax, summary = study.views["sax"], tracking.summary()
    cavity = tracking.ed_surfaces["lv"]
    true_esv = replace(cavity, vertices=study.truth.move(cavity.vertices, study.truth.es)).volume_ml()
    assert summary["edv_ml"] == pytest.approx(float((sax.labels[0] == LV).sum()) * sax.grid.voxel_ml, rel=0.1)
    assert summary["mass_g"] == pytest.approx(
        1.05 * float((sax.labels[0] == 2).sum()) * sax.grid.voxel_ml, rel=0.12
    )
    assert summary["ef_percent"] == pytest.approx(100 * float(1 - true_esv / cavity.volume_ml()), abs=6)
    assert 11 < summary["mapse_mm"] < 16 and summary.reasons == {}


def test_the_short_axis_alone_recovers_motion_through_the_slices(study):
    tracking = cmrlab.track(Study({"sax": study.views["sax"]}), labels="none", ed=0)
    at_ed, normal = tracking.vertices[0], tracking.base.normal
    found, true = ((points - at_ed) @ normal for points in (tracking.vertices[9], study.truth.move(at_ed, 9)))
    assert (found - true).abs().mean() < 0.45 * true.abs().mean()


def test_ed_is_found_and_views_are_matched_by_phase(study):
    views = {
        name: replace(cine, images=cine.images.roll(6, dims=0), labels={}) for name, cine in study.views.items()
    }
    views["4ch"] = replace(views["4ch"], images=views["4ch"].images[::2], phases=views["4ch"].phases[::2])
    tracking = cmrlab.track(Study(views))
    assert tracking.ed in (5, 6, 7)
    assert errors(tracking, study.truth, 15, true_frame=9)[0] < 2


def test_the_tracker_reads_neither_the_truth_nor_later_labels(pair):
    sax = pair.views["sax"]
    blind = replace(with_sax(pair, labels={0: sax.labels[0]}), truth=None)
    assert torch.equal(cmrlab.track(blind).vertices, cmrlab.track(pair).vertices)
    unlabelled = cmrlab.track(with_sax(pair, labels={}), "none")
    assert torch.equal(unlabelled.vertices, cmrlab.track(pair, "none", labels="none").vertices)


def test_all_labels_guide_the_fit(pair):
    labels = pair.views["sax"].labels
    assert dice(cmrlab.track(pair, labels="all").warp_labels(labels[0], 1), labels[1]).min() > 0.9


def test_the_same_scan_stored_another_way_gives_the_same_function(pair):
    sax = pair.views["sax"]
    reversed_grid = sax.grid.subgrid((0, 0, sax.grid.shape[2] - 1), sax.grid.shape, (1, 1, -1))
    other = Study.from_arrays(
        1000 + 7 * sax.images.flip(3).transpose(1, 2), reversed_grid.voxel_to_world[:, [1, 0, 2, 3]]
    )
    first, second = (cmrlab.track(study, labels="none").summary() for study in (pair, other))
    assert first["ef_percent"] == pytest.approx(second["ef_percent"], abs=0.5)
    assert first["edv_ml"] == pytest.approx(second["edv_ml"], rel=0.03)


def test_a_missing_slice_and_known_shifts_are_bridged(pair):
    sax = pair.views["sax"]
    images, shifts = sax.images.clone(), sax.shifts.clone()
    images[..., 5] = 0
    images[..., 7], shifts[7] = images[..., 7].roll(-6, dims=1), 6 * sax.grid.voxel_to_world[:3, 0]
    damaged = with_sax(pair, images=images, shifts=shifts, acquired=torch.arange(len(shifts)) != 5)
    whole, bridged = (cmrlab.track(study, labels="none") for study in (pair, damaged))
    assert bridged.summary()["edv_ml"] == pytest.approx(whole.summary()["edv_ml"], rel=0.03)
    assert errors(bridged, pair.truth, 1)[0] < errors(whole, pair.truth, 1)[0] + 0.6


@pytest.mark.parametrize(
    ("method", "module"),
    [("demons", "SimpleITK"), ("ffd", "itk"), pytest.param("ffd-paper", "itk", marks=pytest.mark.slow)],
)
def test_baselines_beat_no_motion_from_the_same_mesh(pair, method, module):
    pytest.importorskip(module)
    labels = pair.views["sax"].labels
    tracking, still = cmrlab.track(pair, method), cmrlab.track(pair, "none")
    assert torch.equal(tracking.vertices[0], still.vertices[1])
    assert dice(tracking.warp_labels(labels[0], 1), labels[1]).mean() > dice(labels[0], labels[1]).mean() + 0.1
    error, no_motion = errors(tracking, pair.truth, 1)
    assert error < no_motion


def test_a_missing_extra_names_its_install_command(pair, monkeypatch):
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    with pytest.raises(InputError, match=r"pip install .*\[demons\]"):
        cmrlab.track(pair, "demons")


def test_two_frames_support_no_mapse(pair):
    summary = cmrlab.track(pair, "none").summary()
    assert summary["mapse_mm"] is None and "long-axis view" in summary.reasons["mapse_mm"]
    assert summary["ef_percent"] == 0 and "None: it needs" in repr(summary)


NO_HEART = {
    "blank": lambda images: images * 0,
    "noise": torch.rand_like,
    "blobs": lambda images: blur(torch.randn_like(images[:1]), (6, 6, 1)).expand_as(images),
    "one blank frame": lambda images: images * torch.tensor([1, 0])[:, None, None, None],
    "beside the heart": lambda images: F.pad(images[:, :, -50:], (0, 0, 0, images.shape[2] - 50)),
}


@pytest.mark.parametrize("labels", ["none", "ed"])
@pytest.mark.parametrize("damage", NO_HEART)
def test_a_scan_with_no_heart_is_refused(pair, damage, labels):
    with pytest.raises(InputError, match="no heart found"):
        cmrlab.track(with_sax(pair, images=NO_HEART[damage](pair.views["sax"].images)), labels=labels)


def test_labels_that_miss_the_heart_are_refused(pair):
    with pytest.raises(InputError, match="do not lie on its heart"):
        cmrlab.track(with_sax(pair, labels={0: pair.views["sax"].labels[0].roll(40, dims=0)}))


@pytest.mark.parametrize(
    "arguments", [{"method": "magic"}, {"labels": "es"}, {"ed": 2}, {"weights": "nowhere"}, {"device": "gpu"}]
)
def test_bad_arguments_are_named(pair, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        cmrlab.track(pair, **arguments)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_tracking(study, tracking):
    on_gpu = cmrlab.track(study, labels="none", device="cuda")
    assert on_gpu.vertices.is_cuda
    assert on_gpu.summary()["ef_percent"] == pytest.approx(tracking.summary()["ef_percent"], abs=1)


def test_warped_labels_agree_with_moved_points_and_with_the_truth(study, tracking):
    sax = study.views["sax"]
    warped = tracking.warp_labels(sax.labels[0], tracking.es)
    assert dice(warped, sax.labels[tracking.es]).min() > 0.8
    moved = tracking.move(sax.points()[sax.labels[0] == 2], tracking.es)
    assert (sample(warped[None].float(), sax.grid, moved, "nearest") == 2).float().mean() > 0.8


@pytest.mark.parametrize("end", ["base", "apex"])
def test_a_stack_over_part_of_the_lv_supports_no_measure(short_study, end):
    sax, anatomy = short_study.views["sax"], short_study.truth.anatomy
    depths = anatomy.below_base(anatomy.to_heart(sax.points().mean(dim=(0, 1))))
    kept = (depths > 30 if end == "base" else depths < 50).nonzero()[:, 0]
    grid = sax.grid.subgrid((0, 0, kept[0]), sax.images[0][..., kept].shape)
    part = cmrlab.Cine.from_arrays(sax.images[..., kept], grid.voxel_to_world)
    summary = cmrlab.track(Study({**short_study.views, "sax": part}), "none").summary()
    assert set(summary.values()) == {None} and "only part" in summary.reasons["edv_ml"]


def test_an_impossible_ed_or_slice_spacing_is_refused(pair):
    with pytest.raises(InputError, match="not end-diastole"):
        cmrlab.track(pair, ed=1)
    sax = pair.views["sax"]
    with pytest.raises(InputError, match="slice spacing"):
        cmrlab.track(with_sax(pair, grid=sax.grid.subgrid((0, 0, 0), sax.grid.shape, (1, 1, 3))))
