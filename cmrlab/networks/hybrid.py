"""The `paper` preset of the hybrid 2D/3D network of Meng et al. (2022), with 21,764,323 parameters."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmrlab.networks.motion import MotionNetwork, Views
from cmrlab.networks.speed import channels_last

LEVELS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # the 2D encoder's channels and convolutions
DEPTH = 64  # the number of slices, which are first the 2D network's channels and then the 3D network's depth
VOXEL_MM = (1.25, 1.25, 2.0)


def block(kind: type, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    """A convolution without bias, batch norm and ReLU."""
    extra = {"output_padding": 1} if kind is nn.ConvTranspose3d else {}
    norm = nn.BatchNorm2d if kind is nn.Conv2d else nn.BatchNorm3d
    convolution = kind(inputs, outputs, size, stride, size // 2, bias=False, **extra)
    return nn.Sequential(convolution, norm(outputs), nn.ReLU(True))


class PaperNet(MotionNetwork):
    """Reads a short axis (n, 1, i, j, 64) and a 2CH and a 4CH (n, 2, i, j), whose sides are multiples of 16.

    It joins the views pixel by pixel, with no regard to where their planes lie.
    """

    is_small = False  # one frame fills the processor, and it is so deep that bfloat16 would show

    def __init__(self, views: tuple[str, ...] = ("sax", "2ch", "4ch")) -> None:
        super().__init__()
        self.settings = {"views": list(views)}
        flat, solid = nn.Conv2d, nn.Conv3d
        self.stem = nn.Sequential(block(flat, 1, 32), block(flat, 32, DEPTH))
        self.encoder, inputs = nn.ModuleList(), DEPTH
        for level, (width, count) in enumerate(LEVELS):
            rest = [block(flat, width, width) for _ in range(count - 1)]
            self.encoder.append(nn.Sequential(block(flat, inputs, width, stride=2 if level else 1), *rest))
            inputs = width
        self.pairing = nn.ModuleList(block(flat, 2 * width, 64) for width, _ in LEVELS)
        self.mix, self.to_depth = block(flat, 3 * len(LEVELS) * 64, 64, size=1), block(flat, 64, DEPTH, size=1)

        self.volume = nn.Sequential(block(solid, 1, 32))
        for width in (64, 128, 256):
            self.volume.extend([block(solid, width // 2, width, stride=2), block(solid, width, width)])
        for width in (128, 64, 32):
            self.volume.extend([block(nn.ConvTranspose3d, 2 * width, width, stride=2), block(solid, width, width)])
        self.head = nn.Conv3d(32, 3, 1)
        with torch.no_grad():  # a head of the usual size would start tens of millimetres from no motion
            self.head.weight.mul_(0.01)
            self.head.bias.zero_()  # type: ignore[union-attr]

    def encode_ed(self, ed: Views) -> list[Tensor]:
        """Each level's features (n, view, channel, i, j). Other frames are encoded in the same way."""
        long_axes = self.stem(channels_last(ed.long_axes.flatten(0, 1)[:, None])).unflatten(0, (-1, 2))
        slices = ed.sax.movedim(4, 2).to(long_axes)
        features, levels = channels_last(torch.cat([slices, long_axes], dim=1).flatten(0, 1)), []
        for stage in self.encoder:
            features = stage(features)
            levels.append(features.unflatten(0, (-1, 3)))
        return levels

    def motion(self, encoded_ed: list[Tensor], frames: Views) -> list[Tensor]:
        # A 1 x 1 convolution commutes with upsampling. So the fusion's first is applied to each level while it
        # is small, and the 960 channels at full size are never built.
        mix: Any = self.mix[0]
        weights = mix.weight.unflatten(1, (3, len(LEVELS), 64)).unbind(dim=2)
        fused = 0 if mix.bias is None else mix.bias[:, None, None]  # it has one once batch norm is folded in
        for pair, now, ed, weight in zip(self.pairing, self.encode_ed(frames), encoded_ed, weights):
            paired = pair(channels_last(torch.cat([now, ed.expand_as(now)], dim=2).flatten(0, 1)))
            mixed = F.conv2d(channels_last(paired.reshape(-1, 3 * 64, *paired.shape[2:])), weight.flatten(1, 2))
            fused = fused + F.interpolate(mixed, frames.sax.shape[2:4], mode="bilinear")
        depth = self.to_depth(self.mix[1:](fused))

        field = self.head(self.volume(channels_last(depth.movedim(1, 3)[:, None]))).float().tanh()
        half_view_mm = field.new_tensor(VOXEL_MM) * field.new_tensor(field.shape[2:]) / 2
        return [field * half_view_mm[:, None, None, None]]
