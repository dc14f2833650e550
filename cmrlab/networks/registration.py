"""What the registration networks have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmrlab.networks.speed import channels_last


class RegistrationNetwork(nn.Module):
    """From a moving and a fixed stack (n, 1, i, j, k) of any size to a field (n, 3, i, j, k) in voxels.

    The field is indexed on the fixed stack and points to the moving one: `warp(moving, field)` resembles `fixed`.
    """

    settings: dict[str, Any]  # the constructor's arguments, which are saved with the weights

    def register(self, pair: Tensor) -> Tensor:
        """The field for both stacks as two channels."""
        raise NotImplementedError

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        return self.register(as_pair(moving, fixed))


def as_pair(moving: Tensor, fixed: Tensor) -> Tensor:
    """Two channels about zero, from brightnesses of about 0 to 1. One moving stack can serve n fixed ones."""
    return channels_last(4 * torch.cat([moving.expand_as(fixed), fixed], dim=1) - 2)


def halve(features: Tensor, factors: Sequence[int] = (2, 2, 2)) -> Tensor:
    """Max-pooling that rounds an odd side up, so that no slice is lost and one slice stays one."""
    return F.max_pool3d(features, [min(pair) for pair in zip(factors, features.shape[2:])], ceil_mode=True)


def field_head(width: int) -> nn.Conv3d:
    """The last layer starts near zero, so training starts from no motion."""
    head = nn.Conv3d(width, 3, 3, padding=1)
    for parameter in head.parameters():
        nn.init.normal_(parameter, std=1e-5)
    return head
