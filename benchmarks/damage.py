"""Ways in which a short-axis scan goes wrong. Each takes a labelled cine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cmrlab.data.study import LV, Cine, Study, slices_with
from cmrlab.geometry.filters import blur


def _middle(sax: Cine) -> tuple[int, int, int]:
    i, j, k = (sax.labels[min(sax.labels)] == LV).nonzero().float().mean(dim=0).round().long().tolist()
    return i, j, k


def _with(sax: Cine, images: Tensor) -> Cine:
    return replace(sax, images=images)


def noise(sax: Cine) -> Cine:
    return _with(sax, (sax.images + 0.9 * sax.images.std() * torch.randn_like(sax.images)).abs())


def ghosts(sax: Cine) -> Cine:
    """Breathing in all frames but the first: copies of the image lie across it."""
    images = sax.images.clone()
    images[1:] = (images[1:] + images[1:].roll(13, dims=1) + images[1:].roll(-9, dims=1)) / 3
    return _with(sax, images)


def smear(sax: Cine) -> Cine:
    return _with(sax, blur(sax.images, (4, 4, 0)))


def void(sax: Cine) -> Cine:
    """An implant blacks out one side of the LV."""
    centre = sax.grid.to_world(torch.tensor(_middle(sax))) + 25 * sax.grid.axes[:, 0]
    return _with(sax, sax.images * (((sax.grid.points() - centre).norm(dim=-1) - 30) / 3).sigmoid())


def mistimed(sax: Cine) -> Cine:
    """Two middle slices were triggered late, and start at end-systole."""
    images, k = sax.images.clone(), _middle(sax)[2]
    images[..., k : k + 2] = images[..., k : k + 2].roll(-max(1, round(0.36 * len(images))), dims=0)
    return _with(sax, images)


def shuffled(sax: Cine) -> Cine:
    return _with(sax, sax.images[..., torch.randperm(sax.grid.shape[2])])


def _without_end(sax: Cine, base: bool) -> Cine:
    cavity = sax.labels[min(sax.labels)] == LV
    slices, areas = slices_with(cavity).tolist(), cavity.sum(dim=(0, 1))
    lost, base_first = round(len(slices) / 3), areas[slices[1]] > areas[slices[-2]]
    kept = slice(slices[lost], None) if base == base_first else slice(0, slices[-lost])
    images = sax.images[..., kept]
    return Cine.from_arrays(images, sax.grid.subgrid((0, 0, kept.start), images.shape[1:]).voxel_to_world)


DAMAGES: dict[str, Callable[[Cine], Cine]] = {
    "sound": lambda sax: sax,
    **{damage.__name__: damage for damage in (noise, ghosts, smear, void, mistimed, shuffled)},
    "no base": lambda sax: _without_end(sax, base=True),
    "no apex": lambda sax: _without_end(sax, base=False),
}


def damaged(study: Study, name: str) -> Study:
    """The labelled study's short axis, damaged and without its labels."""
    torch.manual_seed(0)
    return Study({"sax": replace(DAMAGES[name](study.views["sax"]), labels={})}, study.ed, study.es)
