"""Small inputs for the assignments' tests and pictures, and the two helpers that students are given."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from cmrlab.geometry.grid import Grid, sample
from cmrlab.geometry.mesh import Mesh


def voxel_centres(affine: Tensor, shape: Sequence[int]) -> Tensor:
    """(i, j, k, 3): the world position in mm of every voxel of a grid."""
    return Grid(shape, affine).points()


def read(values: Tensor, affine: Tensor, points: Tensor) -> Tensor:
    """Interpolate an image (i, j, k) or a field (i, j, k, 3) at world points (..., 3), differentiably.

    Past the grid's edge, the value is that at the edge.
    """
    if values.ndim == 3:
        return read(values[..., None], affine, points)[..., 0]
    return sample(values.movedim(-1, 0), Grid(values.shape[:3], affine), points.to(values))


def affine_of(grid: Grid) -> Tensor:
    """A grid's `voxel_to_world` in float32, like everything else in the assignments."""
    return grid.voxel_to_world.float()


def noise(rng: np.random.Generator, *shape: int) -> Tensor:
    """Standard normal numbers."""
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def rotation(rng: np.random.Generator) -> Tensor:
    """(3, 3): a turn of 30 to 150 degrees about any axis, so never its own transpose."""
    axis = rng.standard_normal(3)
    turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * rng.uniform(30, 150), degrees=True)
    return torch.from_numpy(turn.as_matrix()).float()


def plain_grid(shape: Sequence[int] = (9, 8, 7)) -> Grid:
    """Voxels of 2 x 3 x 4 mm along the world's axes, about its origin."""
    return Grid.centred((0, 0, 0), shape, (2, 3, 4))


def oblique_grid(
    rng: np.random.Generator, shape: Sequence[int] = (11, 9, 7), centre: Tensor | None = None
) -> Grid:
    """A turned, off-centre grid with three different spacings."""
    spacing = rng.uniform((1.2, 2.2, 4), (1.8, 3, 6))
    return Grid.centred(30 * noise(rng, 3) if centre is None else centre, shape, spacing, rotation(rng))


def points_in(rng: np.random.Generator, grid: Grid, count: int = 40, beyond: float = 0) -> Tensor:
    """(count, 3): world points between a grid's outer voxel centres, or up to `beyond` voxels past them."""
    return grid.to_world(
        torch.from_numpy(rng.uniform(-beyond, np.add(grid.shape, beyond - 1), (count, 3))).float()
    )


def smooth_field(rng: np.random.Generator, grid: Grid, mm: float = 3) -> Tensor:
    """(i, j, k, 3): a wave of amplitude `mm` along each world axis. Up to 3 mm, it cannot fold."""
    return mm * torch.sin((grid.points() - grid.centre) @ rotation(rng) / 7 + noise(rng, 3))


def cup(rings: int = 8, spokes: int = 14) -> Mesh:
    """Half an ellipsoid the size of a left ventricle. Its tip is at z = -40 mm, and its open rim at 30."""
    down, around = torch.meshgrid(
        torch.arange(1, rings + 1) * math.pi / 2 / rings,
        torch.arange(spokes) * 2 * math.pi / spokes,
        indexing="ij",
    )
    wall = torch.stack([28 * down.sin() * around.cos(), 24 * down.sin() * around.sin(), 30 - 70 * down.cos()], -1)
    here = 1 + torch.arange(rings * spokes).reshape(rings, spokes)  # vertex 0 is the tip
    beside = here.roll(-1, dims=1)
    corners = [
        (0 * here[0], beside[0], here[0]),
        (here[:-1], beside[:-1], beside[1:]),
        (here[:-1], beside[1:], here[1:]),
    ]
    faces = torch.cat([torch.stack(three, dim=-1).reshape(-1, 3) for three in corners])
    return Mesh(torch.cat([torch.tensor([[0.0, 0, -40]]), wall.reshape(-1, 3)]), faces)
