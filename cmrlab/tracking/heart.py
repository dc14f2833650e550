"""What every tracker starts from: the heart found in the scan, and its shape at end-diastole (ED)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.data import segmentation
from cmrlab.data.alignment import line_up
from cmrlab.data.study import LV, Cine
from cmrlab.data.views import apex_sign
from cmrlab.errors import InputError
from cmrlab.geometry.distance import signed_distance
from cmrlab.geometry.grid import Grid, sample
from cmrlab.measures.overlap import dice
from cmrlab.tracking.mitral import mitral_plane
from cmrlab.tracking.shape import HeartShape, one_hot, regions, without_basal_fragment

CROP_MM = 160
CROP_MARGIN_MM = 10


@dataclass(frozen=True, eq=False)
class Heart:
    scan: dict[str, Cine]  # the whole views, lined up and without labels
    views: dict[str, Cine]  # the same, cropped about the heart
    ed: int
    shape: HeartShape
    probabilities: Tensor  # (frame, 4, i, j, k) on shape.grid: the segmenter's, or labels that may be used
    cavity_ml: Tensor  # (frame,): part of the LV's volume in those, which times the cycle
    base_is_seen: bool  # whether long axes show the wall ending at shape.base

    @cached_property
    def long_axes(self) -> dict[str, tuple[float, float]]:
        """The long axes that show the LV beating, each with the brightness of its muscle and its blood."""
        usable = {}
        for name, cine in self.views.items():
            if name == "sax" or len(cine.images) < 2:
                continue
            points = cine.points()
            in_lv = (sample(*self.shape.coarse, points)[..., 1] < 0) & (self.shape.base.height(points) > 0)
            values = cine.images[cine.frames_at(self.views["sax"].phases[[self.ed]])][0][in_lv]
            if len(values) > 200:
                muscle, blood = values.quantile(values.new_tensor([0.2, 0.75])).tolist()
                usable.update({name: (muscle, blood)} if blood > muscle else {})
        return usable

    @cached_property
    def world_to_scene(self) -> Tensor:
        """The 4x4 rigid motion from world millimetres to the coordinates of the networks' `Scene`.

        Its axes come from the anatomy, so a network sees the same however the files order and flip their voxels.
        """
        shape, z = self.shape, self.shape.grid.normal * self.shape.apex_sign
        lv, rv = (shape.points_in(region) for region in (1, 2))
        to_rv = rv.mean(dim=0) - lv.mean(dim=0) if len(rv) else shape.grid.axes[:, 0]
        y = F.normalize(torch.linalg.cross(z, to_rv), dim=0)
        axes = torch.stack([torch.linalg.cross(y, z), y, z], dim=1)
        low, high = (torch.cat([lv, rv]) @ axes).aminmax(dim=0)
        return Grid.centred(axes @ (low + high) / 2, (1, 1, 1), 1.0, axes).world_to_voxel


def find_start(
    views: dict[str, Cine], labels: str, ed: int | None, weights: str | Path | None, align: str = "jumps"
) -> Heart:
    """Line up the slices, segment every frame, choose ED, and build its shape. The arguments are `track`'s."""
    sax = views["sax"]
    frames = range(len(sax.images))
    given = {} if labels == "none" else sax.labels
    trusted = given if labels == "all" else {}
    network = segmentation.load_segmenter(weights, sax.images.device)
    if len(trusted) == len(frames):
        rough, grid = segmentation.most_likely(sax.resample(one_hot(trusted[ed or 0]), sax.grid)), sax.grid
        segmentation.check_heart(rough, grid, f"no heart found in the labels of frame {ed or 0}")
        extent = torch.stack(list(trusted.values())).amax(dim=0)
    else:
        extent, grid = rough, _ = segmentation.find_heart(network, sax, ed or 0)
    views = line_up(views, rough, grid, ed or 0, align)
    sax, grid = views["sax"], segmentation.grid_around(sax, extent, grid)

    def from_labels(frame: int) -> Tensor:
        return sax.resample(one_hot(given[frame]), grid)

    def from_images(frames: list[int], passes: int) -> Tensor:
        return segmentation.keep_heart(segmentation.predict(network, sax, frames, grid, passes))

    thorough = len(segmentation.MIRRORS)
    passes = thorough if len(frames) <= 2 else 1
    probabilities = sax.images.new_empty(len(frames), 4, *grid.shape)
    if unlabelled := [frame for frame in frames if frame not in trusted]:
        probabilities[unlabelled] = from_images(unlabelled, passes)
    for frame in trusted:
        probabilities[frame] = from_labels(frame)

    cavity_ml = _cavity_curve(probabilities, grid)
    if ed is None:  # the fullest frame; among nearly full ones, one that somebody has labelled
        labelled = [frame for frame in given if cavity_ml[frame] > 0.9 * cavity_ml.max()]
        ed = max(labelled or frames, key=lambda frame: float(cavity_ml[frame]))
    if ed not in trusted and passes < thorough:
        probabilities[ed] = from_images([ed], thorough)[0]

    at_ed = from_labels(ed) if ed in given else probabilities[ed]
    ed_labels = segmentation.most_likely(at_ed)
    complaint = f"no heart found in the {'labels' if ed in given else 'images'} of frame {ed}"
    checked = (given[ed], sax.grid) if ed in given else (ed_labels[..., sax.acquired], grid)
    segmentation.check_heart(*checked, complaint)
    if (overlap := dice(ed_labels, segmentation.most_likely(probabilities[ed]))[-1]) < 0.7:
        raise InputError(
            f"the labels of frame {ed} do not lie on its heart (LV Dice {overlap:.2f}); try labels='none'"
        )
    if (lost := (cavity_ml < 0.02 * cavity_ml[ed]).nonzero()[:, 0].tolist()) or (lost := _blank_frames(sax)):
        raise InputError(f"no heart found in frames {lost} of the short axis, though frame {ed} has one")
    if cavity_ml[ed] < 0.75 * cavity_ml.max():
        raise InputError(f"frame {ed} is not end-diastole: the LV is far fuller in frame {cavity_ml.argmax()}")

    shape, base_is_seen = find_shape(at_ed, grid, views, ed)
    scan = {name: replace(cine, labels={}) for name, cine in views.items()}
    cropped = {name: _crop(cine, ed_labels, grid) for name, cine in scan.items()}
    return Heart(scan, cropped, ed, shape, probabilities, cavity_ml, base_is_seen)


