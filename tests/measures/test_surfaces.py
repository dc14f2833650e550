import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import directed_hausdorff

from cmrlab import Mesh
from cmrlab.measures.surfaces import (
    boundary_f_score,
    distances_to_mesh,
    hausdorff_distance,
    surface_distance,
    vertex_error,
)
from tests.helpers import ball


def test_distances_to_a_triangles_face_edge_and_corner():
    corners = torch.tensor([[0.0, 0, 0], [4, 0, 0], [0, 3, 0]]).double().requires_grad_()
    points = torch.tensor([[1.0, 1, 2], [2, -3, 4], [7, -4, 0]]).double().requires_grad_()

    def distances(points, corners):
        return distances_to_mesh(points, Mesh(corners, torch.tensor([[0, 1, 2]])))

    np.testing.assert_allclose(distances(points, corners).detach(), [2, 5, 5])
    assert torch.autograd.gradcheck(distances, (points, corners))


def test_concentric_balls_lie_their_difference_apart(grid):
    assert float(surface_distance(ball(grid, 15), ball(grid, 12))) == pytest.approx(3, abs=0.1)


def test_only_the_vertex_error_sees_a_twist(grid):
    mesh, cos, sin = ball(grid), math.cos(0.3), math.sin(0.3)
    turned = grid.centre + (mesh.vertices - grid.centre) @ torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    assert surface_distance(mesh, Mesh(turned, mesh.faces)) < 0.15 and vertex_error(mesh.vertices, turned) > 3


@given(seed=st.integers(0, 1000))
def test_contour_metrics_agree_with_scipy_and_with_counting(seed):
    torch.manual_seed(seed)
    first, second = 30 * torch.rand(25, 3), 30 * torch.rand(40, 3)
    expected = max(directed_hausdorff(first, second)[0], directed_hausdorff(second, first)[0])
    assert hausdorff_distance(first, second) == pytest.approx(expected)

    scores = []
    for pixels in range(1, 6):
        close = torch.cdist(first.double(), second.double()) <= 1.25 * pixels * (1 + 1e-4)
        precision, recall = close.any(dim=1).float().mean(), close.any(dim=0).float().mean()
        scores.append(2 * precision * recall / (precision + recall) if close.any() else 0)
    assert boundary_f_score(first, second, 1.25) == pytest.approx(float(sum(scores) / 5), abs=1e-6)


def test_a_line_three_pixels_off_and_a_complete_miss():
    line = torch.stack([torch.arange(50.0), torch.zeros(50)], dim=1)
    assert boundary_f_score(line, line + torch.tensor([0, 3])) == pytest.approx(3 / 5)
    assert boundary_f_score(line[:0], line) == 0 and hausdorff_distance(line[:0], line) == math.inf
