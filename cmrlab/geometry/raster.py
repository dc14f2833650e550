"""From meshes to planes: the soft rasterizer that training differentiates, and the exact cut as a mask."""

from __future__ import annotations

import torch
from torch import Tensor

from cmrlab.geometry.grid import Grid, transform_vectors
from cmrlab.geometry.mesh import Mesh


def soft_rasterize(
    vertices: Tensor, world_to_planes: Tensor, tau: float = 3.0, valid: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Equation 5 of Meng et al. (2022): a vertex d voxels from a plane lies on it with p = exp(-tau d^2).

    vertices: ([subject,] vertex, 3) in world mm. `valid` ([subject,] vertex) is False for padding.
    world_to_planes: ([subject,] plane, 4, 4), the `world_to_voxel` of each plane's one-slice grid.

    Returns the vertices with |d| < 1: their pixel positions ([subject,] plane, n, 2) and their
    probabilities ([subject,] plane, n), which are 0 where a plane has fewer than n. The positions are not
    rounded, as that would cut the gradient within the plane.
    """
    matrices = world_to_planes.to(vertices)
    with torch.no_grad():
        near = (matrices[..., 2, :3] @ vertices.mT + matrices[..., 2, 3:]).abs_() < 1
        indices, kept = _true_first(near if valid is None else near & valid[..., None, :])
    chosen = vertices.gather(-2, indices.flatten(-2)[..., None].expand(*indices.shape[:-2], -1, 3))
    voxels = chosen.reshape(*indices.shape, 3) @ matrices[..., :3, :3].mT + matrices[..., None, :3, 3]
    return voxels[..., :2], torch.exp(-tau * torch.where(kept, voxels[..., 2], 0) ** 2) * kept


def _true_first(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The indices at which each row is True, padded with zeros to one length, and which are not padding."""
    counts = mask.sum(dim=-1, keepdim=True)
    kept = torch.arange(max(1, int(counts.max())), device=mask.device) < counts
    return torch.zeros_like(kept, dtype=torch.long).masked_scatter_(kept, mask.nonzero()[:, -1]), kept


def cut_mask(mesh: Mesh, grid: Grid, shifts: Tensor | None = None) -> Tensor:
    """Which voxel centres (i, j, k) lie inside a still, closed mesh, from its exact cut with each slice.

    Along each row of pixels, a centre is inside if the cut crosses the row an odd number of times before it.
    `shifts` (k, 3) displace the slices in the world, as a cine's do.
    """
    columns, rows, slices = grid.shape
    voxels, up = grid.to_voxel(mesh.vertices), mesh.vertices.new_tensor([0, 0, 1])
    offsets = transform_vectors(grid.world_to_voxel, torch.zeros(slices, 3) if shifts is None else shifts).to(up)
    lowest, highest = voxels[:, 2][mesh.faces.T].aminmax(dim=0)
    inside = torch.zeros(grid.shape, dtype=torch.bool, device=up.device)
    for k, offset in enumerate(offsets):
        origin = k * up + offset
        crossed = mesh.faces[(lowest <= origin[2]) & (highest > origin[2])]
        if len(crossed) == 0:
            continue
        start, end = (Mesh(voxels, crossed).cut(origin, up) - offset).unbind(dim=1)
        row_numbers = torch.arange(rows).to(up)
        segment, row = ((start[:, 1:2] > row_numbers) != (end[:, 1:2] > row_numbers)).nonzero().T
        start, end = start[segment], end[segment]
        column = torch.lerp(start[:, 0], end[:, 0], (row - start[:, 1]) / (end[:, 1] - start[:, 1]))
        crossings = torch.zeros(columns + 1, rows, dtype=torch.uint8, device=up.device)
        crossings.index_put_((column.ceil().clamp(0, columns).long(), row), crossings.new_ones(()), True)
        inside[..., k] = crossings.cumsum(dim=0, dtype=torch.uint8)[:-1] & 1
    return inside


def outline(mask: Tensor) -> Tensor:
    """The contour of a mask (i, j) in pixels (n, 2): the midpoints between neighbours that differ."""
    halves = torch.eye(2, device=mask.device) / 2
    return torch.cat([mask.diff(dim=axis).nonzero() + halves[axis] for axis in (0, 1)])
