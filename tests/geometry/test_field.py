import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from cmrlab import InputError, MotionField
from cmrlab.geometry.field import BACKWARD
from cmrlab.geometry.filters import blur
from cmrlab.geometry.spline import PointReader, cubic, read_on_grid, spline_matrices
from tests.helpers import oblique_grid, points_inside

SHEAR = torch.tensor([[0.9, 0.1, 0.0], [-0.05, 0.8, 0.1], [0.02, 0.0, 1.05]])


def linear_field(grid, matrix, shift=(0.0, 0.0, 0.0)):
    offsets = grid.points() - grid.centre
    return MotionField((offsets @ matrix.T - offsets + torch.tensor(shift)).movedim(-1, 0)[None], grid)


def test_a_linear_map_moves_points_and_volume_exactly(grid):
    field, points = linear_field(grid, SHEAR), points_inside(grid)
    np.testing.assert_allclose(field.move(points)[0], (points - grid.centre) @ SHEAR.T + grid.centre, atol=1e-3)
    np.testing.assert_allclose(field.deformation_gradient(), SHEAR.expand(1, *grid.shape, 3, 3), atol=1e-4)
    np.testing.assert_allclose(field.jacobian(), float(SHEAR.det()), atol=1e-4)


def test_a_mirroring_is_a_fold(grid):
    assert (linear_field(grid, torch.diag(torch.tensor([-1.0, 1, 1]))).jacobian() < 0).all()


def test_the_field_reaches_past_its_grid(grid):
    far = grid.centre + 500 * grid.normal
    np.testing.assert_allclose(linear_field(grid, torch.eye(3), (1, 2, 3)).sample(far)[0], [1, 2, 3], atol=1e-4)


def test_warp_pulls_values_from_where_the_field_points(grid):
    volume, one_voxel = torch.rand(grid.shape), grid.voxel_to_world[:3, 1].tolist()
    np.testing.assert_allclose(
        linear_field(grid, torch.eye(3), one_voxel).warp(volume)[0, :, :-1], volume[:, 1:], atol=1e-4
    )


def test_compose_applies_the_maps_in_order(grid):
    first, second = linear_field(grid, torch.eye(3), (2, 0, 1)), linear_field(grid, SHEAR)
    points = points_inside(grid, margin=3)
    np.testing.assert_allclose(
        first.compose(second).move(points)[0], second.move(first.move(points)[0])[0], atol=1e-3
    )
    assert not torch.allclose(first.compose(second).move(points), second.compose(first).move(points), atol=0.05)


@pytest.mark.parametrize("scale", [0.15, 0.7, 2.5])
def test_inversion_holds_where_fixed_point_iteration_would_not(grid, scale):
    field = linear_field(grid, scale * torch.eye(3))
    inverse = field.invert()
    assert inverse.direction == BACKWARD
    round_trip = field.move(inverse.move(grid.points())[0])[0]
    assert (round_trip - grid.points()).norm(dim=-1).max() < 0.02


@given(st.integers(0, 999))
def test_a_smooth_field_and_its_inverse_cancel(seed):
    torch.manual_seed(seed)
    grid = oblique_grid(seed)
    noise = blur(torch.randn(2, 3, *grid.shape), (4, 3, 2))
    field = MotionField(3 * noise / noise.abs().max(), grid)
    assert field.invert().compose(field).displacements.abs().max() < 0.02


def test_jacobian_agrees_with_simpleitk():
    sitk = pytest.importorskip("SimpleITK")
    grid = oblique_grid()
    field = MotionField(20 * blur(torch.randn(1, 3, *grid.shape), (2, 2, 2)), grid)
    along_axes = field.displacements[0].movedim(0, -1) @ grid.axes  # that filter ignores an image's direction
    image = sitk.GetImageFromArray(along_axes.permute(2, 1, 0, 3).double().numpy(), isVector=True)
    image.SetSpacing(grid.spacing.tolist())
    expected = sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(image)).T
    np.testing.assert_allclose(field.jacobian()[0, 1:-1, 1:-1, 1:-1], expected[1:-1, 1:-1, 1:-1], atol=1e-4)


def test_a_field_must_fit_its_grid(grid):
    with pytest.raises(InputError, match="displacements must be"):
        MotionField(torch.zeros(1, *grid.shape, 3), grid)


def test_the_cubic_is_scipys():
    x = torch.linspace(-1.99, 1.99, 41)
    np.testing.assert_allclose(cubic(x), BSpline.basis_element(np.arange(-2, 3))(x), atol=1e-6)


def test_point_reader_agrees_with_the_plain_sum_in_values_slopes_and_gradients(grid):
    coefficients = torch.randn(*grid.shape, 2, requires_grad=True)
    points = points_inside(grid, 30, margin=1.1).requires_grad_()
    a, b, c = (cubic(grid.to_voxel(points)[:, axis, None] - torch.arange(grid.shape[axis])) for axis in range(3))
    plain = torch.einsum("ni,nj,nk,ijkc->nc", a, b, c, coefficients)
    fast = PointReader(grid, points.detach())(coefficients)
    np.testing.assert_allclose(fast.detach(), plain.detach(), atol=1e-5)

    (slopes,) = torch.autograd.grad(plain[:, 0].sum(), points, retain_graph=True)
    found = PointReader(grid, points.detach(), slopes=True)(coefficients)[..., 0]
    np.testing.assert_allclose(found.detach(), slopes @ grid.axes, atol=1e-4)
    gradients = [torch.autograd.grad(values.square().sum(), coefficients)[0] for values in (fast, plain)]
    np.testing.assert_allclose(*gradients, atol=1e-5)


def test_a_spline_reads_the_same_on_a_grid_and_at_its_points(grid):
    coefficients, fine = torch.randn(*grid.shape, 2), grid.subgrid((2, 1.5, 1.2), (9, 8, 7), (0.7, 1.3, 0.4))
    at_points = PointReader(grid, fine.points().reshape(-1, 3))(coefficients)
    np.testing.assert_allclose(
        read_on_grid(coefficients, spline_matrices(grid, fine)).reshape(-1, 2), at_points, atol=1e-4
    )
