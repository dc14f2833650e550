"""Finding and labelling the heart in a short-axis stack, with the segmenter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from tqdm.auto import tqdm

from cmrlab.data.study import LV, MYOCARDIUM, RV, Cine, Study, check_frame, slices_with
from cmrlab.errors import InputError
from cmrlab.geometry.grid import Grid, sample
from cmrlab.networks.checkpoints import SHIPPED, load_weights
from cmrlab.networks.segmenter import PIXEL_MM, SIDE_MULTIPLE, Segmenter, brightest, neighbours, standardise
from cmrlab.networks.speed import for_inference, has_fast_bfloat16

MIRRORS = ((), (1, 2, 3), (1, 2), (3,))  # axes of (slice, neighbour, i, j) to flip
SMALLEST_LV_ML = 10
WIDEST_VIEW_MM = 800


def segment(
    scan: Study | Cine, frames: Sequence[int] | None = None, weights: str | Path | None = None
) -> dict[int, Tensor]:
    """Label the short axis: {frame: (i, j, k)} with 1 for the RV, 2 the myocardium and 3 the LV.

    `frames` defaults to all of them, and `weights` to the shipped segmenter's.
    """
    cine = scan.views["sax"] if isinstance(scan, Study) else scan
    count = len(cine.images)
    frames = range(count) if frames is None else [check_frame(frame, count) for frame in frames]
    network = load_segmenter(weights, cine.images.device)
    grid = grid_around(cine, *find_heart(network, cine))
    probabilities = keep_heart(predict(network, cine, frames, grid, passes=len(MIRRORS)))
    return {frame: to_labels(volume, grid, cine) for frame, volume in zip(frames, probabilities)}


def load_segmenter(weights: str | Path | None, device: torch.device) -> nn.Module:
    if weights is None:
        return _shipped_segmenter(device)
    network = for_inference(load_weights(Segmenter, weights), device)
    return network.bfloat16() if device.type == "cpu" and has_fast_bfloat16(device) else network


@cache
def _shipped_segmenter(device: torch.device) -> nn.Module:
    return load_segmenter(SHIPPED / "segmenter.safetensors", device)


def network_grid(cine: Cine, low: Tensor, high: Tensor) -> Grid:
    """The grid that the network reads, on the cine's slices, covering its voxels (i, j) from low to high."""
    step = PIXEL_MM / cine.grid.spacing[:2]
    sides = [SIDE_MULTIPLE * math.ceil(side / SIDE_MULTIPLE) for side in ((high - low) / step).tolist()]
    start = (low + high) / 2 - step * (torch.tensor(sides) - 1) / 2
    return cine.grid.subgrid([*start, 0], [*sides, cine.grid.shape[2]], [*step, 1])


def grid_around(cine: Cine, labels: Tensor, grid: Grid, margin_mm: float = 14) -> Grid:
    """The network's grid about the heart in `labels`, which lie on `grid`."""
    voxels = cine.grid.to_voxel(grid.to_world(labels.nonzero().cpu()))[:, :2]
    low, high, mm = voxels.amin(dim=0), voxels.amax(dim=0), 1 / cine.grid.spacing[:2]
    half = torch.maximum((high - low) / 2 + margin_mm * mm, 70 * mm)  # the network needs some surroundings
    return network_grid(cine, (low + high) / 2 - half, (low + high) / 2 + half)


@torch.no_grad()
def predict(network: nn.Module, cine: Cine, frames: Sequence[int], grid: Grid, passes: int = 1) -> Tensor:
    """Class probabilities (frame, 4, i, j, k) on a `network_grid`, each the mean of mirrored `passes`.

    With one pass, the frames take turns at the mirrorings, so smoothing in time averages them for free.
    """
    parameter = next(network.parameters())
    trios = neighbours(grid.shape[2], float(grid.spacing[2]))
    darkest, ceiling = cine.images[0].min(), brightest(cine.images[0][..., cine.acquired])
    results = torch.zeros(len(frames), grid.shape[2], 4, *grid.shape[:2], device=parameter.device)
    for result, frame in zip(tqdm(results, desc="segmenting", delay=1.5, leave=False), frames):
        slices = cine.resample(cine.images[frame][None], grid)[0].movedim(2, 0).clamp(darkest, ceiling)
        inputs = standardise(slices.contiguous()[trios]).to(parameter)
        for turn in range(passes):
            axes = MIRRORS[(frame + turn) % len(MIRRORS)]
            logits = network(inputs.flip(axes)).flip([axis for axis in axes if axis != 1])
            result += logits.float().softmax(dim=1) / passes
    return cine.fill_gaps(results.movedim(1, -1).to(cine.images.device))


