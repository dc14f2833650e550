"""Cubic B-splines on a grid of control points, read on other grids or at scattered points."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.geometry.grid import Grid


def cubic(offset: Tensor) -> Tensor:
    """The weight of a control point that lies `offset` knots away."""
    return ((2 - offset.abs()).relu() ** 3 - 4 * (1 - offset.abs()).relu() ** 3) / 6


def cubic_slope(offset: Tensor) -> Tensor:
    return offset.sign() * (4 * (1 - offset.abs()).relu() ** 2 - (2 - offset.abs()).relu() ** 2) / 2


def spline_matrices(controls: Grid, grid: Grid) -> list[Tensor]:
    """For each axis, the (voxel, control) weights that read a spline on a grid with the same axes."""
    to_controls = (controls.world_to_voxel @ grid.voxel_to_world).float()
    matrices = []
    for axis, count in enumerate(controls.shape):
        positions = to_controls[axis, axis] * torch.arange(grid.shape[axis]) + to_controls[axis, 3]
        matrices.append(cubic(positions.clamp(1, count - 2)[:, None] - torch.arange(count)))
    return matrices


def read_on_grid(coefficients: Tensor, matrices: list[Tensor]) -> Tensor:
    """Apply `spline_matrices` to coefficients (i, j, k, ...).

    Each product takes the last axis and puts it first. That is one large product, and not many small ones.
    """
    values = coefficients.flatten(0, 2).flatten(1).T
    for matrix in reversed(matrices):
        values = matrix.to(values) @ values.reshape(-1, matrix.shape[1]).T
    return values.reshape(*map(len, matrices), *coefficients.shape[3:])


class PointReader:
    """Reads a spline at fixed world points (n, 3), again and again, for any coefficients.

    Each point depends on 4 x 4 x 4 controls, so reading is a product with a sparse matrix, and its gradient
    a product with the transpose. Both are laid out once. With `slopes`, it reads the derivatives per mm
    along the grid's three axes in place of the values.
    """

    def __init__(self, controls: Grid, points: Tensor, slopes: bool = False) -> None:
        sizes = torch.tensor(controls.shape, device=points.device)
        position = controls.to_voxel(points).clamp(min=1).minimum(sizes - 2.001)
        near = position.long()[..., None] + torch.arange(-1, 3, device=points.device)  # (n, axis, 4)
        offsets = position[..., None] - near
        factors = cubic(offsets)[:, None]
        if slopes:
            per_mm = cubic_slope(offsets) / controls.spacing.to(points)[:, None]
            factors = torch.where(torch.eye(3).to(points)[..., None] > 0, per_mm[:, None], factors)
        a, b, c = factors.unbind(dim=2)
        weights = a[..., :, None, None] * b[..., None, :, None] * c[..., None, None, :]
        i, j, k = near.int()[:, None].unbind(dim=2)
        columns = (i[..., :, None, None] * sizes[1] + j[..., None, :, None]) * sizes[2] + k[..., None, None, :]

        self.layout = (len(points), 3) if slopes else (len(points),)
        self.weights, self.columns = weights.reshape(-1, 64), columns.expand_as(weights).reshape(-1, 64)
        ordered, order = self.columns.flatten().sort()
        starts = torch.searchsorted(ordered, torch.arange(int(sizes.prod())).to(ordered))
        self.transposed = (order >> 6, starts, self.weights.flatten()[order])

    def __call__(self, coefficients: Tensor) -> Tensor:
        """Coefficients (i, j, k, ...) to values (n, ...), or to slopes (n, axis, ...)."""
        values = _SparseProduct.apply(coefficients.flatten(0, 2).flatten(1), self)
        return values.reshape(*self.layout, *coefficients.shape[3:])


class _SparseProduct(torch.autograd.Function):
    """`embedding_bag` is a weighted sum of rows, and the one sparse product that is fast on every device."""

    @staticmethod
    def forward(context: Any, table: Tensor, reader: PointReader) -> Tensor:
        context.reader = reader
        return F.embedding_bag(reader.columns, table.detach(), mode="sum", per_sample_weights=reader.weights)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        rows, starts, weights = context.reader.transposed
        return F.embedding_bag(
            rows, gradients[0].contiguous(), starts, mode="sum", per_sample_weights=weights
        ), None
