import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

import cmrlab
from cmrlab.geometry.raster import cut_mask, outline
from cmrlab.geometry.vertices import move_vertices
from tests.helpers import RADIUS, ball, oblique_grid, points_inside


def test_vertex_sampling_agrees_with_scipy_and_has_the_right_gradients(grid):
    field, vertices = torch.randn(2, 3, *grid.shape), torch.stack([points_inside(grid), points_inside(grid)])
    found = cmrlab.sample_at_vertices(field, grid, vertices)
    for subject in range(2):
        voxels = grid.to_voxel(vertices[subject]).numpy().T
        expected = np.stack([map_coordinates(channel.numpy(), voxels, order=1) for channel in field[subject]], 1)
        np.testing.assert_allclose(found[subject], expected, atol=1e-4)

    small = oblique_grid(shape=(4, 3, 2))
    inputs = torch.randn(3, 4, 3, 2).double().requires_grad_(), points_inside(small, 5).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda field, vertices: move_vertices(field, small, vertices), inputs)


def test_an_affine_field_moves_vertices_exactly(grid):
    matrix, vertices = 0.1 * torch.randn(3, 3), points_inside(grid)
    field = ((grid.points() - grid.centre) @ matrix).movedim(-1, 0)
    expected = vertices + (vertices - grid.centre) @ matrix
    np.testing.assert_allclose(move_vertices(field, grid, vertices), expected, atol=1e-4)


@given(seed=st.integers(0, 1000), tau=st.sampled_from([2.0, 3.0]))
def test_the_rasterizer_agrees_with_a_loop(seed, tau):
    torch.manual_seed(seed)
    planes = [[oblique_grid(seed + 3 * s + n, shape=(23, 18, 1)) for n in range(3)] for s in range(2)]
    matrices = torch.stack([torch.stack([plane.world_to_voxel for plane in own]) for own in planes])
    vertices = (planes[0][0].centre + 8 * torch.randn(2, 30, 3)).double().requires_grad_()
    valid = torch.rand(2, 30) < 0.8
    points, probabilities = cmrlab.soft_rasterize(vertices, matrices, tau, valid)

    total = 0
    for s, n in np.ndindex(2, 3):
        voxels = [planes[s][n].to_voxel(vertex) for vertex in vertices[s][valid[s]]]
        kept = [(voxel[:2], torch.exp(-tau * voxel[2] ** 2)) for voxel in voxels if abs(voxel[2]) < 1]
        assert (probabilities[s, n] > 0).sum() == len(kept)
        for index, (position, probability) in enumerate(kept):
            assert torch.allclose(points[s, n, index], position) and torch.isclose(
                probabilities[s, n, index], probability
            )
            total = total + probability * position.prod()
    ours, naive = (torch.autograd.grad(t, vertices)[0] for t in ((probabilities * points.prod(-1)).sum(), total))
    assert torch.allclose(ours, naive)


def test_a_plane_that_the_mesh_misses_keeps_no_vertex(grid):
    far = grid.subgrid((0, 0, 100), (5, 5, 1))
    assert not cmrlab.soft_rasterize(ball(grid).vertices, far.world_to_voxel[None])[1].any()


@given(seed=st.integers(0, 1000), mirrored=st.booleans())
def test_a_cut_mask_holds_the_voxels_inside_the_mesh(seed, mirrored):
    mesh, grid = ball(oblique_grid()), oblique_grid(seed, (14, 31, 5), (1.9, 1.3, 7), mirrored)
    shifts = 3 * torch.randn(5, 3)
    radii = (grid.points() + shifts - grid.centre).norm(dim=-1)
    clear = (radii - RADIUS).abs() > 0.4
    assert torch.equal(cut_mask(mesh, grid, shifts)[clear], (radii < RADIUS)[clear])


def test_a_discs_outline_lies_on_its_circle():
    centre = torch.tensor([20.3, 14.6])
    pixels = torch.stack(torch.meshgrid(torch.arange(41), torch.arange(30), indexing="ij"), dim=-1)
    radii = (outline((pixels - centre).norm(dim=-1) < 11) - centre).norm(dim=1)
    assert float(radii.mean()) == pytest.approx(11, abs=0.1) and (radii - 11).abs().max() <= 0.5
    assert len(radii) > 2 * math.pi * 11
