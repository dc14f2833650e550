"""Running a registration network on a heart: the stack that it reads, and its fields in millimetres."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from cmrlab.data.preprocessing import Volume, between_slices, resample_slices
from cmrlab.geometry.grid import Grid
from cmrlab.networks.registration import RegistrationNetwork
from cmrlab.networks.speed import fastest_precision

PIXEL_MM = 2.0
USUAL_GAP_MM = 10.5  # thinner slices are merged up to this spacing, which is about what the networks learnt on
WHITE = 1.4  # times the blood's brightness; clipping keeps bright fat from ruling the squared error


def read_stack(images: Volume, side_mm: float) -> Volume:
    """A scene's short axis as the networks read it: a square about the heart, base first, with values 0 to 1.

    Its planes are the scan's own slices, since any others would blend two outlines.
    """
    gap = float(images.grid.spacing[2])
    merged = max(1, int(USUAL_GAP_MM / gap))
    side, slices = round(side_mm / PIXEL_MM), math.ceil(images.grid.shape[2] / merged)
    box = Grid.centred((0, 0, images.grid.centre[2]), (side, side, slices), (PIXEL_MM, PIXEL_MM, merged * gap))
    return Volume((between_slices(resample_slices(images, box), box) / WHITE).clamp(max=1), box)


@torch.no_grad()
def register_stacks(network: RegistrationNetwork, ed: Tensor, frames: Tensor, grid: Grid) -> Iterator[Tensor]:
    """Yield each frame's field (3, i, j, k), in mm along the grid's axes, from its voxels back to ED."""
    for frame in frames.split(1):
        with fastest_precision(ed.device):
            voxels = network(ed, frame)[0]
        yield voxels * grid.spacing.to(voxels)[:, None, None, None]
