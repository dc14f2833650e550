from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

import cmrlab
from cmrlab import Cine, InputError, Study
from cmrlab.measures.overlap import dice
from tests.helpers import oblique_grid

IMAGES = np.ones((3, 6, 5, 4))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": IMAGES[0]}, r"\(frame, i, j, k\)"),
        ({"images": IMAGES * np.nan}, "NaN"),
        ({"labels": {0: np.zeros((5, 6, 4))}}, "shape"),
        ({"labels": {0: IMAGES[0] * 4}}, "got 4"),
        ({"labels": {3: IMAGES[0]}}, "from 0 to 2"),
        ({"phases": [0, 0.6, 0.3]}, "ascend"),
        ({"ed": 7}, "ed must be"),
        ({"long_axes": {"4ch": (IMAGES, np.eye(4))}}, "one slice"),
    ],
)
def test_bad_arrays_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Study.from_arrays(**{"images": IMAGES, "voxel_to_world": np.eye(4), **arguments})


def test_views_are_matched_by_phase_round_the_cycle():
    cine = Cine.from_arrays(np.ones((4, 2, 2, 1)), np.eye(4))
    assert cine.frames_at(torch.tensor([0.1, 0.3, 0.7, 0.95])).tolist() == [0, 1, 3, 0]


def test_a_crop_keeps_voxels_where_they_were(grid):
    cine = Cine.from_arrays((grid.points() @ torch.ones(3))[None], grid.voxel_to_world)
    crop = cine.crop(grid.to_world(torch.tensor([2.0, 9, 0])), 20)
    assert crop.grid.shape == (8, 9, 11)
    np.testing.assert_allclose(crop.images[0], crop.points() @ torch.ones(3), atol=1e-3)


def test_resampling_lines_slices_up_and_fills_gaps(grid):
    blank = Cine.from_arrays(torch.zeros(1, *grid.shape), grid.voxel_to_world)
    cine = replace(blank, shifts=torch.rand(11, 2) @ grid.axes[:, :2].T, acquired=torch.arange(11) != 4)
    ramp = cine.points() @ torch.tensor([1.0, 2, 3]) * cine.acquired
    inner = grid.subgrid((2.5, 2, 0), (9, 8, 11), (1.5, 1.2, 1))
    np.testing.assert_allclose(
        cine.resample(ramp[None], inner)[0], inner.points() @ torch.tensor([1.0, 2, 3]), atol=1e-3
    )


@pytest.mark.parametrize(("degrees", "mirrored"), [(0, False), (90, True), (137, False), (250, True)])
def test_the_segmenter_finds_the_heart_at_any_rotation(pair, degrees, mirrored):
    sax = pair.views["sax"]

    def turn(volume, order):
        return ndimage.rotate(volume.flip(0) if mirrored else volume, degrees, order=order)

    study = Study.from_arrays(turn(sax.images[0], 1)[None], sax.grid.voxel_to_world)
    assert dice(cmrlab.segment(study)[0], torch.from_numpy(turn(sax.labels[0], 0))).min() > 0.85


@pytest.mark.parametrize("seed", range(8))
def test_storing_a_cine_another_way_moves_no_voxel_and_can_be_undone(grid, seed):
    labels, acquired = {1: torch.randint(4, grid.shape)}, torch.arange(11) != 3
    cine = cmrlab.Cine.from_arrays(
        torch.arange(2 * 23 * 18 * 11).reshape(2, *grid.shape),
        grid.voxel_to_world,
        labels,
        shifts=torch.randn(11, 3),
        acquired=acquired,
    )
    other = cine.stored_along(oblique_grid(seed + 1).axes)
    first, second = (own.images[0].flatten().argsort() for own in (cine, other))
    assert torch.allclose(cine.points().reshape(-1, 3)[first], other.points().reshape(-1, 3)[second], atol=1e-3)
    assert torch.equal(cine.labels[1].flatten()[first], other.labels[1].flatten()[second])
    assert ((other.grid.axes * oblique_grid(seed + 1).axes).sum(dim=0) > 0).all()
    back = other.stored_along(grid.axes)
    assert torch.equal(back.images, cine.images) and torch.equal(back.acquired, acquired)
