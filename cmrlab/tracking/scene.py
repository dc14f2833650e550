"""A heart as the motion networks see it: its views in the coordinates of a box about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.data.preprocessing import PAPER_LONG_AXES, Volume, planes_meet
from cmrlab.data.study import LV, Cine
from cmrlab.geometry.distance import signed_distance
from cmrlab.geometry.grid import Grid, transform_points
from cmrlab.tracking.heart import Heart
from cmrlab.tracking.shape import regions, round_off

SCENE_MM = 220  # room for a box at any rotation
BRIGHTEST = 2.0  # times the blood's brightness


@dataclass(frozen=True, eq=False)
class Scene:
    """Some frames of a heart. All volumes have the same frames.

    Its coordinates are millimetres from the middle of the heart, with x toward the RV and z along the stack toward
    the apex.
    """

    images: dict[str, Volume]  # by view; the LV's blood has a brightness of 1
    regions: Volume  # the segmenter's signed distances to the LV cavity, the LV and the RV, within each slice
    acquired: Tensor  # bool (k,); the other slices are interpolated
    crossing: Tensor  # (3,): where the middle of the stack meets the 2CH and the 4CH

    def __getitem__(self, frames: slice) -> Scene:
        images = {name: Volume(values[frames], grid) for name, (values, grid) in self.images.items()}
        return replace(self, images=images, regions=Volume(self.regions.values[frames], self.regions.grid))

    def moved(self, matrix: Tensor) -> Scene:
        """The scene turned, mirrored, scaled or shifted by a 4x4 matrix that keeps the direction of z."""
        scale = float(matrix[:2, :2].det().abs().sqrt())
        images = {name: Volume(values, grid.moved(matrix)) for name, (values, grid) in self.images.items()}
        distances = Volume(scale * self.regions.values, self.regions.grid.moved(matrix))
        return Scene(images, distances, self.acquired, transform_points(matrix, self.crossing))


def world_to_scene(heart: Heart) -> Tensor:
    """The 4x4 rigid motion from world millimetres to the heart's `Scene`.

    Its axes come from the anatomy, so a network sees the same however the files order and flip their voxels.
    """
    shape, z = heart.shape, heart.shape.grid.normal * heart.shape.apex_sign
    lv, rv = (shape.points_in(region) for region in (1, 2))
    to_rv = rv.mean(dim=0) - lv.mean(dim=0) if len(rv) else shape.grid.axes[:, 0]
    y = F.normalize(torch.linalg.cross(z, to_rv), dim=0)
    axes = torch.stack([torch.linalg.cross(y, z), y, z], dim=1)
    low, high = (torch.cat([lv, rv]) @ axes).aminmax(dim=0)
    return Grid.centred(axes @ (low + high) / 2, (1, 1, 1), 1.0, axes).world_to_voxel


def make_scene(heart: Heart, frames: Sequence[int]) -> Scene:
    """The scene of ED and then `frames`. Each long axis gives its nearest frames in the cycle."""
    frames, sax, grid = [heart.ed, *frames], heart.scan["sax"], heart.shape.grid
    cavity = heart.probabilities[heart.ed, LV]
    blood = (sax.resample(sax.images[heart.ed][None], grid)[0] * cavity).sum() / cavity.sum()
    bloods = {"sax": float(blood), **{name: level for name, (_, level) in heart.long_axes.items()}}

    def normalised(cine: Cine, blood: float) -> Volume:
        crop = cine.crop(grid.centre, SCENE_MM)
        darkest = float(crop.images[0][..., crop.acquired].min())
        images = crop.resample(crop.images[crop.frames_at(sax.phases[frames])], crop.grid)
        return Volume(((images[:, None] - darkest) / (blood - darkest)).clamp_(0, BRIGHTEST), crop.grid)

    images = {name: normalised(heart.scan[name], blood) for name, blood in bloods.items()}
    distances = torch.stack([smooth_distances(heart.probabilities[frame], grid) for frame in frames])
    long_axes = [images[name].grid for name in PAPER_LONG_AXES if name in images]
    crossing = planes_meet(grid, long_axes, heart.shape.points_in(0).mean(dim=0))
    return Scene(images, Volume(distances, grid), sax.acquired, crossing).moved(world_to_scene(heart))


def smooth_distances(probabilities: Tensor, grid: Grid) -> Tensor:
    """From classes (4, i, j, k) to the regions' signed distances (3, i, j, k) within each slice."""
    return round_off(signed_distance(regions(probabilities), grid))
