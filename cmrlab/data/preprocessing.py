"""Resampling views for the networks, and the crops and boundary targets of Meng et al. (2022)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cmrlab.geometry.filters import along, linear_weights
from cmrlab.geometry.grid import Grid, interpolate, sample, transform_points
from cmrlab.geometry.raster import outline
from cmrlab.networks.hybrid import VOXEL_MM

PAPER_LONG_AXES = ("2ch", "4ch")
PAPER_PIXELS = 128
PAPER_PIXEL_MM, _, PAPER_SLICE_MM = VOXEL_MM
PAPER_SHORT_AXIS_PLANES = 9


class Volume(NamedTuple):
    values: Tensor  # (frame, channel, i, j, k)
    grid: Grid


def resample_slices(volume: Volume, box: Grid) -> Volume:
    """Each slice on the pixels of `box`, whose planes are parallel to the slices. Slices stay where they are."""
    (frames, channels), count = volume.values.shape[:2], volume.grid.shape[2]
    first, second = box.to_voxel(volume.grid.to_world(torch.tensor([[0.0, 0, 0], [0, 0, 1]]).double()))[:, 2]
    grid = box.subgrid((0, 0, first), (*box.shape[:2], count), (1, 1, second - first))
    in_plane = transform_points(volume.grid.world_to_sampling, grid.points(volume.values.device))[..., 1:]
    slices = interpolate(volume.values.flatten(0, 1).movedim(3, 0).float(), in_plane.movedim(2, 0))
    return Volume(slices.permute(3, 1, 2, 0).unflatten(0, (frames, channels)), grid)


def slice_positions(stack: Grid, box: Grid) -> Tensor:
    """Where each plane of `box` lies in a parallel stack, as a fractional slice index."""
    return stack.to_voxel(box.subgrid((0, 0, 0), (1, 1, box.shape[2])).points())[0, 0, :, 2]


def between_slices(volume: Volume, box: Grid) -> Tensor:
    """Interpolate the result of `resample_slices` linearly onto `box`. The end slices are repeated."""
    weights = linear_weights(torch.arange(volume.grid.shape[2]), slice_positions(volume.grid, box))
    return along(weights, volume.values, -1)


def resample_plane(volume: Volume, plane: Grid) -> Tensor:
    """A long axis on other pixels of its plane, as (frame, channel, i, j). It is black past its edges."""
    values = volume.values.flatten(0, 1).float()
    pixels = sample(values, volume.grid, plane.points(values.device)[:, :, 0], padding="zeros")
    return pixels.movedim(-1, 0).unflatten(0, volume.values.shape[:2])


def planes_meet(sax: Grid, long_axes: Sequence[Grid], near: Tensor) -> Tensor:
    """The point that the stack's middle shares with the long axes; of several, the nearest to `near`."""
    planes = [sax, *long_axes]
    normals = torch.stack([plane.normal for plane in planes])
    heights = torch.stack([(plane.centre - near) @ plane.normal for plane in planes])
    return near + torch.linalg.pinv(normals, rtol=0.1) @ heights


def paper_plane(plane: Grid, centre: Tensor, voxel_depth_mm: float = PAPER_PIXEL_MM) -> Grid:
    """128 x 128 pixels of 1.25 mm in a slice's plane, about the point of it that is nearest to `centre`."""
    middle = centre - ((centre - plane.centre) @ plane.normal) * plane.normal
    axes = torch.cat([plane.axes[:, :2], plane.normal[:, None]], dim=1)
    return Grid.centred(middle, (PAPER_PIXELS, PAPER_PIXELS, 1), (*[PAPER_PIXEL_MM] * 2, voxel_depth_mm), axes)


def boundary_targets(wall: Volume, acquired: Tensor, centre: Tensor) -> tuple[list[Grid], list[list[Tensor]]]:
    """Equation 6's targets from masks of the myocardium: the planes, and [plane][frame] outlines in pixels.

    A stack gives the nine acquired slices that hold most of the wall, since labels are known only there.
    """
    areas = wall.values.sum(dim=(0, 1, 2, 3)).cpu() * acquired
    chosen = [k for k in areas.argsort(descending=True)[:PAPER_SHORT_AXIS_PLANES].tolist() if areas[k] > 0]
    planes, outlines = [], []
    for k in sorted(chosen):
        one = Volume(wall.values[..., k : k + 1], wall.grid.subgrid((0, 0, k), (*wall.grid.shape[:2], 1)))
        planes.append(paper_plane(one.grid, centre, PAPER_SLICE_MM if len(areas) > 1 else PAPER_PIXEL_MM))
        outlines.append([outline(mask[0] > 0.5) for mask in resample_plane(one, planes[-1])])
    return planes, outlines
