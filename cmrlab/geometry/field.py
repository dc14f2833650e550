"""Dense motion between end-diastole (ED) and each frame."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cmrlab.errors import InputError, check_choice
from cmrlab.geometry.grid import Grid, sample

FORWARD = "ed_to_frame"
BACKWARD = "frame_to_ed"


@dataclass(frozen=True, eq=False, repr=False)
class MotionField:
    """The maps x -> x + u(x), one for each frame.

    `displacements` (frame, 3, i, j, k) holds u on `grid`, in world millimetres. With `direction`
    "ed_to_frame" it is indexed on ED and moves points to the frame. With "frame_to_ed" it is indexed on
    the frame and points back, which is what warps an ED image. Past the grid, u keeps its edge values.
    """

    displacements: Tensor
    grid: Grid
    direction: str = FORWARD

    def __post_init__(self) -> None:
        check_choice("direction", self.direction, (FORWARD, BACKWARD))
        if self.displacements.shape[1:] != (3, *self.grid.shape):
            raise InputError(
                f"displacements must be (frame, 3, *{self.grid.shape}); got {tuple(self.displacements.shape)}"
            )

    def __len__(self) -> int:
        return len(self.displacements)

    def __getitem__(self, frame: int) -> MotionField:
        """The field of one frame."""
        return replace(self, displacements=self.displacements[frame][None])

    def sample(self, points: Tensor) -> Tensor:
        """u at world points (..., 3), for every frame: (frame, ..., 3)."""
        return sample(self.displacements, self.grid, points.expand(len(self), *points.shape))

    def move(self, points: Tensor) -> Tensor:
        """x + u(x) at world points (..., 3), for every frame: (frame, ..., 3)."""
        return points + self.sample(points)

    def warp(self, volume: Tensor, grid: Grid | None = None, mode: str = "bilinear") -> Tensor:
        """Pull a volume (i, j, k) through the field: result(x) = volume(x + u(x)), as (frame, i, j, k).

        The volume and the result lie on `grid`, by default the field's own.
        """
        grid = grid or self.grid
        return sample(volume[None], grid, self.move(grid.points(volume.device)), mode)[..., 0]

    def compose(self, then: MotionField) -> MotionField:
        """This map followed by `then`, frame by frame: u(x) + v(x + u(x))."""
        moved = self._moved_voxels()
        second = sample(then.displacements.expand(len(self), -1, -1, -1, -1), then.grid, moved)
        return replace(self, displacements=self.displacements + second.movedim(-1, 1))

    def deformation_gradient(self) -> Tensor:
        """F = I + du/dx in world coordinates, by central differences: (frame, i, j, k, 3, 3)."""
        u = self.displacements.movedim(1, -1)
        per_voxel = [
            torch.gradient(u, dim=dim)[0] if u.shape[dim] > 1 else torch.zeros_like(u) for dim in (1, 2, 3)
        ]
        per_mm = torch.stack(per_voxel, dim=-1) @ self.grid.world_to_voxel[:3, :3].to(u)
        return per_mm + torch.eye(3).to(u)

    def jacobian(self) -> Tensor:
        """det F, the local volume ratio, as (frame, i, j, k). Where it is not positive, the map folds."""
        return determinant(self.deformation_gradient())

    def invert(self, grid: Grid | None = None) -> MotionField:
        """The field of the opposite direction, on `grid` or this field's own. It is not -u."""
        grid = grid or self.grid
        targets = grid.points(self.displacements.device)
        sources = torch.stack([self[frame]._solve(targets.reshape(-1, 3)) for frame in range(len(self))])
        inverse = sources.reshape(len(self), *targets.shape) - targets
        opposite = BACKWARD if self.direction == FORWARD else FORWARD
        return MotionField(inverse.movedim(-1, 1).contiguous(), grid, opposite)

    def _moved_voxels(self) -> Tensor:
        return self.grid.points(self.displacements.device) + self.displacements.movedim(1, -1)

    def _solve(self, targets: Tensor, tolerance_mm: float = 0.01, iterations: int = 40) -> Tensor:
        """Solve x + u(x) = target in a field of one frame, by Newton's method with backtracking.

        The usual fixed-point iteration x <- target - u(x) diverges where tissue more than doubles in
        length, and crawls where a cavity nearly closes.
        """
        gradient = self.deformation_gradient()[0].flatten(-2).movedim(-1, 0).contiguous()
        points = targets - self.sample(targets)[0]
        misses = self.move(points)[0] - targets
        step_sizes = torch.ones_like(points[:, :1])
        for _ in range(iterations):
            active = (misses.norm(dim=1) > tolerance_mm).nonzero()[:, 0]
            if len(active) == 0:
                break
            miss = misses[active]
            local = sample(gradient, self.grid, points[active]).reshape(-1, 3, 3)
            newton = (_adjugate(local) @ miss[..., None])[..., 0]
            volume_ratio = determinant(local)[:, None]
            # In a fold Newton's step points the wrong way, so cross it with plain fixed-point steps.
            folded = volume_ratio < 0.01
            trial = points[active] - torch.where(folded, miss, step_sizes[active] * newton / volume_ratio)
            trial_miss = self.move(trial)[0] - targets[active]
            accept = folded | (trial_miss.norm(dim=1, keepdim=True) < miss.norm(dim=1, keepdim=True))
            points[active] = torch.where(accept, trial, points[active])
            misses[active] = torch.where(accept, trial_miss, miss)
            step_sizes[active] = (step_sizes[active] * torch.where(accept, 1.5, 0.4)).clamp(max=1)
        return points

    def __repr__(self) -> str:
        return f"MotionField({len(self)} frames, {self.direction}, {self.grid})"


def determinant(matrices: Tensor) -> Tensor:
    """Determinants of (..., 3, 3) as a triple product, which is far faster than a factorisation."""
    a, b, c = matrices.unbind(dim=-2)
    return (a * torch.linalg.cross(b, c)).sum(dim=-1)


def _adjugate(matrices: Tensor) -> Tensor:
    """The inverses of (..., 3, 3) times their determinants."""
    a, b, c = matrices.unbind(dim=-2)
    cross = torch.linalg.cross
    return torch.stack([cross(b, c), cross(c, a), cross(a, b)], dim=-1)
