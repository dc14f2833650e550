import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from cmrlab import Grid
from cmrlab.data.preprocessing import Volume, between_slices, boundary_targets, planes_meet, resample_slices
from cmrlab.networks.hybrid import PaperNet
from cmrlab.tracking.heart import find_start
from cmrlab.tracking.inputs import read_scene
from cmrlab.tracking.scene import make_scene
from tests.helpers import oblique_grid


def test_a_linear_volume_is_resampled_exactly_into_a_turned_and_flipped_box(grid):
    turn = torch.tensor([[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, -1]])
    box, slope = Grid.centred(grid.centre + 1, (9, 7, 12), (1.25, 1.25, 2), grid.axes @ turn), torch.randn(3)
    found = between_slices(resample_slices(Volume((grid.points() @ slope)[None, None], grid), box), box)
    np.testing.assert_allclose(found[0, 0], box.points() @ slope, atol=1e-3)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_planes_meet_on_all_of_them(grid, count):
    turns = Rotation.from_euler("ZX", [[10, 85], [75, 97]], degrees=True).as_matrix()[:count]
    long_axes = [Grid.centred(grid.centre + 3, (20, 30, 1), 1.5, grid.axes.numpy() @ turn) for turn in turns]
    point = planes_meet(grid, long_axes, grid.centre + 20)
    assert all(abs((point - plane.centre) @ plane.normal) < 1e-3 for plane in [grid, *long_axes])


def test_the_papers_crops_have_its_sizes_and_hold_the_lv_in_their_middle(short_study):
    heart = find_start(short_study.views, "ed", 0, None)
    views, box = read_scene(PaperNet(), make_scene(heart, [2]))
    assert views.sax.shape == (2, 1, 128, 128, 64) and views.long_axes.shape == (2, 2, 128, 128)
    np.testing.assert_allclose(box.spacing, [1.25, 1.25, 2])
    centre = box.moved(heart.world_to_scene.inverse()).centre
    for plane in (short_study.views[name].grid for name in ("sax", "2ch", "4ch")):
        assert abs((centre - plane.centre) @ plane.normal) < 0.01
    blood = [views.sax[0, 0, 62:66, 62:66, 32].mean(), *views.long_axes[0, :, 62:66, 62:66].mean(dim=(1, 2))]
    np.testing.assert_allclose(blood, 1, atol=0.2)


def test_boundary_targets_lie_on_the_wall_of_nine_acquired_slices():
    grid = oblique_grid(shape=(50, 44, 12), spacing=(1.8, 1.6, 10))
    offsets = grid.points() - grid.centre
    radii = (offsets - (offsets @ grid.normal)[..., None] * grid.normal).norm(dim=-1)
    wall, acquired = Volume(((radii > 20) & (radii < 30)).float()[None, None], grid), torch.arange(12) != 4
    planes, outlines = boundary_targets(wall, acquired, grid.centre + 3)
    slices = [round(float(grid.to_voxel(plane.centre)[2])) for plane in planes]
    assert len(set(slices)) == 9 and 4 not in slices
    for plane, (pixels,) in zip(planes, outlines):
        offsets = plane.to_world(torch.nn.functional.pad(pixels, (0, 1))) - grid.centre
        radii = (offsets - (offsets @ grid.normal)[:, None] * grid.normal).norm(dim=-1)
        assert ((radii - 25).abs() - 5).abs().max() < 1.5
        np.testing.assert_allclose(plane.spacing, [1.25, 1.25, 2], atol=1e-5)
