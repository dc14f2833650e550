"""The 2D U-Net that labels short-axis slices."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PIXEL_MM = 1.5
CONTEXT_MM = 10.0  # how far away the two neighbouring slices should be
SIDE_MULTIPLE = 16


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


class Segmenter(nn.Module):
    """A slice between its two neighbours (n, 3, i, j) to logits (n, 4, i, j): background, RV, wall, LV.

    Pixels are 1.5 mm, the sides multiples of 16, and intensities as `standardise` leaves them. Each 2x2
    block of pixels is folded into channels on the way in and unfolded on the way out. That keeps the
    detail, and spares a CPU the full-resolution layers, which are a U-Net's slowest.
    """

    def __init__(self, widths: Sequence[int] = (32, 64, 96, 160)) -> None:
        super().__init__()
        self.settings = {"widths": list(widths)}
        self.down = nn.ModuleList(
            nn.Sequential(convolution(inputs, width, stride=2 if level else 1), convolution(width, width))
            for level, (inputs, width) in enumerate(zip([3 * 4, *widths], widths))
        )
        self.bottom = convolution(widths[-1], widths[-1])
        self.narrow = nn.ModuleList(nn.Conv2d(wide, width, 1) for width, wide in zip(widths, widths[1:]))
        self.up = nn.ModuleList(
            nn.Sequential(convolution(width, width), convolution(width, width)) for width in widths[:-1]
        )
        self.head = nn.Conv2d(widths[0], 4 * 4, 3, padding=1)

    def forward(self, slices: Tensor) -> Tensor:
        features = F.pixel_unshuffle(slices, 2).contiguous(memory_format=torch.channels_last)
        skips = []
        for stage in self.down:
            features = stage(features)
            skips.append(features)
        features = features + self.bottom(features)
        for level in reversed(range(len(self.up))):
            features = skips[level] + F.interpolate(self.narrow[level](features), scale_factor=2.0)
            features = self.up[level](features)
        return F.pixel_shuffle(self.head(features).contiguous(), 2)


def standardise(slices: Tensor) -> Tensor:
    """Give each input (n, 3, i, j) zero mean and unit variance, and rein in bright fat and flow artefacts."""
    centred = slices - slices.mean(dim=(1, 2, 3), keepdim=True)
    deviation = centred.square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
    return (centred / deviation.clamp(min=1e-20)).clamp(-4, 4)


def neighbours(count: int, spacing_mm: float) -> Tensor:
    """(count, 3): for each slice of a stack, the indices of the three slices that the network sees."""
    step = max(1, round(CONTEXT_MM / spacing_mm))
    return (torch.arange(count)[:, None] + torch.tensor([-step, 0, step])).clamp(0, count - 1)


def brightest(volume: Tensor) -> Tensor:
    """The 99th percentile of a volume (i, j, k). The network sees images clipped to it."""
    values = volume[::2, ::2].flatten()
    return values.kthvalue(max(1, round(0.99 * len(values)))).values