def most_likely(probabilities: Tensor) -> Tensor:
    """Labels (..., i, j, k) from probabilities (..., 4, i, j, k)."""
    return probabilities.max(dim=-4).indices.to(torch.uint8)  # on a CPU, max is much faster than argmax


def to_labels(probabilities: Tensor, grid: Grid, cine: Cine) -> Tensor:
    """Probabilities (4, i, j, k) on `grid` as labels on the cine's own voxels."""
    labels = torch.zeros(cine.grid.shape, dtype=torch.uint8, device=probabilities.device)
    corners = grid.to_world(torch.tensor([[0, 0, 0], grid.shape]) - 0.5)
    window, part = cine.grid.window_around(corners, float(cine.shifts.norm(dim=1).max()))
    points = part.points(labels.device) + cine.shifts.to(labels.device)
    labels[window] = most_likely(sample(probabilities, grid, points, padding="zeros").movedim(-1, 0))
    return labels


def keep_heart(probabilities: Tensor) -> Tensor:
    """Clear stray pieces from probabilities (frame, 4, i, j, k), in place.

    The heart is what hangs together with the largest LV cavity. The largest piece of any label is not
    safe, as it can be another organ.
    """
    for volume, labels in zip(probabilities, most_likely(probabilities).cpu().numpy()):
        cavity = _piece_with_most(labels == LV, labels == LV)
        left = _piece_with_most(labels >= MYOCARDIUM, cavity)
        right = (labels == RV) & _piece_with_most(left | (labels == RV), cavity)
        stray = (labels > 0) & ~left & ~_piece_with_most(right, right)
        volume[:, torch.from_numpy(stray).to(volume.device)] = volume.new_tensor([[1], [0], [0], [0]])
    return probabilities


def _piece_with_most(mask: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    pieces, _ = ndimage.label(mask)
    return (pieces == np.bincount(pieces[wanted], minlength=1).argmax()) & mask & wanted.any()


def find_heart(network: nn.Module, cine: Cine, frame: int = 0) -> tuple[Tensor, Grid]:
    """Search the whole field of view of one frame. Returns rough labels, and the grid that they lie on."""
    size = torch.tensor(cine.grid.shape[:2])
    width = float((size * cine.grid.spacing[:2]).max())
    if not 60 <= width <= WIDEST_VIEW_MM:
        raise InputError(f"no heart found: the header makes the images {width:.0f} mm wide; check its pixel size")
    grid = network_grid(cine, torch.zeros(2), size - 1.0)
    labels = most_likely(keep_heart(predict(network, cine, [frame], grid)))[0]
    check_heart(labels[..., cine.acquired], grid, "no heart found in the short-axis images")
    return labels, grid


def check_heart(labels: Tensor, grid: Grid, complaint: str) -> None:
    """Raise an InputError unless the labels hold an LV cavity inside a wall, on three slices or more."""
    cavity_ml = float((labels == LV).sum()) * grid.voxel_ml
    rings = int((enclosed_share(labels == LV, labels == MYOCARDIUM) > 0.7).sum())
    if cavity_ml < SMALLEST_LV_ML or rings < 3:
        raise InputError(
            f"{complaint}: expected a left ventricle of at least {SMALLEST_LV_ML} mL with a wall around it "
            f"on 3 slices or more; got {cavity_ml:.0f} mL and {rings} slices"
        )
    slices = len(slices_with(labels == LV))
    if not 22 <= (length := float(slices * grid.spacing[2])) <= 180:
        raise InputError(f"{complaint}: the LV would be {length:.0f} mm long; check the header's slice spacing")


def enclosed_share(inner: Tensor, outer: Tensor) -> Tensor:
    """For masks (i, j, k): the share of `inner`'s outline that touches `outer`, per slice; 0 if it has none."""
    outline = torch.stack([inner.roll(step, dim) for step in (-1, 1) for dim in (0, 1)]).any(dim=0) & ~inner
    return (outline & outer).sum(dim=(0, 1)) / outline.sum(dim=(0, 1)).clamp(min=1)
