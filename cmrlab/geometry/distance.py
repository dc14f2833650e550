"""Signed distances within slices: the form in which shapes interpolate well from one slice to the next."""

import torch
from torch import Tensor

from cmrlab.geometry.grid import Grid

REACH_MM = 16.0


def signed_distance(probability: Tensor, grid: Grid) -> Tensor:
    """Millimetres from each voxel of (..., i, j, k) to its slice's contour at probability 0.5.

    Negative inside, and limited to +-REACH_MM. Next to the contour the probability gives the fraction
    of a pixel.
    """
    pixels = grid.spacing[:2].tolist()
    inside = probability > 0.5
    to_other_side = torch.maximum(_squared_distance(inside, pixels), _squared_distance(~inside, pixels))
    whole_pixels = to_other_side.float().sqrt_().mul_(REACH_MM / 127).sub_(min(pixels)).clamp_(min=0)
    fraction = (0.5 - probability) * min(pixels)
    return whole_pixels.copysign_(fraction).add_(fraction)


def _squared_distance(mask: Tensor, pixels: list[float]) -> Tensor:
    """Squared distance to the nearest True, in units of REACH_MM / 127, which keeps it within int16.

    Since d^2 = di^2 + dj^2, the exact minimum can be taken along one axis and then the other.
    """
    squared = (~mask).to(torch.int16) * 127**2
    for dim, pixel in zip((-3, -2), pixels):
        before, size = squared.clone(), mask.shape[dim]
        for step in range(1, min(int(REACH_MM / pixel) + 1, size)):
            further = before + round((127 * step * pixel / REACH_MM) ** 2)
            for to, start in ((step, 0), (0, step)):
                squared.narrow(dim, to, size - step).clamp_(max=further.narrow(dim, start, size - step))
    return squared