def find_shape(classes: Tensor, grid: Grid, views: dict[str, Cine], frame: int) -> tuple[HeartShape, bool]:
    """The shape in one frame's class probabilities (4, i, j, k), and whether long axes show its base."""
    distances, sign = signed_distance(regions(classes), grid), apex_sign(segmentation.most_likely(classes))
    distances = without_basal_fragment(distances, sign)
    long_axes = [cine for name, cine in views.items() if name != "sax"]
    base, base_is_seen = mitral_plane(distances, grid, sign, long_axes, views["sax"].phases[frame])
    return HeartShape(distances, grid, sign, base), base_is_seen


def _cavity_curve(probabilities: Tensor, grid: Grid) -> Tensor:
    """The LV's volume in the slices that it never leaves. Basal ones come and go, and would add steps."""
    per_slice = probabilities[:, LV].sum(dim=(1, 2)).cpu() * grid.voxel_ml
    steady = per_slice.amin(dim=0) > 0.15 * per_slice.amax(dim=0)
    steady &= per_slice.amax(dim=0) > 0.2 * per_slice.max()
    curve = (per_slice[:, steady] if steady.any() else per_slice).sum(dim=1)
    return (curve.roll(-1) + 4 * curve + curve.roll(1)) / 6 if len(curve) >= 10 else curve


def _blank_frames(cine: Cine) -> list[int]:
    darkest, brightest = cine.images[:, ::4, ::4].flatten(1).aminmax(dim=1)
    return (darkest == brightest).nonzero()[:, 0].tolist()


def _crop(cine: Cine, labels: Tensor, grid: Grid) -> Cine:
    """A square of CROP_MM about the heart, or more if the heart needs it."""
    voxels = cine.grid.to_voxel(grid.to_world(labels.nonzero().cpu()))
    low, high = voxels.amin(dim=0), voxels.amax(dim=0)
    extent = ((high - low) * cine.grid.spacing)[:2].max() + 2 * (CROP_MARGIN_MM + cine.shifts.norm(dim=1).max())
    return cine.crop(cine.grid.to_world((low + high) / 2), max(CROP_MM, float(extent)))
