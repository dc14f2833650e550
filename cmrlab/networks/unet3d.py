"""The 3D U-Net baseline, which like FFD and demons sees only the two short-axis images."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cmrlab.networks.compact import IMAGE
from cmrlab.networks.motion import MotionNetwork, SplineHead, UNet, Views
from cmrlab.networks.speed import channels_last


class UNet3d(MotionNetwork):
    """It reads the same box as `CompactNet`, costs about as much to run, and ends in the same spline."""

    def __init__(self, widths: Sequence[int] = (16, 32, 64, 96)) -> None:
        super().__init__()
        self.settings = {"widths": list(widths)}
        self.stem = nn.Conv3d(8, widths[0], 3, padding=1)
        self.body = UNet(3, widths, strides=[(2, 2, 1), 2, 2])
        self.shrink = nn.Conv3d(widths[0], widths[1], (4, 4, 1), (2, 2, 1), padding=(1, 1, 0))
        self.head = SplineHead(widths[1], typical_mm=4.0)

    def encode_ed(self, ed: Views) -> Tensor:
        return ed.sax[:, IMAGE]

    def motion(self, encoded_ed: Tensor, frames: Views) -> list[Tensor]:
        pair = torch.cat([encoded_ed.expand(len(frames.sax), -1, -1, -1, -1), frames.sax[:, IMAGE]], dim=1)
        return [self.head(self.shrink(self.body(self.stem(channels_last(pair))).relu()))]
