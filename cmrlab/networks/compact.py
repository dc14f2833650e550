"""The `compact` preset of the hybrid network: ours, and small enough to train and run on a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmrlab.geometry.grid import Grid, sample
from cmrlab.networks.motion import MotionNetwork, SplineHead, UNet, Views, exact
from cmrlab.networks.planes import (
    LIFTED,
    PIXEL_MM,
    SCALARS,
    VECTORS,
    lift,
    match_planes,
    plane_points,
    warp_planes,
)
from cmrlab.networks.speed import channels_last

VOXEL_MM = (2 * PIXEL_MM, 2 * PIXEL_MM, 4 * PIXEL_MM)
SIDE_MULTIPLE_MM = 24
DISTANCE_UNIT_MM = 8.0
# The short axis's channels: each voxel's 2 x 2 pixels, and its distances to the segmenter's three regions. The
# last channel is its distance to an acquired slice.
IMAGE, REGIONS = slice(0, 4), slice(4, 7)
# For each stage: the size of a typical step in mm, and the shifts in pixels (i, j) that it tries in the long axes.
SEARCHES = (
    (4.0, [(0, descent) for descent in range(0, 13, 2)]),
    (1.0, [(0, 0), (-1, 0), (1, 0), *((0, descent) for descent in (-3, -1, 1, 3))]),
)


class EncodedEd(NamedTuple):
    views: Views
    grid: Grid
    pulls: Tensor  # times a change in the distances, these give the motion that would explain it
    edges: Tensor  # the same for a change in brightness
    fine: Tensor  # features at 3 mm
    coarse: Tensor  # features at 6 mm
    long_axes: Tensor  # (n, view, channel, i, j): features at 3 mm


class CompactNet(MotionNetwork):
    """Two stages, each a hybrid of 2D and 3D U-Nets. The second sees the frame pulled back by the first.

    The box may have any sides that are multiples of 24 mm, and any of the long axes may be missing.
    `views` limits the views that it reads, for ablations.
    """

    def __init__(
        self,
        widths: Sequence[Sequence[int]] = ((32, 64, 96), (32, 48, 64)),
        views: Sequence[str] = ("sax", "2ch", "3ch", "4ch"),
    ) -> None:
        super().__init__()
        self.settings = {"widths": [list(stage) for stage in widths], "views": list(views)}
        width = widths[0][0]
        self.fine_encoder = _in_plane(8, 16)
        self.coarse_encoder = nn.Sequential(nn.ReLU(), _halving(16, width))
        self.long_axis_encoder = nn.Sequential(
            nn.Conv2d(7, 16, 3, padding=1), nn.ReLU(True), nn.Conv2d(16, 16, 3, padding=1)
        )
        self.stages = nn.ModuleList(Stage(own, *search) for own, search in zip(widths, SEARCHES))

    def encode_ed(self, ed: Views) -> EncodedEd:
        grid = Grid.centred((0, 0, 0), ed.sax.shape[2:], VOXEL_MM)
        with exact(ed.sax):
            pulls, edges = _surface_pulls(ed.sax[:, REGIONS] * DISTANCE_UNIT_MM), _edge_pulls(ed.sax[:, IMAGE])
            cut = sample(ed.sax[:, REGIONS], grid, plane_points(ed, 2)).movedim(-1, 2)
        planes = torch.cat([F.pixel_unshuffle(2 * ed.long_axes[:, :, None] - 1, 2), cut], dim=2)
        long_axes = self.long_axis_encoder(channels_last(planes.flatten(0, 1))).unflatten(0, planes.shape[:2])
        fine = self.fine_encoder(channels_last(ed.sax))
        return EncodedEd(ed, grid, pulls, edges, fine, self.coarse_encoder(fine), long_axes)

    def motion(self, encoded_ed: EncodedEd, frames: Views) -> list[Tensor]:
        fields: list[Tensor] = []
        features = encoded_ed.coarse
        for stage in self.stages:
            seen = _pull_back(frames, fields[-1].detach(), encoded_ed.grid) if fields else frames
            features, step = stage(encoded_ed, seen, features)
            fields.append(fields[-1] + step if fields else step)
        return fields


class Stage(nn.Module):
    """Compares a frame with ED in every view, and says how much further the tissue has moved."""

    def __init__(self, widths: Sequence[int], typical_mm: float, shifts: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.shifts = shifts
        self.gain = 4 / typical_mm  # brings the differences that are left to about unit size
        self.compare_sax = _in_plane(8 + 9 + 2, 16)
        self.sax_stem = _halving(16, widths[0])
        self.compare_planes = nn.Conv2d(8 + len(shifts) - 1, 16, 3, padding=1)
        self.plane_stem = nn.Sequential(nn.ReLU(), nn.Conv2d(16, 32, 4, 2, padding=1))
        self.plane_body = nn.Sequential(UNet(2, (32, 48, 64)), nn.ReLU(), nn.Conv2d(32, SCALARS + VECTORS, 1))
        self.place = nn.Conv3d(LIFTED, widths[0], 1)
        self.body = UNet(3, widths)
        self.head = SplineHead(widths[0], typical_mm)

    def forward(self, ed: EncodedEd, seen: Views, features: Tensor) -> tuple[Tensor, Tensor]:
        change = (seen.sax - ed.views.sax).mul_(self.gain)
        # A convolution cannot multiply its inputs, so it is handed these first guesses at the motion.
        moves = (change[:, REGIONS, None] * ed.pulls).flatten(1, 2)
        flows = (change[:, IMAGE, None] * ed.edges).sum(dim=1)
        fine = self.compare_sax(channels_last(torch.cat([change, moves, flows], dim=1)))
        features = features + self.sax_stem(fine.add_(ed.fine).relu_())

        present = seen.planes.flatten(2).any(dim=2)
        pictures = ed.views.long_axes.expand_as(seen.long_axes)[present], seen.long_axes[present]
        planes = ed.long_axes.expand(len(present), -1, -1, -1, -1)[present]
        planes = planes + self.compare_planes(channels_last(match_planes(*pictures, self.shifts)))
        planes = self.plane_body(self.plane_stem(planes))
        features = self.body(features + self.place(lift(planes, seen, present, features.shape[2:])))
        return features, self.head(features)


def _surface_pulls(distances: Tensor) -> Tensor:
    """Each region's inward normal near its surface: (n, region, i, j, k) to (n, region, 3, i, j, k)."""
    slopes = torch.stack(torch.gradient(distances, spacing=VOXEL_MM, dim=(2, 3, 4)), dim=2)
    return slopes.mul_(-4 / (1 + (distances[:, :, None] / 2.5).square().square()))


