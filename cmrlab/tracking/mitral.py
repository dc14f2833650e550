"""Where the left ventricle ends at the base."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.data.study import Cine, slices_with
from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import Grid, sample
from cmrlab.tracking.shape import Plane

WALL_ENDS_AT = 0.3  # this share of the way from the wall's brightness to the blood's


def mitral_plane(
    distances: Tensor, grid: Grid, apex_sign: int, long_axes: Sequence[Cine], phase: Tensor
) -> tuple[Plane, bool]:
    """The plane through the wall's ends in the long axes, or else half a slice past the last labelled one.

    `distances` (region, i, j, k) describe the heart at `phase`, which is end-diastole. Also returns
    whether the long axes show the wall ending there.
    """
    inside = (distances[:2] < 0).cpu()
    slices = slices_with(inside[0]).tolist()[::apex_sign]
    points, to_apex, gap = grid.points(), grid.normal * apex_sign, float(grid.spacing[2])
    centre = points[:, :, slices[0]][inside[0, :, :, slices[0]]].mean(dim=0)
    halfway = Plane(centre - gap / 2 * to_apex, to_apex)

    # The last labelled slice often shows only part of the ring, so the search starts below it.
    start = slices[min(max(1, round(8 / gap)), len(slices) - 1)]
    wall = points[:, :, start][(inside[1] & ~inside[0])[:, :, start]]
    reach = float(halfway.height(points[0, 0, start])) + gap / 2 + 4
    ends = [end for cine in long_axes for end in _wall_ends(cine, phase, wall, to_apex, reach)]
    ends = [end for end in ends if halfway.height(end) < gap / 2 + 6]
    seen = len(ends) >= max(2, len(long_axes))  # on at least half of their sides
    return _fit_plane(torch.stack(ends), halfway) if seen else halfway, seen


def _wall_ends(cine: Cine, phase: Tensor, wall: Tensor, to_apex: Tensor, reach_mm: float) -> list[Tensor]:
    """Follow the dark wall toward the base on both sides of one long axis, from where it crosses `wall`."""
    frame = int(cine.frames_at(phase[None]))
    image = blur(cine.images[frame].cpu(), [*(1.5 / cine.grid.spacing[:2]).tolist(), 0])
    across = F.normalize(torch.linalg.cross(cine.grid.normal, to_apex), dim=0)
    upward = torch.linalg.cross(cine.grid.normal, across)
    crossing = wall[((wall - cine.grid.centre) @ cine.grid.normal).abs() < 3]
    sides = (crossing - wall.mean(dim=0)) @ across > 0
    if sides.all() or not sides.any():
        return []

    feet = torch.stack([crossing[sides].mean(dim=0), crossing[~sides].mean(dim=0)])
    rows, columns = torch.arange(0, reach_mm), torch.arange(-10.0, 11)
    blood = sample(image[None], cine.grid, feet.mean(dim=0) + columns[:, None] * across - cine.shifts).median()
    ends = []
    for foot in feet:
        strip = foot + rows[:, None, None] * upward + columns[:, None] * across
        values = sample(image[None], cine.grid, strip - cine.shifts)[..., 0]
        muscle = values[:4, 8:13].median()
        if blood < 1.3 * muscle:
            continue
        unlike_wall = blur(((values - muscle) / (blood - muscle)).abs().clamp(max=1), (0, 1.5))
        column = 7 + int(unlike_wall[0, 7:14].argmin())
        for row in range(len(rows)):
            first = max(column - 1, 0)
            column = first + int(unlike_wall[row, first : column + 2].argmin())
            if unlike_wall[row, column] > WALL_ENDS_AT:
                ends.append(strip[row, column])
                break
    return ends


def _fit_plane(ends: Tensor, guess: Plane) -> Plane:
    """A robust fit through a few points (n, 3), which tilts from the guess only as far as they insist."""
    heights = guess.height(ends)
    sideways = ends - guess.point - heights[:, None] * guess.normal
    design = np.c_[np.ones(len(ends)), sideways.numpy()]
    weights = np.ones(len(ends))
    for _ in range(5):
        normal_matrix = design.T @ (weights[:, None] * design) + np.diag([0.1, 900, 900, 900])
        solution = np.linalg.solve(normal_matrix, design.T @ (weights * heights.numpy()))
        weights = 1 / (1 + ((design @ solution - heights.numpy()) / 3) ** 2)
    offset, slope = torch.from_numpy(solution).float().split([1, 3])
    return Plane(guess.point + offset * guess.normal, F.normalize(guess.normal - slope, dim=0))
