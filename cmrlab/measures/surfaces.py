"""How far apart two surfaces or two contours lie: the metrics of Meng et al. (2022)."""

from __future__ import annotations

import torch
from scipy.spatial import KDTree
from torch import Tensor

from cmrlab.geometry.mesh import Mesh


def distances_to_mesh(points: Tensor, mesh: Mesh) -> Tensor:
    """The exact distance from each point (n, 3) to the nearest triangle of a still mesh, differentiable in both.

    VTK finds the nearest point. At a minimum its sliding changes nothing, so it can be pinned to its triangle.
    """
    faces, nearest = mesh.to_pyvista().find_closest_cell(points.numpy(force=True), return_closest_point=True)
    corners = mesh.vertices[mesh.faces[torch.as_tensor(faces).reshape(-1)]]
    origin, edges = corners[:, :1], corners[:, 1:] - corners[:, :1]
    with torch.no_grad():
        shares = (torch.as_tensor(nearest).to(points).reshape(-1, 1, 3) - origin) @ torch.linalg.pinv(edges)
    return (points - (origin + shares @ edges)[:, 0]).norm(dim=1)


def surface_distance(first: Mesh, second: Mesh) -> Tensor:
    """The mean distance in mm from each mesh's vertices to the other's triangles, averaged over both ways."""
    return (
        distances_to_mesh(first.vertices, second).mean() + distances_to_mesh(second.vertices, first).mean()
    ) / 2


def vertex_error(vertices: Tensor, true_vertices: Tensor) -> Tensor:
    """The mean distance between matching vertices (..., n, 3). Unlike the others, it sees tissue sliding."""
    return (vertices - true_vertices).norm(dim=-1).mean(dim=-1)


def hausdorff_distance(first: Tensor, second: Tensor) -> float:
    """The furthest that a point of either contour (n, 2 or 3) lies from the other; infinite if one is empty."""
    if len(first) == 0 or len(second) == 0:
        return torch.inf
    return float(torch.cat([_nearest(first, second), _nearest(second, first)]).max())


def boundary_f_score(found: Tensor, true: Tensor, pixel: float = 1.0) -> float:
    """BoundF, from 0 to 1: the F-score of two contours, averaged over tolerances of 1 to 5 times `pixel`.

    A point is a hit if the other contour passes within the tolerance. A complete miss scores 0.
    """
    if len(found) == 0 or len(true) == 0:
        return 0.0
    tolerances = pixel * torch.arange(1, 6)[:, None] * (1 + 1e-4)  # exactly one pixel away is a hit
    precision, recall = (
        (_nearest(a, b) <= tolerances).float().mean(dim=1) for a, b in ((found, true), (true, found))
    )
    return float((2 * precision * recall / (precision + recall).clamp(min=1e-9)).mean())


def _nearest(points: Tensor, others: Tensor) -> Tensor:
    return torch.from_numpy(KDTree(others.numpy(force=True)).query(points.numpy(force=True))[0])
