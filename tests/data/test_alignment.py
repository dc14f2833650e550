from dataclasses import replace

import pytest
import torch

import cmrlab
from cmrlab.data.alignment import line_up, slice_centres
from cmrlab.data.study import LV, slices_with
from cmrlab.measures.overlap import dice
from cmrlab.measures.surfaces import vertex_error
from tests.helpers import oblique_grid


@pytest.fixture(scope="module")
def shifted():
    return cmrlab.phantom("normal", seed=7, frames=4, breath_hold_mm=3)


def left_over(study, views):
    """The mean shift that is left in the LV's slices. Moving them all alike is no misalignment."""
    misses = (views["sax"].shifts - study.truth.shifts["sax"])[slices_with(study.views["sax"].labels[0] == LV)]
    return float((misses - misses.mean(dim=0)).norm(dim=1).mean())


def tube(offsets_mm):
    """A cine and its labels on an oblique grid: a ring on each slice but the two at the ends, offset along i."""
    grid = oblique_grid(shape=(70, 56, len(offsets_mm) + 2), spacing=(1.3, 1.6, 9.0), mirrored=True)
    in_plane = (grid.points() - grid.centre) @ grid.axes[:, :2]
    in_plane[:, :, 1:-1, 0] -= offsets_mm
    labels = torch.where(in_plane.norm(dim=-1) < 15, 3, 2 * (in_plane.norm(dim=-1) < 23)).to(torch.uint8)
    labels[..., [0, -1]] = 0
    return cmrlab.Cine.from_arrays(labels[None], grid.voxel_to_world), labels


def shifts_along_i(offsets_mm, rule):
    cine, labels = tube(offsets_mm)
    shifts = line_up({"sax": cine}, labels, cine.grid, 0, rule)["sax"].shifts @ cine.grid.axes
    assert shifts[:, 1:].abs().max() < 0.1
    return shifts[:, 0]


def test_the_collinear_rule_stacks_the_centres_and_takes_empty_slices_along():
    offsets = torch.tensor([3.0, -2, 0, 5, 1, -4, -3])
    assert torch.allclose(shifts_along_i(offsets, "collinear"), -offsets[[0, *range(7), 6]], atol=0.1)


def test_a_tilted_and_curved_heart_is_straightened_only_by_the_collinear_rule():
    depths = torch.linspace(-1, 1, 9)
    offsets = 8 * depths + 2 * depths**2
    assert shifts_along_i(offsets, "jumps").abs().max() < 0.3 and shifts_along_i(offsets, "collinear").max() > 6


@pytest.mark.parametrize("jumps", [[0, 0, 0, 6, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 9, 9, 9, 9]], ids=["one", "step"])
def test_a_jump_is_removed_from_a_tilted_heart(jumps):
    jumps = torch.tensor(jumps, dtype=torch.float32)
    misses = shifts_along_i(torch.linspace(-4, 4, 9) + jumps, "jumps")[1:-1] + jumps
    assert (misses - misses.mean()).abs().max() < 0.9


def test_long_axes_recover_the_shifts_and_the_short_axis_alone_most_of_them(shifted):
    alone = replace(shifted, views={"sax": shifted.views["sax"]})
    before = left_over(shifted, shifted.views)
    assert before > 2.5 and left_over(shifted, cmrlab.align_slices(shifted).views) < 0.4
    assert left_over(shifted, cmrlab.align_slices(alone).views) < 0.6 * before


def test_an_unshifted_or_an_aligned_scan_stays_where_it_is(short_study, shifted):
    for study in (short_study, cmrlab.align_slices(shifted)):
        for name, cine in cmrlab.align_slices(study).views.items():
            assert (cine.shifts - study.views[name].shifts).norm(dim=1).mean() < 0.4
            assert cine.images is study.views[name].images


@pytest.mark.parametrize("damage", [torch.zeros_like, torch.rand_like], ids=["blank", "noise"])
def test_a_useless_long_axis_and_a_missing_slice_do_no_harm(shifted, damage):
    sax, view = shifted.views["sax"], shifted.views["2ch"]
    acquired = torch.arange(len(sax.acquired)) != 0
    views = {
        **shifted.views,
        "sax": replace(sax, images=sax.images * acquired, acquired=acquired),
        "2ch": replace(view, images=damage(view.images)),
    }
    aligned = cmrlab.align_slices(replace(shifted, views=views)).views
    assert left_over(shifted, aligned) < 0.6 and aligned["2ch"].shifts.norm() < 1


def test_tracking_gains_and_maps_back_to_the_scan(shifted, tmp_path):
    es, sax = shifted.truth.es, shifted.views["sax"]
    aligned, plain = (cmrlab.track(shifted, labels="none", align=rule) for rule in ("jumps", "none"))
    errors = [vertex_error(t.vertices[es], shifted.truth.move(t.vertices[0], es)) for t in (aligned, plain)]
    assert errors[0] < 0.8 * errors[1] and not plain.views["sax"].shifts.any() and not sax.shifts.any()

    aligned.save(tmp_path)
    loaded = cmrlab.Tracking.load(tmp_path)
    assert dice(loaded.warp_labels(sax.labels[0], es), sax.labels[es]).min() > 0.85
    for cine in (*shifted.views.values(), sax.slice(5)):
        assert dice(loaded.segmentation(0, cine), cine.labels[0])[1:].min() > 0.85


def test_real_slices_that_are_pushed_aside_are_brought_back(real):
    study = cmrlab.load(real / "bivme")
    sax, pixels = study.views["sax"], torch.tensor([[0, 0], [3, -2], [-2, 0], [0, 3], [2, 2], [0, 0]])
    images = torch.stack([sax.images[..., k].roll(by.tolist(), (1, 2)) for k, by in enumerate(pixels)], dim=3)
    pushed = replace(study, views={**study.views, "sax": replace(sax, images=images)})
    before, after = (cmrlab.align_slices(one).views["sax"].shifts for one in (study, pushed))
    misses = after - before + pixels.float() @ sax.grid.voxel_to_world[:3, :2].T.float()
    assert (misses - misses.mean(dim=0)).norm(dim=1).mean() < 0.8


def test_centres_are_centroids(grid):
    mask = torch.rand(grid.shape) < 0.1
    mask[..., 3] = False
    slices, centres = slice_centres(mask, grid)
    assert 3 not in slices
    assert torch.allclose(centres[4], grid.points()[:, :, 5][mask[..., 5]].mean(dim=0), atol=1e-3)


def test_an_unknown_rule_is_refused(pair):
    with pytest.raises(cmrlab.InputError, match="rule must be one of"):
        cmrlab.align_slices(pair, "straight")
    with pytest.raises(cmrlab.InputError, match="align must be one of"):
        cmrlab.track(pair, align=True)


def test_a_long_axis_that_is_really_a_short_one_is_passed_over(pair):
    views = {**pair.views, "4ch": pair.views["sax"].slice(5)}
    assert all(cine.shifts.norm() < 2 for cine in cmrlab.align_slices(replace(pair, views=views)).views.values())
