"""A grid of voxels in the world, and sampling the volumes that lie on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.errors import InputError


def transform_points(matrix: Tensor, points: Tensor) -> Tensor:
    """Apply a 4x4 affine to points (..., 3)."""
    matrix = matrix.to(points)
    return F.linear(points, matrix[:3, :3], matrix[:3, 3])


def transform_vectors(matrix: Tensor, vectors: Tensor) -> Tensor:
    """Apply a 4x4 affine to vectors (..., 3), which have no position to translate."""
    return vectors @ matrix[:3, :3].T.to(vectors)


class Grid:
    """Maps between three kinds of coordinates.

    - voxel: the array index (i, j, k), whole numbers at voxel centres;
    - world: RAS+ millimetres;
    - sampling: -1 to 1 between the outer faces of the outer voxels, in `grid_sample`'s order (k, j, i).
    """

    def __init__(self, shape: Sequence[int], voxel_to_world: Any) -> None:
        matrix = torch.as_tensor(voxel_to_world, dtype=torch.float64, device="cpu").clone()
        if len(shape) != 3 or min(shape) < 1:
            raise InputError(f"a grid needs three positive sizes; got {tuple(shape)}")
        if matrix.shape != (4, 4):
            raise InputError(f"voxel_to_world must be 4x4; got shape {tuple(matrix.shape)}")
        if not matrix.isfinite().all() or matrix.det().abs() < 1e-12:
            raise InputError(f"voxel_to_world must be finite and invertible; got {matrix.tolist()}")
        self.shape = (int(shape[0]), int(shape[1]), int(shape[2]))
        self.voxel_to_world = matrix
        self.world_to_voxel = matrix.inverse()

        sizes = torch.tensor(self.shape, dtype=torch.float64)
        voxel_to_sampling = _scale_and_shift(2 / sizes, 1 / sizes - 1)[[2, 1, 0, 3]]
        self.world_to_sampling = voxel_to_sampling @ self.world_to_voxel

    @classmethod
    def centred(cls, centre: Any, shape: Sequence[int], spacing: Any, axes: Any = None) -> Grid:
        """The grid about a world point whose i, j and k run along the columns of `axes` (3, 3)."""
        centre, sizes, spacing, axes = (
            torch.as_tensor(value, dtype=torch.float64, device="cpu")
            for value in (centre, shape, spacing, torch.eye(3) if axes is None else axes)
        )
        matrix = torch.eye(4, dtype=torch.float64)
        matrix[:3, :3] = axes * spacing
        matrix[:3, 3] = centre - matrix[:3, :3] @ (sizes - 1) / 2
        return cls(shape, matrix)

    @property
    def spacing(self) -> Tensor:
        """Millimetres between neighbouring voxels along i, j and k."""
        return self.voxel_to_world[:3, :3].norm(dim=0).float()

    @property
    def axes(self) -> Tensor:
        """(3, 3): the world directions of i, j and k as unit columns."""
        return F.normalize(self.voxel_to_world[:3, :3], dim=0).float()

    @property
    def normal(self) -> Tensor:
        """The slices' unit normal, on the side where k grows."""
        return F.normalize(self.world_to_voxel[2, :3], dim=0).float()

    @property
    def centre(self) -> Tensor:
        return self.to_world((torch.tensor(self.shape) - 1) / 2)

    @property
    def voxel_ml(self) -> float:
        return float(self.voxel_to_world.det().abs()) / 1000

    def to_world(self, voxels: Tensor) -> Tensor:
        """Voxel coordinates (..., 3) to world millimetres."""
        return transform_points(self.voxel_to_world, voxels if voxels.is_floating_point() else voxels.float())

    def to_voxel(self, points: Tensor) -> Tensor:
        """World points (..., 3) to continuous voxel coordinates."""
        return transform_points(self.world_to_voxel, points)

    def points(self, device: torch.device | str | None = None) -> Tensor:
        """(i, j, k, 3): the world position of every voxel centre."""
        indices = [torch.arange(size, dtype=torch.float32, device=device) for size in self.shape]
        return self.to_world(torch.stack(torch.meshgrid(*indices, indexing="ij"), dim=-1))

    def subgrid(self, start: Any, shape: Sequence[int], step: Any = (1, 1, 1)) -> Grid:
        """The grid that begins at voxel `start` and advances by `step` voxels; both may be fractional."""
        return Grid(shape, self.voxel_to_world @ _scale_and_shift(step, start))

    def moved(self, matrix: Tensor) -> Grid:
        """The same voxels, carried through a 4x4 affine of the world."""
        return Grid(self.shape, matrix.to(self.voxel_to_world) @ self.voxel_to_world)

    def box_around(self, points: Tensor, margin_mm: float, spacing: Any) -> Grid:
        """A grid along this one's axes, with another spacing, that covers world points (n, 3)."""
        voxels = self.to_voxel(points).cpu()
        low, high = voxels.amin(dim=0), voxels.amax(dim=0)
        shape = (((high - low) * self.spacing + 2 * margin_mm) / torch.as_tensor(spacing)).ceil() + 1
        return Grid.centred(self.to_world((low + high) / 2), shape.long().tolist(), spacing, self.axes)

    def window_around(self, points: Tensor, margin_mm: float) -> tuple[tuple[slice, slice], Grid]:
        """The part of every slice that covers world points (n, 3), as indices (i, j) and as a grid of its own."""
        voxels, margin = self.to_voxel(points)[:, :2].cpu(), margin_mm / self.spacing[:2] + 1
        last = torch.tensor(self.shape[:2]) - 1
        (i0, j0), (i1, j1) = (
            end.long().clamp(min=0).minimum(last).tolist()
            for end in (voxels.amin(0) - margin, voxels.amax(0) + margin)
        )
        part = self.subgrid((i0, j0, 0), (i1 + 1 - i0, j1 + 1 - j0, self.shape[2]))
        return (slice(i0, i1 + 1), slice(j0, j1 + 1)), part

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.shape))
        spacing = " x ".join(f"{value:.3g}" for value in self.spacing.tolist())
        return f"Grid({shape} voxels of {spacing} mm)"


