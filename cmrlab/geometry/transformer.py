"""The spatial transformer: warping, resizing and integrating on a network's own voxels, with no world about them.

A displacement field here is (n, 3, i, j, k), in voxels along i, j and k.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from cmrlab.geometry.filters import along, linear_weights
from cmrlab.geometry.grid import Grid, sample


def warp(volumes: Tensor, displacements: Tensor) -> Tensor:
    """result(x) = volumes(x + u(x)), for volumes (n, channel, i, j, k). It is differentiable in both."""
    voxels = Grid(volumes.shape[2:], torch.eye(4))
    return sample(volumes, voxels, voxels.points(volumes.device) + displacements.movedim(1, -1)).movedim(-1, 1)


def integrate(velocities: Tensor, steps: int = 7) -> Tensor:
    """Where a steady flow carries each voxel in unit time, by scaling and squaring. Such a map does not fold.

    Over 1 / 2^steps of the time, the displacement is about the velocity's share. Applying that map twice gives
    the map for twice the time.
    """
    displacements = velocities / 2**steps
    for _ in range(steps):
        displacements = displacements + warp(displacements, displacements)
    return displacements


def resize(volumes: Tensor, shape: Sequence[int]) -> Tensor:
    """Trilinear resampling of (n, channel, i, j, k). One axis at a time is far faster on a CPU than torch's."""
    volumes = volumes.movedim(1, -1)
    for dim, size in reversed(list(enumerate(shape, start=1))):
        if (count := volumes.shape[dim]) != size:
            centres = (torch.arange(size) + 0.5) * count / size - 0.5
            volumes = along(linear_weights(torch.arange(count), centres), volumes, dim)
    return volumes.movedim(-1, 1)


def resize_field(displacements: Tensor, shape: Sequence[int]) -> Tensor:
    """The same motion on other voxels that fill the same box."""
    zoom = displacements.new_tensor(shape) / displacements.new_tensor(displacements.shape[2:])
    return resize(displacements * zoom[:, None, None, None], shape)
