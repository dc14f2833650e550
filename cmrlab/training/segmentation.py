"""The segmenter's training task: random, heavily augmented slices of labelled stacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from cmrlab.data.segmentation import grid_around, predict, to_labels
from cmrlab.data.study import Cine, Study
from cmrlab.errors import InputError
from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import interpolate
from cmrlab.measures.overlap import dice, segmentation_loss
from cmrlab.networks.segmenter import CONTEXT_MM, PIXEL_MM, brightest, neighbours, standardise
from cmrlab.training.cache import Groups, OnDemand, draw_from
from cmrlab.training.loop import Task
from cmrlab.training.subjects import MOST_FRAMES

SIDE = 112
OFF_HEART_SHARE = 0.12  # these crops teach the network that a stomach is no ventricle


@dataclass(frozen=True, eq=False)
class Stack:
    """One labelled frame of a cine, slices first."""

    images: Tensor  # (k, i, j), from 0 to 1
    labels: Tensor  # (k, i, j)
    spacing: Tensor  # (3,) mm along i, j and k
    heart: Tensor  # (2,) mm from the middle of the image to the middle of the heart


def labelled_stacks(cine: Cine) -> list[Stack]:
    stacks = []
    for frame, labels in cine.labels.items():
        images = cine.images[frame] - cine.images[frame].min()
        images = (images / brightest(images)).clamp(max=1)
        middle = (torch.tensor(cine.grid.shape) - 1) / 2
        heart = labels.nonzero().float().mean(dim=0) if labels.any() else middle
        images, labels = images.movedim(2, 0).contiguous(), labels.movedim(2, 0).contiguous()
        stacks.append(Stack(images, labels, cine.grid.spacing, ((heart - middle) * cine.grid.spacing)[:2]))
    return stacks


def prepare_stacks(study: Study) -> dict[str, Tensor]:
    """Some labelled frames of the short axis, as arrays for the cache."""
    sax = study.views["sax"]
    if not sax.labels:
        raise InputError("the segmenter learns from labels, and its short axis has none")
    frames = sorted(sax.labels)[:: math.ceil(len(sax.labels) / MOST_FRAMES)]
    labels = torch.stack([sax.labels[frame] for frame in frames])
    return {"images": sax.images[frames], "labels": labels, "voxel_to_world": sax.grid.voxel_to_world}


def cached_segmentation_task(groups: Groups[Path], validation: Sequence[Path]) -> Task:
    """`segmentation_task` for the files of `prepare_stacks`, each read only when it is drawn."""

    def read(path: Path, one_frame: bool) -> Cine:
        arrays = load_file(path)
        count = len(arrays["labels"])
        frames = [int(torch.randint(count, ()))] if one_frame else sorted({0, count // 2})
        labels = dict(enumerate(arrays["labels"][frames]))
        return Cine.from_arrays(arrays["images"][frames], arrays["voxel_to_world"], labels)

    stacks = [(share, OnDemand(paths, lambda p: labelled_stacks(read(p, True))[0])) for share, paths in groups]
    return segmentation_task(stacks, OnDemand(validation, lambda path: read(path, False)))


def segmentation_task(groups: Groups[Stack], validation: Sequence[Cine]) -> Task:
    """Train on groups of stacks, each drawn with its share; score by mean Dice on labelled cines."""

    def make_batch(size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        images, targets = zip(*[random_crop(draw_from(groups, rng), rng) for _ in range(size)])
        return random_contrast(torch.stack(images), rng), torch.stack(targets)

    def score(network: nn.Module) -> float:
        scores = []
        for cine in validation:
            for frame, labels in cine.labels.items():
                grid = grid_around(cine, labels, cine.grid)
                scores.append(dice(to_labels(predict(network, cine, [frame], grid)[0], grid, cine), labels))
        return float(torch.stack(scores).nanmean())

    return Task(make_batch, lambda network, batch: segmentation_loss(network(batch[0]), batch[1]), score)


def random_crop(stack: Stack, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Three slices (3, i, j) and the middle one's soft labels (4, i, j): turned, mirrored, scaled and bent."""
    gap = float(stack.spacing[2]) / rng.choice([1, 18 / CONTEXT_MM], p=[0.8, 0.2])  # some stacks are sparse
    trio = neighbours(len(stack.images), gap)[rng.integers(len(stack.images))]
    if rng.random() < 0.06:  # as if the stack ended here
        trio[rng.choice([0, 2])] = trio[1]
    if rng.random() < 0.5:
        trio = trio.flip(0)

    half_view = torch.tensor(stack.images.shape[1:]) * stack.spacing[:2] / 2
    off_heart = rng.random() < OFF_HEART_SHARE
    centre = half_view * (2 * torch.rand(2) - 1) if off_heart else stack.heart + 12 * torch.randn(2)
    angle = rng.uniform(0, 2 * math.pi)
    turn = torch.tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    stretch = math.exp(rng.uniform(-0.25, 0.25)) * (0.06 * torch.randn(2)).exp()
    stretch[0] *= rng.choice([-1, 1])
    pixels = (torch.arange(SIDE) - (SIDE - 1) / 2) * PIXEL_MM
    bend = F.interpolate(rng.uniform(0, 3.5) * torch.randn(1, 2, 6, 6), size=SIDE, mode="bicubic")[0]
    points = centre + (torch.stack(torch.meshgrid(pixels, pixels, indexing="ij")) + bend).movedim(0, -1) @ (
        turn * stretch
    )
    breath_holds = rng.choice([0, 2.5]) * torch.randn(3, 1, 1, 2) * torch.tensor([1, 0, 1])[:, None, None, None]
    coordinates = ((points + breath_holds) / half_view).flip(-1)

    images = interpolate(stack.images[trio, None], coordinates, padding="zeros")[..., 0]
    classes = (stack.labels[trio[1]] == torch.arange(1, 4, dtype=torch.uint8)[:, None, None]).float()
    heart = interpolate(classes[None], coordinates[1:2], padding="zeros")[0].movedim(-1, 0)
    return images, torch.cat([1 - heart.sum(dim=0, keepdim=True), heart])


def random_contrast(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Make a batch (n, 3, i, j) look like other scanners': contrast, coil shading, sharpness and noise."""

    def uniform(low: float, high: float, chance: float = 1.0) -> Tensor:
        draws = rng.uniform(low, high, len(images)) * (rng.random(len(images)) < chance)
        return torch.from_numpy(draws).float()[:, None, None, None]

    images = images.clamp(min=1e-4) ** uniform(-0.5, 0.6, chance=0.7).exp()
    shading = F.interpolate(torch.randn(len(images), 1, 4, 4), size=SIDE, mode="bicubic")
    images = images * (uniform(0, 0.45, chance=0.6) * shading + 0.05 * torch.randn(len(images), 3, 1, 1)).exp()
    images = torch.lerp(images, blur(images, (1.1, 1.1)), uniform(-0.7, 1, chance=0.5))
    noise = uniform(0, 0.15, chance=0.4) * images.mean(dim=(1, 2, 3), keepdim=True)
    images = standardise((images + noise * torch.randn_like(images)).abs())
    # A full field of view holds more air than a crop, which shifts and widens the standardised values.
    return images * uniform(-0.3, 0.4, chance=0.5).exp() + uniform(-0.3, 0.5, chance=0.5)