def _scale_and_shift(scale: Any, shift: Any) -> Tensor:
    matrix = torch.eye(4, dtype=torch.float64)
    matrix[:3, :3] = torch.as_tensor(scale, dtype=torch.float64, device="cpu").diag()
    matrix[:3, 3] = torch.as_tensor(shift, dtype=torch.float64, device="cpu")
    return matrix


def interpolate(volumes: Tensor, coordinates: Tensor, mode: str = "bilinear", padding: str = "border") -> Tensor:
    """Read images (batch, channel, i, j) or volumes (batch, channel, i, j, k) between their voxels.

    `coordinates` (batch, ..., 2 or 3) are sampling coordinates. Returns (batch, ..., channel).
    """
    batch, *layout, dimensions = coordinates.shape
    flat = coordinates.reshape(batch, *[1] * (dimensions - 1), math.prod(layout), dimensions)
    values = F.grid_sample(volumes, flat, mode=mode, padding_mode=padding, align_corners=False)
    return values.flatten(2).mT.reshape(batch, *layout, volumes.shape[1])


def sample(volumes: Tensor, grid: Grid, points: Tensor, mode: str = "bilinear", padding: str = "border") -> Tensor:
    """Read volumes on `grid` at world points, differentiably in both.

    (channel, i, j, k) at (..., 3) gives (..., channel); with a leading batch axis on the volumes, the
    points and the result have it too. `mode` is "bilinear" or "nearest", and `padding` "border" or
    "zeros". A grid of one slice is read at each point's projection onto that slice.
    """
    if volumes.ndim == 4:
        return sample(volumes[None], grid, points[None], mode, padding)[0]
    if volumes.ndim != 5 or volumes.shape[2:] != grid.shape:
        raise InputError(f"expected channels of shape {grid.shape}; got a tensor of {tuple(volumes.shape)}")
    coordinates = transform_points(grid.world_to_sampling, points)
    if grid.shape[2] == 1:
        volumes, coordinates = volumes[..., 0], coordinates[..., 1:]
    return interpolate(volumes, coordinates, mode, padding)


def sample_slices(stacks: Tensor, grid: Grid, points: Tensor) -> Tensor:
    """`sample` for stacks (batch, channel, k, i, j) of k > 1 at points (batch, n, 3): (batch, channel, n).

    On a CPU, torch reads images much faster than volumes. So the slices are laid end to end as one tall image,
    which is read in the two slices about each point.
    """
    rows, columns, slices = grid.shape
    i, j, k = (own.clamp(0, size - 1) for own, size in zip(grid.to_voxel(points).unbind(dim=-1), grid.shape))
    below = k.detach().floor().clamp(max=slices - 2)
    coordinates = torch.stack([(2 * j + 1) / columns, (2 * (i + below * rows) + 1) / (slices * rows)], dim=-1) - 1
    both = coordinates[:, None] + points.new_tensor([[0, 0], [0, 2 / slices]])[:, None]
    lower, upper = interpolate(stacks.flatten(2, 3), both).movedim(-1, 1).unbind(dim=2)
    return lower.lerp(upper, (k - below)[:, None])
