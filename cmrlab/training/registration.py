"""The registration networks' training task: pairs of ED and another frame, and no labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor, nn

from cmrlab.data.preprocessing import Volume
from cmrlab.data.study import Study
from cmrlab.errors import InputError
from cmrlab.geometry.grid import Grid
from cmrlab.geometry.transformer import warp
from cmrlab.measures.registration_losses import diffusion, mean_squared_error
from cmrlab.networks.registration import RegistrationNetwork
from cmrlab.networks.speed import fastest_precision
from cmrlab.tracking.heart import find_start
from cmrlab.tracking.registration import read_stack
from cmrlab.tracking.scene import scene_images
from cmrlab.training.cache import Groups, draw_from
from cmrlab.training.loop import Task
from cmrlab.training.samples import random_pose

SIDE_MM = 128
LARGEST_TURN = 0.4  # radians; the scene has already turned the RV to one side
IDENTITY_SHARE, IN_BETWEEN_SHARE = 0.04, 0.26  # of the pairs from a scan that has only ED and ES


class Pair(NamedTuple):
    """Stacks differ in their number of slices, so a batch is a list of these."""

    images: Tensor  # (2, 1, i, j, k): ED, which moves, and the fixed frame
    seen: Tensor  # the same in another contrast, for the network
    spacing: list[float]


@dataclass(frozen=True)
class RegistrationLoss:
    """Equation 1 of Upendra et al. (2023): the mean squared error, plus lambda times the diffusion regulariser.

    The paper measures the field in voxels, where a slide of one thick slice costs no more than one of a pixel.
    """

    lambda_: float = 0.1
    in_mm: bool = True
    unseen: float | None = 0.015  # see `mean_squared_error`

    def __call__(self, field: Tensor, pair: Pair) -> Tensor:
        spacing = pair.spacing if self.in_mm else [1.0, 1.0, 1.0]
        smoothness = diffusion(field * field.new_tensor(spacing)[:, None, None, None], spacing)
        return mean_squared_error(pair.images[:1], pair.images[1:], field, self.unseen) + self.lambda_ * smoothness


def prepare_frames(study: Study, segmenter: str | Path | None = None, align: str = "jumps") -> dict[str, Tensor]:
    """The short axis about the heart, lined up: ED, the emptiest frame, and then all others."""
    sax = replace(study.views["sax"], labels={})
    if len(sax.images) < 2:
        raise InputError("registration needs at least 2 frames; the short axis has 1")
    heart = find_start({**study.views, "sax": sax}, "none", study.ed, segmenter, align)
    others = [frame for frame in heart.cavity_ml.argsort().tolist() if frame != heart.ed]
    images, grid = scene_images(heart, "sax", [heart.ed, *others])
    return {"images": images.half(), "grid": grid.voxel_to_world}


def count_pairs(path: Path) -> int:
    with safe_open(path, "pt") as file:
        return file.get_slice("images").get_shape()[0] - 1


def read_frames(path: Path, row: int, rng: np.random.Generator | None = None) -> Volume:
    """ED and one other frame of a saved subject, as the networks read them; with `rng`, in a random pose."""
    with safe_open(path, "pt") as file:
        images = file.get_tensor("images")[[0, row]]
        grid = Grid(images.shape[2:], file.get_tensor("grid"))
    return read_stack(Volume(images, grid if rng is None else grid.moved(random_pose(rng, LARGEST_TURN))), SIDE_MM)


@torch.no_grad()
def in_between(network: RegistrationNetwork, images: Tensor, share: float) -> Tensor:
    """A frame `share` of the way from ED to ES: both are carried there by the network's field, and blended.

    A poor field gives a less lifelike frame, but never a wrong target, as the loss compares only images.
    """
    ed, es = images.split(1)
    with fastest_precision(ed.device):
        field = network(ed, es)
    return warp(ed, share * field).lerp(warp(es, (share - 1) * field), share)


def registration_task(
    network: RegistrationNetwork, groups: Groups[Path], validation: Sequence[Path], loss: RegistrationLoss
) -> Task:
    """Pair ED with any frame. The score is the % of the squared error at ES that the network removes."""

    def draw_pair(rng: np.random.Generator) -> Pair:
        path = draw_from(groups, rng)
        count, luck = count_pairs(path), rng.random()
        images, grid = read_frames(path, int(rng.integers(count)) + 1, rng)
        images = images.to(next(network.parameters()).device)
        if count == 1 and luck < IDENTITY_SHARE:
            images[1] = images[0]
        elif count == 1 and luck < IDENTITY_SHARE + IN_BETWEEN_SHARE:
            images[1] = in_between(network.eval(), images, rng.uniform(0.1, 0.9))[0]
        seen = images ** math.exp(rng.uniform(-0.25, 0.25)) * math.exp(rng.normal(0, 0.08))
        seen = (seen + rng.uniform(0, 0.02) * torch.randn_like(seen)).clamp(0, 1)
        return Pair(images, seen, grid.spacing.tolist())

    def score(trained: nn.Module) -> float:
        left = []
        for path in validation:
            ed, es = read_frames(path, 1).values.to(next(trained.parameters()).device).split(1)
            left.append(mean_squared_error(ed, es, trained(ed, es)) / (ed - es).square().mean().clamp(min=1e-9))
        return 100 * (1 - float(torch.stack(left).mean()))

    return Task(
        lambda size, rng: [draw_pair(rng) for _ in range(size)],
        lambda model, pairs: torch.stack([loss(model(*pair.seen.split(1)), pair) for pair in pairs]).mean(),
        score,
        {"loss": repr(loss)},
    )
