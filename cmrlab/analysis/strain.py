"""How a motion deforms the wall. Strain is the change in length, 100 (L - L0) / L0, from end-diastole."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.analysis.wall import Wall

Motion = Callable[[Tensor], Tensor]  # points (..., 3) at end-diastole -> (frame, ..., 3)
GAUGE_MM = 4.0  # the length of the lines in the mid-wall whose stretch is measured
RADIAL_GAUGE = 0.5  # of the wall's thickness; at its surfaces, a field blends muscle with blood and fat
BASAL_RING, APICAL_RING = (0.05, 0.3), (0.65, 0.9)  # heights between which twist is measured


@dataclass(frozen=True, eq=False, repr=False)
class Regional:
    """One measure over the wall, in every frame."""

    chords: Tensor  # (frame, chord)
    wall: Wall
    unit: str

    @cached_property
    def vertices(self) -> Tensor:
        """(frame, vertex), for the myocardium's mesh. Both sides of the wall show the same value."""
        return self.wall.at_vertices(self.chords)

    @cached_property
    def segments(self) -> Tensor:
        """(frame, 17): column n - 1 is AHA segment n."""
        return self.wall.by_segment(self.chords)

    @cached_property
    def overall(self) -> Tensor:
        """(frame,): the global value."""
        return self.wall.overall(self.chords)

    def __repr__(self) -> str:
        low, high = self.overall.aminmax()
        return f"Regional({len(self.chords)} frames, overall {low:.1f} to {high:.1f} {self.unit})"


def deform_wall(wall: Wall, motion: Motion) -> dict[str, Regional]:
    """Move three short lines through each chord's middle: one across, one around and one along the wall."""
    lengths = F.pad(RADIAL_GAUGE * wall.thickness[:, None], (0, 2), value=GAUGE_MM)
    halves = wall.axes.directions(wall.normals) * lengths[..., None] / 2
    lines = motion(wall.middles[:, None] + halves) - motion(wall.middles[:, None] - halves)  # (frame, chord, 3, 3)
    radial, circumferential, longitudinal = (100 * (lines.norm(dim=-1) / lengths - 1)).unbind(dim=-1)
    # A chord also lengthens as it shears. Thickness is only its part across the moved wall.
    half = wall.normals * wall.thickness[:, None] / 2
    chords = motion(wall.middles + half) - motion(wall.middles - half)
    across = F.normalize(torch.linalg.cross(lines[:, :, 1], lines[:, :, 2]), dim=-1)
    thickness = (chords * across).sum(dim=-1).abs()
    return {
        "circumferential": Regional(circumferential, wall, "%"),
        "longitudinal": Regional(longitudinal, wall, "%"),
        "radial": Regional(radial, wall, "%"),
        "thickness": Regional(thickness, wall, "mm"),
        "thickening": Regional(100 * (thickness / wall.thickness - 1), wall, "%"),
    }


def twist(wall: Wall, motion: Motion) -> tuple[Tensor, Tensor]:
    """(frame,) each: the apical ring's turn less the basal one's in degrees, and that per cm between them at ED.

    A turn is anticlockwise seen from the apex. It is measured about each ring's own centre, after the wall's rigid
    motion has been taken out, so neither a sway nor a tilt of the whole heart counts.
    """
    at_ed, heights = wall.middles - wall.middles.mean(dim=0), wall.axes.heights(wall.middles)
    moved = motion(wall.middles)
    moved = moved - moved.mean(dim=1, keepdim=True)
    left, _, right = torch.linalg.svd(moved.mT @ at_ed)  # Kabsch's best rotation
    turns, centres = [], []
    for low, high in (BASAL_RING, APICAL_RING):
        weights = F.normalize(wall.areas * (heights > low) * (heights < high), p=1, dim=0)
        before, after = (
            wall.axes.angles(points - (weights @ points)[..., None, :]) for points in (at_ed, moved @ left @ right)
        )
        turns.append(((after - before + math.pi) % (2 * math.pi) - math.pi) @ weights)
        centres.append(weights @ at_ed)
    degrees = (turns[1] - turns[0]).rad2deg()
    return degrees, degrees / ((centres[1] - centres[0]).norm() / 10)


def rate(curve: Tensor, phases: Tensor, cycle_ms: float) -> Tensor:
    """The slope of a strain curve (frame,) in %, as a fraction per second, by central differences."""
    seconds = (phases.roll(-1) - phases.roll(1)) % 1 * cycle_ms / 1000
    return (curve.roll(-1) - curve.roll(1)) / 100 / seconds


def time_to_peak(curves: Tensor, times_ms: Tensor) -> Tensor:
    """When each column of shortening (frame, n) is greatest. It is NaN for one that never shortens by 2 %."""
    peaks, frames = curves.nan_to_num().min(dim=0)
    return times_ms[frames].masked_fill(peaks > -2, math.nan)
