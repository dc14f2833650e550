"""A heart as the motion networks see it: its views in the coordinates of a box about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cmrlab.data.preprocessing import PAPER_LONG_AXES, Volume, planes_meet
from cmrlab.data.study import LV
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


def make_scene(heart: Heart, frames: Sequence[int]) -> Scene:
    """The scene of ED and then `frames`."""
    frames, grid = [heart.ed, *frames], heart.shape.grid
    images = {name: scene_images(heart, name, frames) for name in ("sax", *heart.long_axes)}
    distances = torch.stack([smooth_distances(heart.probabilities[frame], grid) for frame in frames])
    grid, to_scene = grid.moved(heart.world_to_scene), heart.world_to_scene
    long_axes = [images[name].grid for name in PAPER_LONG_AXES if name in images]
    crossing = planes_meet(grid, long_axes, transform_points(to_scene, heart.shape.points_in(0).mean(dim=0)))
    return Scene(images, Volume(distances, grid), heart.scan["sax"].acquired, crossing)


def scene_images(heart: Heart, view: str, frames: Sequence[int]) -> Volume:
    """One view in the scene's coordinates and brightness. A long axis gives its nearest frames in the cycle."""
    sax, grid = heart.scan["sax"], heart.shape.grid
    if view == "sax":
        cavity = heart.probabilities[heart.ed, LV]
        blood = float((sax.resample(sax.images[heart.ed][None], grid)[0] * cavity).sum() / cavity.sum())
    else:
        _, blood = heart.long_axes[view]
    crop = heart.scan[view].crop(grid.centre, SCENE_MM)
    darkest = float(crop.images[0][..., crop.acquired].min())
    images = crop.resample(crop.images[crop.frames_at(sax.phases[list(frames)])], crop.grid)
    values = ((images[:, None] - darkest) / (blood - darkest)).clamp_(0, BRIGHTEST)
    return Volume(values, crop.grid.moved(heart.world_to_scene))


def smooth_distances(probabilities: Tensor, grid: Grid) -> Tensor:
    """From classes (4, i, j, k) to the regions' signed distances (3, i, j, k) within each slice."""
    return round_off(signed_distance(regions(probabilities), grid))
