import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage

from cmrlab.geometry.transformer import integrate, resize, resize_field, warp
from cmrlab.measures.registration_losses import diffusion, mean_squared_error

SHAPE = (21, 17, 9)
SHAPES = st.tuples(*[st.integers(1, 12)] * 3)


def linear_field(matrix, shape=SHAPE):
    offsets = torch.from_numpy(np.indices(shape)).float() - (torch.tensor(shape)[:, None, None, None] - 1) / 2
    return torch.einsum("ab,bijk->aijk", matrix, offsets)[None]


@given(SHAPES)
def test_warping_matches_scipy(shape):
    volume, field = torch.rand(1, 1, *shape), 2 * torch.randn(1, 3, *shape)
    expected = ndimage.map_coordinates(volume[0, 0], np.indices(shape) + field[0].numpy(), order=1, mode="nearest")
    np.testing.assert_allclose(warp(volume, field)[0, 0], expected, atol=1e-4)


@given(SHAPES, SHAPES)
def test_resizing_matches_torch(shape, wanted):
    volumes = torch.rand(2, 3, *shape)
    assert torch.allclose(resize(volumes, wanted), F.interpolate(volumes, wanted, mode="trilinear"), atol=1e-5)


def test_a_resized_field_moves_things_as_far():
    field = resize_field(torch.ones(1, 3, 8, 6, 4), (16, 3, 4))
    assert torch.allclose(field[0, :, 3, 1, 2], torch.tensor([2, 0.5, 1]))


def test_integrating_a_linear_flow_gives_the_matrix_exponential():
    rates = torch.tensor([[-0.5, 0.3, 0.0], [-0.3, -0.4, 0.1], [0.0, 0.05, -0.6]])
    expected = linear_field(torch.from_numpy(linalg.expm(rates.numpy())) - torch.eye(3))
    assert (integrate(linear_field(rates)) - expected)[..., 5:-5, 4:-4, 2:-2].abs().max() < 0.02


def test_diffusion_is_the_mean_squared_gradient():
    gradient, spacing = torch.randn(3, 3), torch.tensor([1.5, 2.0, 10.0])
    found = diffusion(linear_field(gradient * spacing), spacing.tolist())
    assert float(found) == pytest.approx(float(gradient.square().mean()), rel=1e-4)
    assert diffusion(torch.ones(1, 3, 4, 4, 1)) == 0


def test_the_error_is_least_where_the_field_points_from_fixed_to_moving():
    moving = F.pad(torch.rand(1, 1, 9, 8, 5), (0, 0, 0, 0, 3, 3))
    field = torch.zeros(1, 3, *moving.shape[2:])
    field[:, 0] = -2
    assert mean_squared_error(moving, moving.roll(2, dims=2), field) < 1e-10
    assert mean_squared_error(moving, moving.roll(2, dims=2), -field) > 0.05


def test_tissue_from_above_the_stack_costs_the_fixed_error():
    moving, field = torch.rand(1, 1, 9, 8, 5), torch.zeros(1, 3, 9, 8, 5)
    field[:, 2] = -1
    assert float(mean_squared_error(moving, moving.roll(1, dims=4), field, unseen=0.5)) == pytest.approx(0.1)
