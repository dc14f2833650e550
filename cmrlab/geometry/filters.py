"""Linear filters that work on one axis at a time, each as a small matrix."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def along(matrix: Tensor, values: Tensor, dim: int) -> Tensor:
    """Apply a (new, old) matrix to one axis of `values`."""
    dim %= values.ndim
    matrix = matrix.to(values)
    before, after = values.shape[:dim], values.shape[dim + 1 :]
    blocks = values.reshape(before.numel(), values.shape[dim], after.numel())
    result = blocks[..., 0] @ matrix.T if after.numel() == 1 else matrix @ blocks
    return result.reshape(*before, len(matrix), *after)


def blur(values: Tensor, sigmas: Sequence[float]) -> Tensor:
    """Gaussian blur of the last axes, with one sigma in voxels for each; 0 leaves an axis alone."""
    for dim, sigma in enumerate(sigmas, start=-len(sigmas)):
        if sigma > 0:
            index = torch.arange(values.shape[dim])
            distance = (index[:, None] - index) / sigma
            weights = torch.exp(-0.5 * distance**2) * (distance.abs() <= 4)  # denormal tails are slow
            values = along(weights / weights.sum(dim=1, keepdim=True), values, dim)
    return values


def linear_weights(known: Tensor, wanted: Tensor) -> Tensor:
    """(wanted, known) weights of linear interpolation between ascending positions, constant past the ends."""
    if len(known) == 1:
        return torch.ones(len(wanted), 1)
    known, wanted = known.float().cpu(), wanted.float().cpu()
    upper = torch.searchsorted(known, wanted.contiguous()).clamp(1, len(known) - 1)
    fraction = ((wanted - known[upper - 1]) / (known[upper] - known[upper - 1])).clamp(0, 1)[:, None]
    one_hot = torch.eye(len(known))
    return (1 - fraction) * one_hot[upper - 1] + fraction * one_hot[upper]


def phase_differences(first: Tensor, second: Tensor) -> Tensor:
    """(first, second): each phase less each other, the shorter way round the cycle."""
    return (first[:, None] - second + 0.5) % 1 - 0.5


def cyclic_weights(known: Tensor, wanted: Tensor) -> Tensor:
    """As `linear_weights`, for phases in [0, 1) that wrap round the cycle."""
    three_cycles = linear_weights(torch.cat([known - 1, known, known + 1]), wanted)
    return three_cycles.reshape(len(wanted), 3, len(known)).sum(dim=1)
