"""Where a long axis crosses the short-axis slices, both show the same tissue. How far apart do they show it?"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.data.study import Cine
from cmrlab.geometry.grid import Grid, interpolate, sample, transform_points
from cmrlab.networks.segmenter import brightest

STEP_MM = 1.5
HALF_LINE = 30  # steps to each side of the LV's axis; further out lies the chest, which breathing moves less
SEARCH = 6  # steps, each way
PHASES = torch.tensor([0.0, 0.2, 0.4, 0.7])  # of the frames that are compared, after the given one


def plane_axes(plane: Grid, stack: Grid) -> Tensor:
    """(2, 3): perpendicular directions in a plane. A long axis's first runs along the stack's slices."""
    first = plane.axes[:, 0] if plane is stack else F.normalize(plane.normal.cross(stack.normal, dim=0), dim=0)
    return torch.stack([first, plane.normal.cross(first, dim=0)])


def crossing_offsets(sax: Cine, long_axis: Cine, middle: Tensor, frame: int) -> tuple[Tensor, Tensor]:
    """Offsets (k + 1,) in mm that would make the views agree near the world point `middle`, and their variances.

    The first k move each slice along the first of the long axis's `plane_axes`, and the last moves the long
    axis along its second.
    """
    along, down = plane_axes(long_axis.grid, sax.grid)
    count, normal = sax.grid.shape[2], sax.grid.normal
    origin = middle - ((middle - long_axis.grid.centre) @ long_axis.grid.normal) * long_axis.grid.normal
    depths = (sax.grid.subgrid((0, 0, 0), (1, 1, count)).points()[0, 0] - origin) @ normal
    centres = origin + (depths / (down @ normal))[:, None] * down
    frames = sax.frames_at(sax.phases[frame] + PHASES).unique()

    def steps(half: int, direction: Tensor) -> Tensor:
        return torch.arange(-half, half + 1)[:, None] * STEP_MM * direction

    # Each view is averaged over the other's thickness, so that both describe the same bar of tissue.
    thirds = torch.tensor([-1, 0, 1])[:, None] / 3
    sideways = thirds * long_axis.thickness_mm * normal.cross(along, dim=0)
    points = (centres - sax.shifts)[:, None, None] + steps(HALF_LINE, along)[:, None] + sideways
    in_slices = transform_points(sax.grid.world_to_sampling, points)[..., 1:]
    lines = interpolate(_clipped(sax, frames).movedim(3, 0), in_slices).mean(dim=2)  # (k, position, frame)

    points = (centres - long_axis.shifts)[:, None] + steps(SEARCH, down)
    points = (
        points[:, :, None, None] + steps(HALF_LINE + SEARCH, along)[:, None] + thirds * sax.thickness_mm * down
    )
    images = _clipped(long_axis, long_axis.frames_at(sax.phases[frames]))
    strips = sample(images, long_axis.grid, points).mean(dim=3)  # (k, height, position, frame)

    candidates = _standardised(strips.unfold(2, lines.shape[1], 1).flatten(3))
    correlations = torch.einsum("khsn,kn->khs", candidates, _standardised(lines.mT.flatten(1)))
    correlations = correlations * sax.acquired[:, None, None]
    fits = _peak(correlations)[1].clamp(min=0.5).mean(dim=0)
    height, best_fit = _peak(fits)
    offsets, best = _peak(correlations[:, round(float(height) / STEP_MM) + SEARCH])
    # A poor match, or a height that matches hardly better than the furthest ones, counts for next to nothing.
    errors = 0.2 + 10 * (1 - best).relu() ** 1.5 + 1000 * (best < 0.5)
    height_error = 0.5 + 0.01 / (best_fit - fits[[0, -1]].max()).clamp(min=1e-5)
    return torch.cat([offsets, -height[None]]), torch.cat([errors, height_error[None]]) ** 2


def _clipped(cine: Cine, frames: Tensor) -> Tensor:
    return cine.images[frames].cpu().clamp(max=float(brightest(cine.images[0])))


def _standardised(values: Tensor) -> Tensor:
    return F.normalize(values - values.mean(dim=-1, keepdim=True), dim=-1, eps=1e-20)


def _peak(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Where scores (..., step) peak, in mm from the middle step, and how high, by a parabola through three."""
    index = scores.argmax(dim=-1, keepdim=True).clamp(1, 2 * SEARCH - 1)
    before, at, after = (scores.gather(-1, index + step)[..., 0] for step in (-1, 0, 1))
    between = ((after - before) / (2 * (2 * at - before - after)).clamp(min=1e-9)).clamp(-1, 1)
    return (index[..., 0] - SEARCH + between) * STEP_MM, at + (after - before) * between / 4
