"""Batches for the motion networks: pairs of frames, drawn from the cache and augmented."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.data.preprocessing import Volume
from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import Grid, transform_points, transform_vectors
from cmrlab.networks.compact import IMAGE
from cmrlab.networks.motion import MotionNetwork, Views
from cmrlab.tracking.inputs import read_scene
from cmrlab.tracking.scene import BRIGHTEST, Scene
from cmrlab.training.subjects import read_pair


class Batch(NamedTuple):
    """Pairs of frames. All coordinates are millimetres from the middle of the network's box."""

    ed: Views
    frames: Views
    grid: Grid  # of the network's fields
    targets: list[dict[str, Tensor]]  # each pair's arrays from `prepare_subject`, for the second frame
    labels: list[dict[str, Volume]]  # each pair's distances to its labels in both frames, by view


def make_batch(
    network: MotionNetwork, pairs: Sequence[tuple[Path, int]], rng: np.random.Generator | None = None
) -> Batch:
    """The batch of these saved subjects and rows. With `rng`, it is augmented."""
    inputs, targets, labels = [], [], []
    for path, row in pairs:
        scene, own_labels, arrays = read_pair(path, row)
        matrix = torch.eye(4, dtype=torch.float64) if rng is None else random_pose(rng)
        scene = scene.moved(matrix) if rng is None else random_acquisition(scene, rng).moved(matrix)
        views, grid = read_scene(network, scene)
        matrix = _centring(grid) @ matrix
        inputs.append(views if rng is None else random_contrast(views, rng))
        targets.append(_moved_targets(arrays, matrix))
        labels.append(
            {view: Volume(own.values.float(), own.grid.moved(matrix)) for view, own in own_labels.items()}
        )
    ed, frames = (Views(*(torch.stack([own[frame] for own in part]) for part in zip(*inputs))) for frame in (0, 1))
    return Batch(ed, frames, grid.moved(_centring(grid)), targets, labels)


def _centring(grid: Grid) -> Tensor:
    return Grid.centred(grid.centre, (1, 1, 1), 1.0).world_to_voxel


def _moved_targets(arrays: dict[str, Tensor], matrix: Tensor) -> dict[str, Tensor]:
    targets = {name: transform_points(matrix, arrays[name]) for name in ("vertices", "points")}
    targets.update(neighbours=arrays["neighbours"], plane_views=arrays["plane_views"])
    targets.update(planes=(arrays["planes"] @ matrix.inverse()).float(), outlines=arrays["outlines"][1])
    if "positions" in arrays:
        targets["positions"] = transform_points(matrix, arrays["positions"][1])
        targets["normals"] = F.normalize(transform_vectors(matrix, arrays["normals"][1]), dim=-1)
    return targets


def random_pose(rng: np.random.Generator, largest_turn: float = math.pi) -> Tensor:
    """A turn about z with some scaling and shift. Half are mirrored, so twist must be seen and not assumed."""
    angle, scale = rng.uniform(-largest_turn, largest_turn), math.exp(rng.uniform(-0.12, 0.1))
    matrix = np.eye(4)
    matrix[:2, :2] = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    matrix[:3, :3] *= scale * np.exp(rng.normal(0, 0.035, 3)) * [1, rng.choice([-1, 1]), 1]
    matrix[:3, 3] = rng.uniform(-5, 5, 3)
    return torch.from_numpy(matrix)


def random_acquisition(scene: Scene, rng: np.random.Generator) -> Scene:
    """The same heart as it might have been scanned: with fewer slices, fewer views, and other breath-holds."""
    count, step = len(scene.acquired), 1
    if rng.random() < 0.15 and count >= 8 and scene.regions.grid.spacing[2] < 11:
        step = 2
    kept = slice(int(rng.integers(step)) + (rng.random() < 0.15), count - (rng.random() < 0.15), step)

    def fewer_slices(volume: Volume) -> Volume:
        values = volume.values[..., kept]
        return Volume(values, volume.grid.subgrid((0, 0, kept.start), values.shape[2:], (1, 1, step)))

    images, chance = {"sax": fewer_slices(scene.images["sax"])}, rng.choice([0, 0.6, 1], p=[0.15, 0.3, 0.55])
    for name, (values, grid) in scene.images.items():
        if name != "sax" and rng.random() < chance:
            shift = rng.choice([0, 0, 2]) * rng.standard_normal(3) * [1, 1, 0] / grid.spacing.numpy()
            side = -1 if rng.random() < 0.5 else 1  # from which the plane is seen
            images[name] = Volume(values, grid.subgrid(shift, grid.shape, (1, 1, side)))
    return replace(scene, images=images, regions=fewer_slices(scene.regions), acquired=scene.acquired[kept])


def random_contrast(views: Views, rng: np.random.Generator) -> Views:
    """Give a pair of frames another scanner's contrast and noise.

    The only long axes that the shipped weights saw are simulated, so these also get patterns that no phantom
    has: some stay still, like organs, and some differ between the frames, like flowing blood.
    """

    def contrast(images: Tensor, noise: float) -> Tensor:
        curved = images.clamp(min=1e-3).log_().mul_(math.exp(rng.uniform(-0.4, 0.4))).exp_()
        return curved.mul_(math.exp(rng.normal(0, 0.08))).add_(torch.randn_like(images), alpha=noise)

    def pattern(count: int, pixels: float) -> Tensor:
        shape = views.long_axes.shape[2:]
        coarse = torch.randn(1, count, *(round(side / pixels) + 2 for side in shape))
        return F.interpolate(coarse, shape, mode="bilinear")[0]

    sax, long_axes = views.sax, views.long_axes
    sax[:, IMAGE] = contrast(sax[:, IMAGE], rng.uniform(0, 0.04))
    for view in long_axes.flatten(2).any(dim=2)[0].nonzero()[:, 0]:
        images = blur(long_axes[:, view], [rng.choice([0, rng.uniform(0.3, 0.9)])] * 2)
        still = rng.uniform(0, 0.2) * pattern(1, 25) + rng.uniform(0, 0.12) * pattern(1, rng.uniform(3, 9))
        flowing = rng.uniform(0, 0.16) * pattern(2, rng.uniform(3, 12)) * images.clamp(max=1)
        long_axes[:, view] = contrast(images * (still + flowing).exp(), rng.uniform(0, 0.06)).clamp(0, BRIGHTEST)
    return views
