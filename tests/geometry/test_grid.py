import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cmrlab import Grid, InputError
from cmrlab.geometry.distance import REACH_MM, signed_distance
from cmrlab.geometry.filters import blur, cyclic_weights, linear_weights
from cmrlab.geometry.grid import sample, sample_slices, transform_vectors
from tests.helpers import oblique_grid, points_inside

shapes = st.tuples(st.integers(2, 9), st.integers(2, 9), st.integers(1, 9))
spacings = st.tuples(*[st.floats(0.5, 12)] * 3)


def test_world_coordinates_agree_with_nibabel(grid):
    voxels = torch.rand(50, 3) * 20
    expected = nibabel.affines.apply_affine(grid.voxel_to_world.numpy(), voxels.numpy())
    np.testing.assert_allclose(grid.to_world(voxels), expected, atol=1e-4)
    np.testing.assert_allclose(grid.to_voxel(grid.to_world(voxels)), voxels, atol=1e-4)
    np.testing.assert_allclose(
        transform_vectors(grid.voxel_to_world, voxels[1] - voxels[0]), expected[1] - expected[0], atol=1e-4
    )


def test_measures_of_a_known_grid(grid):
    np.testing.assert_allclose(grid.spacing, [1.7, 2.3, 4.1], rtol=1e-6)
    np.testing.assert_allclose(grid.centre, [31, -12, 57], atol=1e-4)
    np.testing.assert_allclose(grid.normal, grid.axes[:, 2], atol=1e-6)
    assert grid.voxel_ml == pytest.approx(1.7 * 2.3 * 4.1 / 1000)


@given(st.integers(0, 999), shapes, spacings, st.booleans())
def test_sampling_agrees_with_scipy(seed, shape, spacing, mirrored):
    grid = oblique_grid(seed, shape, spacing, mirrored)
    volume, voxels = torch.rand(shape), torch.rand(40, 3) * (torch.tensor(shape) + 3) - 2
    expected = ndimage.map_coordinates(volume.numpy(), voxels.T.numpy(), order=1, mode="nearest")
    np.testing.assert_allclose(sample(volume[None], grid, grid.to_world(voxels))[:, 0], expected, atol=2e-4)


def test_sampling_a_ramp_has_its_gradient(grid):
    slope = torch.tensor([0.3, -0.2, 0.5])
    points = points_inside(grid).requires_grad_()
    sample((grid.points() @ slope)[None], grid, points).sum().backward()
    np.testing.assert_allclose(points.grad, slope.expand_as(points), atol=1e-4)


def test_subgrid_and_box(grid):
    np.testing.assert_allclose(
        grid.subgrid((2, 3, 1), (4, 5, 3), (2, 1, 3)).points(), grid.points()[2:10:2, 3:8, 1:10:3], atol=1e-4
    )
    points = points_inside(grid)
    box = grid.box_around(points, 5, 2.5)
    voxels = box.to_voxel(points)
    assert (voxels >= 1.99).all() and (voxels <= torch.tensor(box.shape) - 2.99).all()


@pytest.mark.parametrize(
    ("shape", "affine"),
    [((2, 2), np.eye(4)), ((2, 2, 2), np.eye(3)), ((2, 2, 2), np.zeros((4, 4))), ((2, 2, 2), np.eye(4) * np.nan)],
)
def test_bad_grids_are_refused(shape, affine):
    with pytest.raises(InputError):
        Grid(shape, affine)


def test_blur_agrees_with_scipy_away_from_the_edges():
    values = torch.rand(2, 30, 26, 3)
    expected = ndimage.gaussian_filter(values.numpy(), (0, 2, 1.5, 0))
    np.testing.assert_allclose(blur(values, (2, 1.5, 0))[:, 8:-8, 6:-6], expected[:, 8:-8, 6:-6], atol=1e-5)


def test_interpolation_weights_agree_with_numpy():
    known, values, wanted = torch.tensor([0.1, 0.3, 0.8]), torch.tensor([2.0, -1, 5]), torch.rand(30)
    np.testing.assert_allclose(linear_weights(known, wanted) @ values, np.interp(wanted, known, values), atol=1e-5)
    np.testing.assert_allclose(
        cyclic_weights(known, wanted) @ values, np.interp(wanted, known, values, period=1), atol=1e-5
    )


@given(st.integers(0, 999))
def test_signed_distance_agrees_with_scipy(seed):
    grid = oblique_grid(shape=(40, 31, 2), spacing=(1.2, 1.9, 8))
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=grid.shape), (3, 3, 0)) > 0
    found = signed_distance(torch.from_numpy(mask).float(), grid)
    for k in range(2):
        inside, outside = (ndimage.distance_transform_edt(m[..., k], sampling=(1.2, 1.9)) for m in (mask, ~mask))
        expected = (np.minimum(inside + outside, REACH_MM) - 0.6) * np.where(mask[..., k], -1, 1)
        np.testing.assert_allclose(found[..., k], expected, atol=0.02)


def test_reading_slice_by_slice_gives_the_same_values_and_gradients(grid):
    volumes, points = torch.rand(2, 3, *grid.shape), points_inside(grid, 400, margin=-2).reshape(2, 200, 3)
    points.requires_grad_()
    found, expected = sample_slices(volumes.movedim(4, 2), grid, points), sample(volumes, grid, points).mT
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(values.square().sum(), points)[0] for values in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_a_window_covers_its_points_and_keeps_its_voxels_in_place(grid):
    points = grid.to_world(torch.tensor([[8.2, 5.7, 3], [12.9, 30, -4]]))
    window, part = grid.window_around(points, margin_mm=3.4)
    assert window == (slice(5, 16), slice(3, 18))
    torch.testing.assert_close(part.points(), grid.points()[window])
