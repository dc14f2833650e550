"""What ViT-V-Net's transformer looks at while it registers one frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from cmrlab.data.study import Cine, Study, as_tensor, check_frame
from cmrlab.errors import InputError
from cmrlab.geometry.grid import Grid, sample
from cmrlab.networks.vit_vnet import ViTVNet
from cmrlab.tracking.heart import find_start
from cmrlab.tracking.inputs import box_for
from cmrlab.tracking.learned import load_network
from cmrlab.tracking.registration import read_stack
from cmrlab.tracking.scene import scene_images
from cmrlab.tracking.track import Weights, in_standard_order, sort_weights


@dataclass(frozen=True, eq=False, repr=False)
class Attention:
    weights: Tensor  # (layer, head, i, j, k, i, j, k): how much each patch looks at each; the last three sum to 1
    patches: Grid  # with one voxel for each patch
    cine: Cine  # the short axis, lined up and cropped about the heart
    frame: int

    def map(self, point: Any = None, layer: int | None = None, head: int | None = None) -> Tensor:
        """Attention on the cine's voxels (i, j, k), where 1 is an even share. It is NaN outside the patches.

        It is that of the patch at a world `point`. None averages over the patches, layers or heads.
        """
        weights = self.weights
        for name, index in {"layer": layer, "head": head}.items():
            weights = weights.mean(dim=0) if index is None else weights[check_frame(index, len(weights), name)]
        seen = weights.mean(dim=(0, 1, 2)) if point is None else weights[self._patch_at(point)]
        shares, points = seen[None] * seen.numel(), self.cine.points()
        in_view = sample(torch.ones_like(shares), self.patches, points, "nearest", "zeros")
        return sample(shares, self.patches, points).masked_fill(in_view == 0, torch.nan)[..., 0]

    def _patch_at(self, point: Any) -> tuple[int, ...]:
        point = as_tensor(point).cpu()
        if point.shape != (3,):
            raise InputError(f"the point must be three world coordinates; got shape {tuple(point.shape)}")
        index = self.patches.to_voxel(point).round()
        if not ((index >= 0) & (index < torch.tensor(self.patches.shape))).all():
            raise InputError(f"the point {point.tolist()} lies outside the network's box about the heart")
        return tuple(index.long().tolist())

    def plot(self, point: Any = None, layer: int | None = None, head: int | None = None) -> Any:
        """`map` drawn over the frame's slices."""
        from cmrlab.viz.overlays import plot_overlay

        marked = None if point is None else as_tensor(point).cpu()
        label = "Attention (1 is an even share)"
        return plot_overlay(self.cine, self.frame, self.map(point, layer, head), label, marked)

    def __repr__(self) -> str:
        layers, heads = self.weights.shape[:2]
        return f"Attention(frame {self.frame}, {layers} layers of {heads} heads, patches on {self.patches})"


@torch.no_grad()
def attention(study: Study, frame: int | None = None, weights: Weights = None) -> Attention:
    """The attention of `"vit-vnet"` between ED and a frame, by default the emptiest; `weights` as in `track`."""
    sax = study.views["sax"]
    frame = None if frame is None else check_frame(frame, len(sax.images))
    segmenter, own = sort_weights(weights, "vit-vnet")
    network = cast(ViTVNet, load_network("vit-vnet", own, sax.images.device))
    heart = find_start(in_standard_order(study, sax.images.device), "ed", study.ed, segmenter)
    frame = int(heart.cavity_ml.argmin()) if frame is None else frame
    stack, grid = read_stack(scene_images(heart, "sax", [heart.ed, frame]), max(box_for(heart)[:2]))
    maps, patch = network.attention(*stack.split(1)), torch.tensor(network.patch)
    patches = grid.subgrid((patch - 1) / 2, maps.shape[2:5], patch).moved(heart.world_to_scene.inverse())
    return Attention(maps, patches, heart.views["sax"].stored_along(sax.grid.axes), frame)
