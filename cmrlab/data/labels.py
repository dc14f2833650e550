"""Users' label volumes, brought to our numbering."""

from __future__ import annotations

from itertools import permutations

import torch
from scipy import ndimage
from skimage.morphology import convex_hull_image
from torch import Tensor

from cmrlab.data.segmentation import enclosed_share
from cmrlab.data.study import LV, MYOCARDIUM, RV
from cmrlab.errors import InputError


def renumber(volumes: dict[int, Tensor], source: str) -> dict[int, Tensor]:
    """Number {frame: (i, j, k)} as 1 RV, 2 myocardium and 3 LV, and drop the frames that are empty.

    Data sets number these differently, so the anatomy decides: the LV is the label that another surrounds.
    """
    volumes = {frame: volume for frame, volume in volumes.items() if volume.any()}
    if not volumes:
        raise InputError(f"{source} holds no labels")
    values = torch.cat([volume[volume != 0] for volume in volumes.values()])
    if not ((values - values.round()).abs() < 0.01).all():
        raise InputError(f"{source} holds values that are not whole numbers, so it is no label image")
    numbers = values.round().unique().tolist()
    if len(numbers) == 1 and all(volume.shape[2] == 1 for volume in volumes.values()):
        return {frame: _wall_with_cavity(volume != 0, source) for frame, volume in volumes.items()}
    if len(numbers) not in (2, 3):
        raise InputError(
            f"{source} must label the LV, the myocardium and at most the RV; it has {len(numbers)} labels"
        )

    fullest = max(volumes.values(), key=lambda volume: int(volume.count_nonzero())).round()

    def enclosure(pair: tuple[float, ...]) -> float:
        areas = (fullest == pair[0]).sum(dim=(0, 1))
        return float(
            (enclosed_share(fullest == pair[0], fullest == pair[1]) * areas).sum() / areas.sum().clamp(min=1)
        )

    cavity, wall = max(permutations(numbers, 2), key=enclosure)
    if enclosure((cavity, wall)) < 0.6:
        raise InputError(f"no label in {source} surrounds another, as the myocardium surrounds the LV")

    def convert(volume: Tensor) -> Tensor:
        return torch.where(volume == cavity, LV, torch.where(volume == wall, MYOCARDIUM, RV * (volume != 0)))

    return {frame: convert(volume.round()).to(torch.uint8) for frame, volume in volumes.items()}


def _wall_with_cavity(wall: Tensor, source: str) -> Tensor:
    """Labels from a long axis's mask (i, j, 1) of the myocardium alone: the LV is the hollow of that U."""
    mask = wall[..., 0].numpy(force=True)
    hollows, _ = ndimage.label(convex_hull_image(mask) & ~mask)
    sizes = torch.from_numpy(hollows).flatten().bincount(minlength=2)[1:]
    if sizes.max() < 0.25 * wall.sum():
        raise InputError(f"the one label in {source} is solid, like an atrium, and not a wall round the LV")
    cavity = torch.from_numpy(hollows == int(sizes.argmax()) + 1)[..., None]
    return (MYOCARDIUM * wall + LV * cavity.to(wall.device)).to(torch.uint8)
