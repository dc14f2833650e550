"""The loss of Upendra et al. (2023), which needs no labels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from cmrlab.geometry.transformer import warp


def mean_squared_error(
    moving: Tensor, fixed: Tensor, displacements: Tensor, unseen: float | None = None
) -> Tensor:
    """The mean of (moving(x + u(x)) - fixed(x))^2, for stacks (n, 1, i, j, k) and u (n, 3, i, j, k) in voxels.

    In systole, tissue descends into the stack from above its first slice, where no image shows it. `unseen` is
    the error that such a voxel costs. Without it the voxel is compared with the first slice, and stays there.
    """
    errors = (warp(moving, displacements) - fixed).square()
    if unseen is not None:
        source = torch.arange(fixed.shape[4]).to(fixed) + displacements[:, 2:]
        errors = errors + (-source).clamp(0, 1) * (unseen - errors)
    return errors.mean()


def diffusion(displacements: Tensor, spacing: Sequence[float] = (1, 1, 1)) -> Tensor:
    """The mean of (du_a / dx_b)^2 over the voxels and the nine pairs a and b, by forward differences.

    u (n, 3, i, j, k) and the voxels' `spacing` are in the same unit.
    """
    slopes = [displacements.diff(dim=2 + axis) / step for axis, step in enumerate(spacing)]
    return torch.stack([slope.square().mean() for slope in slopes if slope.numel()]).sum() / 3
