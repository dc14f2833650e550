"""Long axes inside the compact network: comparing them, and placing their features where their planes lie."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.geometry.grid import Grid, sample
from cmrlab.networks.motion import Views, exact

PIXEL_MM = 1.5
SCALARS, VECTORS = 12, 4  # the features that a long axis hands to the 3D network
LIFTED = SCALARS + 2 * VECTORS + 4  # and those that arrive, with four that say how the planes lie


def match_planes(ed: Tensor, seen: Tensor, shifts: Sequence[tuple[int, int]]) -> Tensor:
    """Compare pictures (plane, i, j), and return channels at half the size.

    They hold the frame, its change, and how much worse than the first each other shift would fit. That
    last depends little on what the tissue looks like, so it carries over from phantoms to real scans.
    """

    def blocks(images: Tensor) -> Tensor:  # each 2 x 2 pixels along a new third axis
        return images.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 1, 3, 5, 2, 4).flatten(2, 3)

    misfits = torch.stack([seen.roll((-i, -j), dims=(1, 2)) - ed for i, j in shifts], dim=1).abs_().clamp_(max=0.4)
    misfits = blocks(misfits).sum(dim=2)
    pictures = blocks(torch.stack([2 * seen - 1, 3 * (seen - ed)], dim=1)).flatten(1, 2)
    return torch.cat([pictures, 4 * (misfits[:, 1:] - misfits[:, :1])], dim=1)


def _plane_grid(views: Views, step: int) -> Grid:
    """A long axis's pixels, merged `step` by `step`, in its own millimetres."""
    return Grid.centred((0, 0, 0), (*(side // step for side in views.long_axes.shape[2:]), 1), step * PIXEL_MM)


def plane_points(views: Views, step: int) -> Tensor:
    """(n, view, i, j, 3): where those pixels lie in the box."""
    own = _plane_grid(views, step).points(views.planes.device)[:, :, 0]
    return own @ views.planes[:, :, None, :, :3].mT + views.planes[:, :, None, None, :, 3]


def warp_planes(views: Views, field: Tensor, grid: Grid) -> Tensor:
    """Pull the long axes back through the part of a field (n, 3, i, j, k) that lies within their planes."""
    in_plane = sample(field, grid, plane_points(views, 2)) @ views.planes[:, :, None, :, :3]
    shifts = F.interpolate(in_plane.flatten(0, 1).movedim(-1, 1), scale_factor=2.0, mode="bilinear")
    pixels = _plane_grid(views, 1)
    points = pixels.points(field.device)[:, :, 0] + shifts.movedim(1, -1)
    return sample(views.long_axes.flatten(0, 1)[:, None, :, :, None], pixels, points).reshape(
        views.long_axes.shape
    )


def lift(features: Tensor, views: Views, present: Tensor, shape: Sequence[int]) -> Tensor:
    """Place the long axes' features (plane, channel, i, j) in the 6 mm voxels that their planes pass through.

    Each voxel takes the mean of its nearest pixel in each plane, weighted by how near that plane is.
    """
    with exact(features):
        planes, pixels = views.planes[present], _plane_grid(views, 4)
        voxels = Grid.centred((0, 0, 0), shape, 4 * PIXEL_MM).points(planes.device).flatten(0, 2)
        own = pixels.to_voxel(voxels @ planes[:, :, :3] - planes[:, None, :, 3] @ planes[:, :, :3])
        plane, voxel = (own[..., 2].abs() < 3).nonzero().T
        i, j, k = own[plane, voxel].T
        i, j = i.round().long().clamp(0, pixels.shape[0] - 1), j.round().long().clamp(0, pixels.shape[1] - 1)
        weights = torch.exp(-0.4 * k**2)

        # Some features stand for motion across the picture, so they turn with the plane.
        scalars, vectors = features.float().movedim(1, -1).split([SCALARS, VECTORS], dim=-1)
        x, y = (planes[:, axis, 0, None, None, None].expand(*scalars.shape[:3], 1) for axis in (0, 1))
        table = torch.cat([scalars, x * vectors, y * vectors, x * x, x * y, y * y, torch.ones_like(x)], dim=-1)

        rows = present.nonzero()[plane, 0] * len(voxels) + voxel
        totals = weights.new_full((len(present) * len(voxels),), 0.3).index_add_(0, rows, weights)
        values = table.flatten(0, 2).index_select(0, (plane * pixels.shape[0] + i) * pixels.shape[1] + j)
        placed = values.new_zeros(len(totals), table.shape[-1])
        placed.index_add_(0, rows, values * (weights / totals[rows])[:, None])
        return placed.reshape(len(present), *shape, -1).movedim(-1, 1)
