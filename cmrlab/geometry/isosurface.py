"""From a signed distance volume to a smooth, closed mesh."""

import numpy as np
import torch
from scipy import sparse
from skimage.measure import marching_cubes
from torch import Tensor

from cmrlab.geometry.grid import Grid
from cmrlab.geometry.mesh import Mesh


def count_crossings(distance: Tensor) -> int:
    """How many vertices `isosurface` will give: one for each voxel edge on which the sign changes."""
    return sum(int((distance < 0).diff(dim=dim).sum()) for dim in range(3))


def isosurface(distance: Tensor, grid: Grid) -> Mesh:
    """The largest closed surface on which `distance` (i, j, k) is zero, by marching cubes."""
    volume = np.pad(distance.numpy(force=True), 1, constant_values=float(grid.spacing.max()))
    volume[np.abs(volume) < 1e-3] = 1e-3  # a zero at a corner would give faces with no area
    voxels, faces, _, _ = marching_cubes(volume, 0)
    if grid.voxel_to_world.det() < 0:  # a mirrored grid turns the surface inside out
        faces = faces[:, ::-1]

    starts, ends = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    neighbours = sparse.csr_array((np.ones(len(starts), np.float32), (starts, ends)), shape=[len(voxels)] * 2)
    degree = neighbours.sum(axis=1)[:, None]
    # Taubin's smoothing: a step toward the neighbours' mean evens out slivers, and one back undoes the shrinking.
    for step in (0.5, -0.52) * 6:
        voxels = voxels + step * (neighbours @ voxels / degree - voxels)

    _, pieces = sparse.csgraph.connected_components(neighbours)
    kept = pieces == np.bincount(pieces).argmax()
    faces = (kept.cumsum() - 1)[faces[kept[faces[:, 0]]]]
    vertices = grid.to_world(torch.from_numpy(voxels[kept] - 1).float())
    return Mesh(vertices.to(distance.device), torch.from_numpy(faces).long().to(distance.device))
