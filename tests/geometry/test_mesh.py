import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from cmrlab import Mesh
from cmrlab.geometry.filters import blur
from cmrlab.geometry.isosurface import count_crossings, isosurface
from tests.helpers import RADIUS, ball, oblique_grid


def test_a_ball_has_its_radius_volume_and_outward_normals(grid):
    mesh = ball(grid)
    outward = mesh.vertices - grid.centre
    assert mesh.is_watertight()
    assert len(mesh.vertices) == count_crossings((grid.points() - grid.centre).norm(dim=-1) - RADIUS)
    np.testing.assert_allclose(outward.norm(dim=1), RADIUS, atol=0.3)
    assert float(mesh.volume_ml()) == pytest.approx(4 / 3 * math.pi * RADIUS**3 / 1000, rel=0.03)
    assert float(mesh.volume_ml()) == pytest.approx(mesh.to_pyvista().volume / 1000, rel=1e-4)
    assert (mesh.normals() * F.normalize(outward, dim=1)).sum(dim=1).min() > 0.95


def test_a_hole_or_a_flipped_face_is_not_watertight(grid):
    mesh = ball(grid)
    assert not replace(mesh, faces=mesh.faces[1:]).is_watertight()
    assert not replace(mesh, faces=torch.cat([mesh.faces[:1].flip(1), mesh.faces[1:]])).is_watertight()


def test_a_moving_mesh_has_a_volume_per_frame(grid):
    mesh = ball(grid)
    moving = replace(mesh, vertices=torch.stack([mesh.vertices, 2 * mesh.vertices]))
    np.testing.assert_allclose(moving.volume_ml(), mesh.volume_ml() * torch.tensor([1, 8]), rtol=1e-4)


@given(st.integers(0, 999), st.floats(-12, 12))
def test_the_cut_agrees_with_pyvista(seed, height):
    grid = oblique_grid(seed)
    mesh, normal = ball(grid), oblique_grid(seed + 1).normal
    origin = grid.centre + height * normal
    segments = mesh.cut(origin, normal)
    expected = mesh.to_pyvista().slice(normal.numpy(), origin=origin.numpy()).compute_cell_sizes()["Length"].sum()
    assert float(segments.diff(dim=1).norm(dim=-1).sum()) == pytest.approx(expected, rel=1e-3)
    assert ((segments - origin) @ normal).abs().max() < 1e-4


def test_cuts_through_vertices_and_past_the_mesh():
    vertices = torch.tensor([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])
    faces = [face for a in range(4) for face in ([a, (a + 1) % 4, 4], [(a + 1) % 4, a, 5])]
    octahedron, up = Mesh(vertices, torch.tensor(faces)), torch.tensor([0.0, 0, 1])
    assert float(octahedron.cut(torch.zeros(3), up).diff(dim=1).norm(dim=-1).sum()) == pytest.approx(4 * 2**0.5)
    assert octahedron.cut(5 * up, up).shape == (0, 2, 3)


@given(st.integers(0, 999))
def test_any_blob_gives_a_closed_surface(seed):
    torch.manual_seed(seed)
    grid = oblique_grid(seed, mirrored=seed % 2 == 0)
    mesh = isosurface(20 * blur(torch.randn(grid.shape), (2, 2, 2)), grid)
    assert mesh.is_watertight() and mesh.volume_ml() > 0
