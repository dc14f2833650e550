"""What a motion network is trained to minimise: the paper's loss, or ours."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cmrlab.data.preprocessing import PAPER_PIXELS, Volume
from cmrlab.data.study import VIEWS
from cmrlab.geometry.field import determinant
from cmrlab.geometry.grid import Grid, sample
from cmrlab.geometry.vertices import move_vertices
from cmrlab.measures.mesh_losses import shape_loss, similarity_loss, smoothness_loss, total_loss
from cmrlab.networks.compact import IMAGE
from cmrlab.tracking.evidence import robust
from cmrlab.tracking.shape import close_ends
from cmrlab.training.samples import Batch
from cmrlab.training.subjects import POINTS


@dataclass(frozen=True)
class PaperLoss:
    """Equation 7: contours, image similarity and a smooth mesh. It needs labels, but no known motion."""

    lambda_: float = 300.0
    beta: float = 200.0
    tau: float = 3.0
    views: tuple[str, ...] = VIEWS  # whose contours count
    pull_across: ClassVar[bool] = True

    def __call__(self, fields: list[Tensor], batch: Batch) -> Tensor:
        def padded(name: str, value: float) -> Tensor:
            return _pad([targets[name] for targets in batch.targets], value)

        neighbours, views = padded("neighbours", -1).long(), padded("plane_views", 0)
        unwanted = ~torch.isin(views, views.new_tensor([VIEWS.index(view) for view in self.views]))
        outlines = padded("outlines", math.nan).masked_fill(unwanted[..., None, None], math.nan)
        ed, frames = (own.sax[:, IMAGE].mean(dim=1, keepdim=True) for own in (batch.ed, batch.frames))

        vertices = move_vertices(fields[-1], batch.grid, padded("vertices", 0))
        diagonal, valid = math.sqrt(2) * PAPER_PIXELS, neighbours[..., 0] >= 0
        planes = padded("planes", 1e6)  # a padding plane is so thin that it meets no vertex
        shape = shape_loss(vertices, planes, outlines, views, diagonal, self.tau, valid, self.pull_across)
        similarity = similarity_loss(ed, frames, fields[-1], batch.grid)
        return total_loss(shape, similarity, smoothness_loss(vertices, neighbours), self.lambda_, self.beta)


class InPlaneLoss(PaperLoss):
    """The same values, without the gradient that pulls vertices onto the planes. It learns in far fewer steps."""

    pull_across = False


def _pad(tensors: list[Tensor], value: float) -> Tensor:
    """Stack tensors of different sizes, each padded at the end of every axis."""
    sizes = [max(axis) for axis in zip(*(tensor.shape for tensor in tensors))]
    stacked = tensors[0].new_full((len(tensors), *sizes), value)
    for row, tensor in zip(stacked, tensors):
        row[tuple(slice(size) for size in tensor.shape)] = tensor
    return stacked


@dataclass(frozen=True)
class TissueLoss:
    """Follow the tissue where its motion is known, and the labels elsewhere, with a field that tissue could have.

    Contours cannot see tissue sliding along the wall, so the phantoms teach that, and real scans the rest.
    """

    incompressibility: float = 0.05
    folding: float = 5.0
    bending: float = 0.5
    earlier_stages: float = 0.3

    def __call__(self, fields: list[Tensor], batch: Batch) -> Tensor:
        chosen = slice(int(torch.randint(3, ())), None, 3)
        errors, priors = tracking_errors(fields, batch, chosen), []
        for field, targets in zip(fields[-1], batch.targets):
            ratios = volume_ratios(field, batch.grid, targets["points"][sum(POINTS[:2]) :][chosen])
            swelling = 0 if "positions" in targets else robust(ratios[: POINTS[2] // 3] - 1, 0.15).mean()
            priors.append(self.folding * (0.15 - ratios).relu().mean() + self.incompressibility * swelling)
        per_pair = errors[:, -1] + self.earlier_stages * errors[:, :-1].sum(dim=1) + torch.stack(priors)
        return per_pair.mean() + self.bending * bending_energy(fields[-1], batch.grid)


def tracking_errors(fields: list[Tensor], batch: Batch, chosen: slice = slice(None)) -> Tensor:
    """(pair, stage): each field's error in about mm, against the true motion or else against the labels."""
    errors = []
    for stages, targets, labels in zip(torch.stack(fields, dim=1), batch.targets, batch.labels):
        points = targets["points"][chosen]
        moved = move_vertices(stages, batch.grid, points.expand(len(stages), -1, -1))
        if "positions" in targets:
            errors.append(motion_error(moved, targets["positions"][chosen], targets["normals"][chosen]))
        else:
            errors.append(torch.stack([label_error(points, moved, own) for own in labels.values()]).mean(dim=0))
    return torch.stack(errors)


def motion_error(moved: Tensor, true: Tensor, normals: Tensor) -> Tensor:
    """The mean miss of points (..., n, 3) in mm. Across a surface, where it shows, it counts thrice.

    The constants under the roots round off the corner at zero, where a length has no gradient.
    """
    miss = moved - true
    across = (miss * normals).sum(dim=-1)
    return (0.5 * (miss.square().sum(dim=-1) + 0.01).sqrt() + (across.square() + 0.003).sqrt()).mean(dim=-1)


def label_error(points: Tensor, moved: Tensor, labels: Volume) -> Tensor:
    """How far moved points (..., n, 3) are from keeping their place among one view's labels, in about mm.

    `labels` holds the regions' signed distances at ED and in the frame.
    """
    is_stack = labels.grid.shape[2] > 1
    (ed, frame), grid = close_ends(*labels) if is_stack else labels
    before, after = sample(ed, grid, points), sample(frame, grid, moved)
    # atan(d / 4 mm) stands for a region's probability, so only surfaces that are near count.
    misses = ((4 * ((after / 4).atan() - (before / 4).atan())).square() + 0.05).sqrt().sum(dim=-1)
    k = grid.to_voxel(moved.detach())[..., 2]
    if is_stack:  # a point that lands on a slice meets a measurement, and one between slices an interpolation
        weights = 1 + 0.7 * torch.cos(2 * math.pi * k)
    else:
        weights = torch.exp(-((k * float(grid.spacing[2]) / 4) ** 2))
    return (misses * weights).sum(dim=-1) / (weights.sum(dim=-1) + 1) / 2


def volume_ratios(field: Tensor, grid: Grid, points: Tensor) -> Tensor:
    """By how much a field (3, i, j, k) changes the volume of a 2 mm cube at each point (n, 3)."""
    corners = torch.cat([torch.zeros(1, 3), 2 * torch.eye(3)]).to(points) - 0.5
    moved = move_vertices(field, grid, points[:, None] + corners)
    return determinant((moved[:, 1:] - moved[:, :1]) / 2)


def bending_energy(fields: Tensor, grid: Grid) -> Tensor:
    """The mean squared second derivative of fields (n, 3, i, j, k) along each axis, times (10 mm)^2."""
    bends = [
        fields.diff(n=2, dim=2 + axis).square().mean() / mm**4 for axis, mm in enumerate(grid.spacing.tolist())
    ]
    return 100 * torch.stack(bends).sum()
