"""The network and the data of the training assignment. Every student's weights fit this one network."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmrlab.data.study import MYOCARDIUM
from cmrlab.geometry.grid import Grid, sample
from cmrlab.networks.checkpoints import load_weights, save_weights
from cmrlab.simulation.phantom import training_phantom
from cmrlab.teaching import checker
from cmrlab.teaching.roster import file_name
from cmrlab.teaching.submissions import COPY_NUMBER

SHAPE, SPACING_MM = (32, 32, 16), (3.5, 3.5, 8.0)


class SmallTracker(nn.Module):
    """A 3D U-Net, from ED and ES images (batch, 2, i, j, k) to displacements (batch, 3, i, j, k) in mm."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.settings = {"width": width}
        self.fine = _block(2, width, stride=2)
        self.middle = _block(width, 2 * width, stride=2)
        self.coarse = _block(2 * width, 2 * width, stride=2)
        self.middle_up = _block(4 * width, width)
        self.head = nn.Conv3d(2 * width, 3, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images)
        middle = self.middle(fine)
        middle = self.middle_up(torch.cat([middle, _doubled(self.coarse(middle))], dim=1))
        return _doubled(self.head(torch.cat([fine, _doubled(middle)], dim=1)))


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    # A kernel of 4 halves a grid about its middle, so that a turned heart meets the same voxels.
    first = nn.Conv3d(inputs, outputs, stride + 2, stride, padding=1)
    return nn.Sequential(first, nn.GroupNorm(1, outputs), nn.GELU(), nn.Conv3d(outputs, outputs, 1), nn.GELU())


def _doubled(volumes: Tensor) -> Tensor:
    return F.interpolate(volumes, scale_factor=2, mode="trilinear")


def make_hearts(seeds: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Simulate a heart for each seed, in about a second each. Returns three tensors:

    images (heart, 2, i, j, k): ED and ES, with mean 0 and standard deviation 1;
    fields (heart, 3, i, j, k): the true displacement of each ED voxel, in mm along i, j and k;
    walls (heart, i, j, k): True in the myocardium at ED.
    """
    images, fields, walls = map(torch.stack, zip(*map(_heart, seeds)))
    return images, fields, walls


@lru_cache(maxsize=256)
def _heart(seed: int) -> tuple[Tensor, Tensor, Tensor]:
    study = training_phantom(seed, frames=2)
    sax, truth = study.views["sax"], study.truth
    assert truth is not None
    axes = sax.grid.axes
    axes[:, 2] *= axes.det().sign()  # stacks run either way; all of these run from the apex to the base
    grid = Grid.centred(sax.points()[sax.labels[0] == MYOCARDIUM].mean(dim=0), SHAPE, SPACING_MM, axes)
    points = grid.points()
    images = sample(sax.images, sax.grid, points).movedim(-1, 0)
    field = (truth.move(points, 1) - points) @ grid.axes
    return (images - images.mean()) / images.std(), field.movedim(-1, 0), truth.labels(points) == MYOCARDIUM


def save_to_hand_in(network: SmallTracker, student: str) -> None:
    """Write the weights beside the notebook. In grading it does nothing, so those that were handed in count."""
    if not checker.is_grading:
        save_weights(network, path := Path(f"{_weights_name(student)}.safetensors"))
        print(f"Saved {path}. Hand it in with this notebook.")


def handed_in_network(student: str) -> SmallTracker:
    """From the weights that lie with the notebook. Of several files, the last copy of the one that we named."""
    files = sorted(Path().rglob("[!.]*.safetensors"))
    own_name = re.compile(rf"{re.escape(_weights_name(student))}(?:{COPY_NUMBER})?$")
    copies = {file: int(match[1] or 0) for file in files if (match := own_name.search(file.stem))}
    files = [file for file, number in copies.items() if number == max(copies.values())] or files
    assert len(files) == 1, f"Expected one .safetensors file of weights with the notebook; found {len(files)}."
    return load_weights(SmallTracker, files[0])


def _weights_name(student: str) -> str:
    return file_name(str(student)) or "tracker"


def share_left(network: SmallTracker, seeds: Iterable[int], turns: int) -> float:
    """The error in the walls of these hearts after `turns` quarter turns, as a share of that of no motion."""
    images, fields, walls = make_hearts(seeds)
    with torch.no_grad():
        predicted = network(images.rot90(turns, (2, 3))).rot90(-turns, (2, 3))
    in_plane = torch.complex(predicted[:, 0], predicted[:, 1]) * 1j**-turns
    misses = torch.stack([in_plane.real, in_plane.imag, predicted[:, 2]], dim=1) - fields
    return float(misses.norm(dim=1)[walls].mean() / fields.norm(dim=1)[walls].mean())
