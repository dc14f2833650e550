"""What the motion networks have in common: their inputs, their interface, and a U-Net."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmrlab.geometry.filters import along
from cmrlab.geometry.spline import cubic


class Views(NamedTuple):
    """One frame of each of n hearts, or n frames of one, resampled to a box whose k runs toward the apex."""

    sax: Tensor  # (n, channel, i, j, k)
    long_axes: Tensor  # (n, view, i, j); black where a view is missing
    planes: Tensor  # (n, view, 3, 4): in the box's mm, each view's i, j and normal, and its centre; 0 if missing


class MotionNetwork(nn.Module):
    """From ED and another frame to the motion between them.

    A motion field is (n, 3, i, j, k): millimetres along the box's axes, on voxels that fill the box, indexed
    on ED. A network that works in stages returns the field of each, and the last one is its answer.
    """

    settings: dict[str, Any]  # the constructor's arguments, which are saved with the weights
    # A small network takes several frames at once, in bfloat16, and learns from augmented and mirrored hearts.
    is_small = True

    def encode_ed(self, ed: Views) -> Any:
        """All that depends on ED alone, so that a cycle computes it once."""
        raise NotImplementedError

    def motion(self, encoded_ed: Any, frames: Views) -> list[Tensor]:
        """The fields to n frames, from n encoded EDs or from one."""
        raise NotImplementedError

    def forward(self, ed: Views, frames: Views) -> list[Tensor]:
        return self.motion(self.encode_ed(ed), frames)


def exact(tensor: Tensor) -> Any:
    """A context for geometry, which mixed precision would round to a third of a millimetre."""
    return torch.autocast(tensor.device.type, enabled=False)


class UNet(nn.Module):
    """A residual U-Net in 2 or 3 dimensions, from `widths[0]` channels to as many of the same size.

    Each level halves the sides, unless `strides` says otherwise. There is no batch norm: it would make a
    displacement depend on the other hearts in a batch, which on a CPU are few.
    """

    def __init__(self, dimensions: int, widths: Sequence[int], strides: Sequence[Any] | None = None) -> None:
        super().__init__()
        conv = {2: nn.Conv2d, 3: nn.Conv3d}[dimensions]
        levels = list(zip(widths, widths[1:], strides or [2] * len(widths)))
        self.down = nn.ModuleList(conv(fine, coarse, 3, stride, padding=1) for fine, coarse, stride in levels)
        self.narrow = nn.ModuleList(conv(coarse, fine, 1) for fine, coarse, _ in levels)
        self.before = nn.ModuleList(conv(width, width, 3, padding=1) for width in widths)
        self.after = nn.ModuleList(conv(width, width, 3, padding=1) for width in widths)

    def forward(self, features: Tensor, level: int = 0) -> Tensor:
        features = features + self.before[level](features.relu())
        if level < len(self.down):
            coarse = self.narrow[level](self.forward(self.down[level](features.relu()), level + 1).relu())
            features = features + F.interpolate(coarse, size=features.shape[2:])
        return features + self.after[level](features.relu())


class SplineHead(nn.Module):
    """From features to a smooth field: they become the control points of a cubic B-spline.

    The field has twice their resolution within the slices. It starts at zero, so training starts from no motion.
    """

    def __init__(self, width: int, typical_mm: float) -> None:
        super().__init__()
        self.controls, self.typical_mm = nn.Conv3d(width, 3, 1), typical_mm
        for parameter in self.controls.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        field = self.typical_mm * self.controls(features.relu()).float().contiguous()
        with exact(field):
            for axis, factor in ((4, 1), (3, 2), (2, 2)):
                count = field.shape[axis]
                positions = (torch.arange(factor * count) + 0.5) / factor - 0.5
                weights = cubic(positions[:, None] - torch.arange(count))
                field = along(weights / weights.sum(dim=1, keepdim=True), field, axis)
        return field
