"""The motion model of the default tracker: u(x, t) = sum over modes m of spline_m(x) * curve_m(t)."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cmrlab.geometry.field import MotionField
from cmrlab.geometry.grid import Grid
from cmrlab.geometry.spline import PointReader, read_on_grid, spline_matrices

HARMONICS = 5
HARMONIC_SIZE = 0.5  # of the first harmonic, beside the volume curve's 1; the h-th is 1/h of that
KNOTS_MM = {"coarse": 40.0, "medium": 16.0, "fine": 6.0}
FIELD_SPACING_MM = (2.5, 2.5, 3.5)
STRETCH_SHARE = 0.004  # per mm^2


class TimeModes:
    """Periodic curves that are zero at ED.

    The first is the heart's own volume curve. It explains most of the motion, so every frame's evidence
    bears on it at once. The rest are harmonics, which let a region lead or lag.
    """

    def __init__(self, phases: Tensor, ed: int, cavity_ml: Tensor) -> None:
        self.ed_phase = phases[ed]
        self.orders = torch.arange(1, min(HARMONICS, len(phases) // 2) + 1)
        emptied = cavity_ml[ed] - cavity_ml
        waves = self._harmonics(phases)
        ridge = 1e-3 * torch.eye(waves.shape[1])
        volume_curve = torch.linalg.solve(
            waves.T @ waves + ridge, waves.T @ emptied / emptied.abs().max().clamp(min=1e-3)
        )
        extra = HARMONIC_SIZE * torch.eye(waves.shape[1])
        self.mixing = (
            volume_curve[:, None] if len(phases) == 2 else torch.cat([volume_curve[:, None], extra], dim=1)
        )

    def __call__(self, phases: Tensor) -> Tensor:
        """(phase, mode)."""
        return self._harmonics(phases) @ self.mixing

    def __len__(self) -> int:
        return self.mixing.shape[1]

    def _harmonics(self, phases: Tensor) -> Tensor:
        angles = 2 * math.pi * (phases[:, None] - self.ed_phase) * self.orders
        return torch.cat([(angles.cos() - 1) / self.orders, angles.sin() / self.orders], dim=1)


def combine(curves: Tensor, values: Tensor) -> Tensor:
    """Sum values (..., mode, 3) over the modes, weighted by curves (frame, mode). Returns (frame, ..., 3)."""
    return torch.tensordot(curves.to(values), values, dims=([1], [-2]))


class SplineMotion:
    """Cubic B-splines at three scales, added up, with coefficients (i, j, k, mode, 3) in world mm.

    The finest could do alone, but a gradient step on a coarser one moves a whole region together, so
    the fit gets there in far fewer steps. Only the first mode has the finest scale, so the sum comes in two
    parts: that mode on the fine grid, and any others on the medium one. `grids` has the grid of each part.
    """

    def __init__(self, stack: Grid, points: Tensor, modes: int) -> None:
        coarse, medium, fine = (stack.box_around(points, 1.5 * mm, mm) for mm in KNOTS_MM.values())
        self.grids = [fine, medium] if modes > 1 else [fine]
        self.output = stack.box_around(points, 8, FIELD_SPACING_MM)
        self._to_medium, self._to_fine = spline_matrices(coarse, medium), spline_matrices(medium, fine)
        self.parameters = [
            torch.zeros(*grid.shape, count, 3, device=points.device, requires_grad=True)
            for grid, count in ((coarse, modes), (medium, modes), (fine, 1))
        ]
        self._bending = {grid: _bending_matrices(grid) for grid in self.grids}

    def coefficients(self) -> tuple[list[Tensor], Tensor]:
        """Each part's coefficients, and the bending energy of the motion along i, j and k."""
        coarse, medium, fine = self.parameters
        broad = medium + read_on_grid(coarse, self._to_medium)
        parts = [fine + read_on_grid(broad[..., :1, :], self._to_fine), broad[..., 1:, :]][: len(self.grids)]
        return parts, torch.stack(list(map(self._energy, parts, self.grids))).sum(dim=0)

    def reader(self, points: Tensor, slopes: bool = False) -> Callable[[list[Tensor]], Tensor]:
        """A `PointReader` for all parts, which gives (n, mode, 3), or slopes (n, axis, mode, 3)."""
        readers = [PointReader(grid, points, slopes) for grid in self.grids]
        return lambda parts: torch.cat([read(part) for read, part in zip(readers, parts)], dim=-2)

    def _energy(self, coefficients: Tensor, grid: Grid) -> Tensor:
        bases, stiffness = self._bending[grid]
        waves = read_on_grid(coefficients, bases) @ grid.axes.to(coefficients)
        return stiffness.to(waves).expand(waves.shape[:-1]).flatten() @ waves.square().flatten(0, -2)

    @torch.no_grad()
    def field(self, curves: Tensor) -> MotionField:
        """The dense field at the frames whose modes have the values `curves` (frame, mode)."""
        modes = [
            read_on_grid(mode, spline_matrices(grid, self.output)).movedim(3, 0)
            for part, grid in zip(self.coefficients()[0], self.grids)
            for mode in part.unbind(dim=3)
        ]
        return MotionField(torch.tensordot(curves.to(modes[0]), torch.stack(modes), dims=1), self.output)


def _bending_matrices(grid: Grid) -> tuple[list[Tensor], Tensor]:
    """Bending energy, the integral of squared second derivatives, is a weighted sum of squares in cosines.

    A little stretching energy is added, so that the motion levels off where there is no evidence.
    """
    bases, squared_frequency = [], torch.zeros(())
    for size, mm in zip(grid.shape, grid.spacing.tolist()):
        difference = torch.eye(size).diff(dim=0) / mm
        frequencies, cosines = torch.linalg.eigh(difference.T @ difference)
        bases.append(cosines.T)
        squared_frequency = squared_frequency[..., None] + frequencies
    stiffness = squared_frequency * (squared_frequency + STRETCH_SHARE) * grid.voxel_ml / 1000
    return bases, stiffness[..., None]
