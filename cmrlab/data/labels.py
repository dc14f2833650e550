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

MOST_LONG_AXIS_LABELS = 6  # with both atria and the aorta, which are dropped


def renumber(volumes: dict[int, Tensor], source: str) -> dict[int, Tensor]:
    """Number {frame: (i, j, k)} as 1 RV, 2 myocardium and 3 LV, and drop the frames that are empty.

    Data sets number these differently, so the anatomy decides: the LV is the label that another surrounds.
    """
    if any((volume - volume.round()).abs().max() > 0.01 for volume in volumes.values()):
        raise InputError(
            f"{source} holds values that are not whole numbers; give labels, resampled by nearest neighbour"
        )
    volumes = {frame: rounded for frame, volume in volumes.items() if (rounded := volume.round()).any()}
    if not volumes:
        raise InputError(f"{source} holds no labels")
    numbers = torch.cat([volume[volume != 0] for volume in volumes.values()]).unique().tolist()
    fullest = max(volumes.values(), key=lambda volume: int(volume.count_nonzero()))
    is_long_axis = fullest.shape[2] == 1
    if len(numbers) == 1 and is_long_axis:
        return {frame: _wall_with_cavity(volume != 0, source) for frame, volume in volumes.items()}
    if not 2 <= len(numbers) <= (MOST_LONG_AXIS_LABELS if is_long_axis else 3):
        raise InputError(
            f"{source} must label the LV, the myocardium and at most the RV; it has {len(numbers)} labels"
        )

    def enclosure(inner: float, outer: float) -> float:
        areas = (fullest == inner).sum(dim=(0, 1))
        shares = enclosed_share(fullest == inner, fullest == outer)
        return float((shares * areas).sum() / areas.sum().clamp(min=1))

    cavity, wall = max(permutations(numbers, 2), key=lambda pair: enclosure(*pair))
    if enclosure(cavity, wall) < 0.6:
        raise InputError(f"no label in {source} surrounds another, as the myocardium surrounds the LV")
    others = [number for number in numbers if number not in (cavity, wall)]
    if is_long_axis:  # the RV lies along the wall, while the left atrium and the aorta open into the cavity
        others = [number for number in others if enclosure(number, wall) > enclosure(number, cavity) + 0.1]
    ours = {cavity: LV, wall: MYOCARDIUM}
    if others:
        ours[max(others, key=lambda number: enclosure(number, wall))] = RV

    def convert(volume: Tensor) -> Tensor:
        return torch.stack([(volume == number).byte() * label for number, label in ours.items()]).amax(dim=0)

    return {frame: convert(volume) for frame, volume in volumes.items()}


def _wall_with_cavity(wall: Tensor, source: str) -> Tensor:
    """Labels from a long axis's mask (i, j, 1) of the myocardium alone: the LV is the hollow of that U."""
    mask = wall[..., 0].numpy(force=True)
    hollows, _ = ndimage.label(convex_hull_image(mask) & ~mask)
    sizes = torch.from_numpy(hollows).flatten().bincount(minlength=2)[1:]
    if sizes.max() < 0.25 * wall.sum():
        raise InputError(f"the one label in {source} is solid, like an atrium, and not a wall round the LV")
    cavity = torch.from_numpy(hollows == int(sizes.argmax()) + 1)[..., None]
    return (MYOCARDIUM * wall + LV * cavity.to(wall.device)).to(torch.uint8)