def _edge_pulls(pixels: Tensor) -> Tensor:
    """Optical flow's step per unit of brightness, within the slice: (n, 4, i, j, k) to (n, 4, 2, i, j, k)."""
    image = F.pixel_shuffle(pixels.movedim(4, 1).contiguous(), 2)
    slopes = torch.cat(torch.gradient(image, spacing=PIXEL_MM, dim=(3, 4)), dim=2)
    steps = slopes / (-0.08 - 8 * slopes.square().sum(dim=2, keepdim=True))
    return F.pixel_unshuffle(steps, 2).movedim(1, 4).unflatten(1, (2, 4)).transpose(1, 2).contiguous()


def _in_plane(inputs: int, outputs: int) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, (3, 3, 1), padding=(1, 1, 0))


def _halving(inputs: int, outputs: int) -> nn.Conv3d:
    """A 2D convolution of each plane of the box, from 3 mm to 6 mm."""
    return nn.Conv3d(inputs, outputs, (4, 4, 1), (2, 2, 1), padding=(1, 1, 0))


def _pull_back(frames: Views, field: Tensor, grid: Grid) -> Views:
    """The frames as they look from ED through `field`. If it were right, they would look like ED."""
    with exact(field):
        sax = sample(frames.sax, grid, grid.points(field.device) + field.movedim(1, -1)).movedim(-1, 1)
        return Views(sax, warp_planes(frames, field, grid), frames.planes)
