"""VoxelMorph (Balakrishnan et al., 2019; Dalca et al., 2019), with 327,331 parameters."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmrlab.geometry.transformer import integrate, resize_field
from cmrlab.networks.motion import exact
from cmrlab.networks.registration import RegistrationNetwork, field_head, halve

ENCODER, DECODER, FULL_SIZE = (16, 32, 32, 32), (32, 32, 32, 32), (32, 16, 16)


def convolution(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv3d(inputs, outputs, 3, padding=1), nn.LeakyReLU(0.2, inplace=True))


class VoxelMorph(RegistrationNetwork):
    """A small U-Net gives a velocity, which is integrated at half the resolution."""

    def __init__(self) -> None:
        super().__init__()
        self.settings = {}
        joined = [ENCODER[-1], *(width + skip for width, skip in zip(DECODER, reversed(ENCODER)))]
        self.encoder = nn.ModuleList(map(convolution, (2, *ENCODER), ENCODER))
        self.decoder = nn.ModuleList(map(convolution, joined, DECODER))
        self.full_size = nn.Sequential(*map(convolution, (joined[-1], *FULL_SIZE), FULL_SIZE))
        self.head = field_head(FULL_SIZE[-1])

    def register(self, pair: Tensor) -> Tensor:
        features, skips = pair, []
        for layer in self.encoder:
            skips.append(layer(features))
            features = halve(skips[-1])
        for layer, skip in zip(self.decoder, reversed(skips)):
            features = torch.cat([F.interpolate(layer(features), skip.shape[2:]), skip], dim=1)
        velocities = self.head(self.full_size(features)).float()
        with exact(velocities):
            return resize_field(integrate(resize_field(velocities, skips[1].shape[2:])), pair.shape[2:])
