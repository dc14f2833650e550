"""These run in environment.yml's environment."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cmrlab import InputError, Mesh
from cmrlab.measures.mesh_losses import smoothness_loss
from cmrlab.measures.surfaces import surface_distance
from tests.helpers import ball

losses = pytest.importorskip("pytorch3d.loss", reason="pytorch3d comes with environment.yml")
structures = pytest.importorskip("pytorch3d.structures")


def bumpy(grid, radius):
    mesh = ball(grid, radius)
    return replace(mesh, vertices=(mesh.vertices + 0.2 * torch.randn_like(mesh.vertices)).requires_grad_())


def test_meshes_convert_both_ways(tracking):
    moving = tracking.surfaces["myocardium"]
    for mesh, count in ((moving, 25), (moving[3], 1)):
        theirs = mesh.to_pytorch3d()
        back = Mesh.from_pytorch3d(theirs)
        assert len(theirs) == count
        assert torch.equal(back.vertices, mesh.vertices) and torch.equal(back.faces, mesh.faces)
    np.testing.assert_allclose(theirs.verts_normals_packed(), moving[3].normals(), atol=1e-3)
    unlike = structures.join_meshes_as_batch([theirs, tracking.surfaces["lv"][0].to_pytorch3d()])
    with pytest.raises(InputError, match="share their faces"):
        Mesh.from_pytorch3d(unlike)


def test_the_laplacian_loss_and_its_gradient_agree(grid):
    still = bumpy(grid, 15)
    mesh = replace(still, vertices=torch.stack([still.vertices, 0.8 * still.vertices]))
    ours = smoothness_loss(mesh.vertices, mesh.neighbours().expand(2, -1, -1))
    theirs = losses.mesh_laplacian_smoothing(mesh.to_pytorch3d(), "uniform")
    assert torch.isclose(ours, theirs, rtol=1e-4)
    found, expected = (torch.autograd.grad(loss, still.vertices, retain_graph=True)[0] for loss in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-3 * float(expected.abs().max()))


def test_the_surface_distance_and_its_gradient_agree(grid):
    def their_mean(points, mesh):
        theirs, start = mesh.to_pytorch3d(), torch.zeros(1, dtype=torch.long)
        triangles = theirs.verts_packed()[theirs.faces_packed()]
        # The last argument is min_triangle_area, whose default distorts small triangles.
        squares = losses.point_mesh_distance.point_face_distance(
            points, start, triangles, start, len(points), 1e-9
        )
        return squares.sqrt().mean()

    first, second = bumpy(grid, 15), bumpy(grid, 12)
    ours = surface_distance(first, second)
    theirs = (their_mean(first.vertices, second) + their_mean(second.vertices, first)) / 2
    assert torch.isclose(ours, theirs, rtol=1e-4)
    inputs = first.vertices, second.vertices
    for found, expected in zip(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs)):
        np.testing.assert_allclose(found, expected, atol=1e-2 * float(expected.abs().max()))
