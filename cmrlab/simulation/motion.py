"""The phantom's motion, in closed form in both directions.

Tissue keeps its angle mu. In each frame the foci close in (long-axis shortening), the endocardium moves
inward (ejection), and each ring turns about the axis (twist). Everything outside the endocardium then
takes the C that preserves the volume beneath it, so the wall thickens because it is incompressible.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cmrlab.data.study import as_tensor, check_frame, map_points
from cmrlab.simulation.anatomy import MU, THETA, Anatomy, Kind, look_up, ripple, smoothstep, to_prolate, wrap

WALL_VOLUME_LOSS = 0.06  # in a normal systole, as blood is squeezed out of the muscle


@dataclass(frozen=True, eq=False)
class Shape:
    """The heart in one frame."""

    focus: float
    surfaces: Tensor  # (3, mu, theta), as in Anatomy
    turn_at_apex: float  # radians, anticlockwise seen from the apex
    turn_at_base: float
    offset: Tensor  # (3,)
    contraction: float  # 0 at ED and about 1 at end-systole
    tilt: Tensor  # (2,): a last shear, of z by x and y

    def turn(self, cos_mu: Tensor) -> Tensor:
        """The twist, linear in height between the basal and the apical third."""
        return self.turn_at_base + (self.turn_at_apex - self.turn_at_base) * (cos_mu + 0.2) / 0.95


@dataclass(frozen=True, eq=False, repr=False)
class HeartMotion:
    """A phantom's truth. It holds in the ventricles; the organs around them stay still as they slide by."""

    anatomy: Anatomy
    shapes: list[Shape]
    es: int  # the frame with the smallest LV cavity
    shifts: dict[str, Tensor]  # view -> (k, 3): the breath-hold shifts that would line its slices up

    def move(self, points: Any, frame: int) -> Any:
        """World points (..., 3) of ED, which is frame 0, to where they are in `frame`. Array or tensor."""
        return self._between(points, self.shapes[0], self.shapes[check_frame(frame, len(self.shapes))])

    def move_back(self, points: Any, frame: int) -> Any:
        """The exact inverse of `move`."""
        return self._between(points, self.shapes[check_frame(frame, len(self.shapes))], self.shapes[0])

    def labels(self, points: Any) -> Tensor:
        """The label of each world point (..., 3) at ED."""
        return self.anatomy.labels(self.anatomy.to_heart(as_tensor(points).cpu()))

    def scar(self, points: Any) -> Tensor:
        """From 0 in healthy wall to 1 in an infarct, for world points (..., 3) of the wall at ED."""
        _, cos_mu, theta = to_prolate(self.anatomy.to_heart(as_tensor(points).cpu()), self.anatomy.focus)
        return look_up(self.anatomy.scar[None], cos_mu, theta)[..., 0]

    def _between(self, points: Any, source: Shape, target: Shape) -> Any:
        def moved(world: Tensor) -> Tensor:
            heart = self.anatomy.to_heart(world.cpu().double())
            return self.anatomy.to_world(remap(heart, source, target)).to(world)

        return map_points(moved, points)

    def __repr__(self) -> str:
        return f"HeartMotion({len(self.shapes)} frames, ES at frame {self.es})"


def volume_within(shell: Tensor, cos_mu: Tensor, focus: float) -> Tensor:
    """The integral over C of the volume element a^3 (C^2 - cos^2 mu) dC dcos(mu) dtheta."""
    return focus**3 * shell * (shell * shell / 3 - cos_mu * cos_mu)


def shell_holding(volume: Tensor, cos_mu: Tensor, focus: float) -> Tensor:
    """The inverse of `volume_within`: the largest root of C^3 - 3 n^2 C = 2 h, with n = cos(mu)."""
    h, n = 1.5 * volume / focus**3, cos_mu.abs().clamp(min=1e-6)
    excess = h * h - n**6
    cardano = (h + excess.clamp(min=0).sqrt()).clamp(min=1e-12).log().div(3).exp()
    trigonometric = 2 * n * torch.cos(torch.acos((h / n**3).clamp(-1, 1)) / 3)
    return torch.where(excess > 0, cardano + n * n / cardano, trigonometric)


def remap(points: Tensor, source: Shape, target: Shape) -> Tensor:
    """Carry heart points (..., 3) from one frame's shape to another's. Swapping the two inverts the map."""
    points = points - source.offset
    points[..., 2] -= points[..., :2] @ source.tilt.to(points)
    shell, cos_mu, theta = to_prolate(points, source.focus)
    at_ed = wrap(theta - source.turn(cos_mu))
    surfaces = look_up(torch.cat([source.surfaces, target.surfaces]), cos_mu, at_ed).movedim(-1, 0)
    old, new = surfaces[:3], surfaces[3:]

    # Outside the cavity, volume is stretched evenly between one surface and the next.
    volume = volume_within(shell, cos_mu, source.focus)
    old_volumes, new_volumes = volume_within(old, cos_mu, source.focus), volume_within(new, cos_mu, target.focus)
    shares = ((volume - old_volumes[:2]) / old_volumes.diff(dim=0).clamp(min=1e-3)).clamp(0, 1)
    volume = new_volumes[0] + (shares * new_volumes.diff(dim=0)).sum(dim=0) + (volume - old_volumes[2]).relu()
    outer = shell_holding(volume, cos_mu, target.focus)

    # Inside, the blood leaves mostly from the middle, so that papillary muscles keep their bulk.
    old_area, new_area = old[0] ** 2 - 1, new[0] ** 2 - 1
    fraction = ((shell * shell - 1) / old_area).clamp(max=1)
    squeeze = (old_area / new_area).sqrt() * (source.focus / target.focus) ** 1.5
    inner_growth = new_area / old_area / (squeeze - (squeeze - 1) * fraction)

    growth = torch.where(shell < old[0], inner_growth, (outer**2 - 1) / (shell**2 - 1).clamp(min=1e-6))
    scale = growth.sqrt() * (target.focus / source.focus)
    turn = target.turn(cos_mu) - source.turn(cos_mu)
    cos, sin = scale * turn.cos(), scale * turn.sin()
    x, y = points[..., 0], points[..., 1]
    z = target.focus * (1 + growth * (shell * shell - 1)).sqrt() * cos_mu
    x, y = cos * x - sin * y, sin * x + cos * y
    return torch.stack([x, y, z + target.tilt[0] * x + target.tilt[1] * y], dim=-1) + target.offset


def contraction(phase: float, end_systole: float, delay: Tensor) -> Tensor:
    """From 0 at ED to 1 and back: ejection, rapid filling, a pause, and the atrial kick."""
    now, peak = torch.full_like(delay, phase), end_systole + delay
    ejection = smoothstep(0, 1, ((now - delay.relu()) / (peak - delay.relu())).clamp(0, 1) ** 0.8)
    rapid, slow = smoothstep(peak + 0.01, peak + 0.28, now), smoothstep(peak + 0.15, 0.92, now)
    return ejection - 0.68 * rapid - 0.1 * slow - 0.22 * smoothstep(0.83, 1.0, now)


def make_shapes(anatomy: Anatomy, kind: Kind, frames: int, rng: np.random.Generator) -> list[Shape]:
    """The heart's shape in each frame. Two frames are ED and end-systole."""
    end_systole, vigour = rng.uniform(0.33, 0.4), rng.uniform(0.96, 1.04)
    radial = kind.radial_shortening * rng.uniform(0.95, 1.07) * (1 + 0.08 * ripple(rng))
    radial = radial * (1 + 0.12 * MU.cos()) * (1 - 1.05 * anatomy.scar)
    delay = kind.lateral_delay * (0.25 + 0.5 * THETA.cos() * MU.sin())
    twist = math.radians(kind.twist_degrees) * rng.uniform(0.88, 1.12)
    rv_ejection = min(0.52, 0.2 + 1.3 * kind.radial_shortening) * rng.uniform(0.9, 1.1)
    sway = rng.normal(0, 1.0, 2) * kind.long_shortening / 0.17

    cos_mu = MU.cos()
    endo_sinh = (anatomy.surfaces[0] ** 2 - 1).sqrt()
    wall_volume, rv_volume = volume_within(anatomy.surfaces, cos_mu, anatomy.focus).diff(dim=0)
    shapes = []
    for phase in [0, end_systole] if frames == 2 else np.arange(frames) / frames:
        local = contraction(phase, end_systole, delay)
        overall = float(local.mean())
        focus = anatomy.focus * (1 - kind.long_shortening * vigour * overall)
        endo = (1 + (endo_sinh * (1 - radial * local) * anatomy.focus / focus) ** 2).sqrt()
        squeezed = WALL_VOLUME_LOSS * (radial * local / 0.28).clamp(0, 1)
        epi = volume_within(endo, cos_mu, focus) + wall_volume * (1 - squeezed)
        outer = shell_holding(torch.stack([epi, epi + rv_volume * (1 - rv_ejection * overall)]), cos_mu, focus)
        # The apex nearly stays where it is, so the base descends.
        descent = 0.9 * float(anatomy.focus * anatomy.surfaces[1, 0].mean() - focus * outer[0, 0].mean())
        offset = torch.tensor([*(sway * overall), descent], dtype=torch.float32)
        apex, base = twist * overall * 10 / 13, -twist * overall * 3 / 13
        tilt = overall * torch.tensor(kind.tilt)
        shapes.append(Shape(focus, torch.cat([endo[None], outer]), apex, base, offset, overall, tilt))
    return shapes


def end_systolic_frame(anatomy: Anatomy, shapes: list[Shape]) -> int:
    """The frame in which the endocardium encloses least."""
    cos_mu = MU.cos()
    weights = MU.sin() * (cos_mu * anatomy.focus * anatomy.surfaces[0] > anatomy.base[2])

    def cavity(shape: Shape) -> float:
        inside = volume_within(shape.surfaces[0], cos_mu, shape.focus)
        return float((weights * (inside - volume_within(torch.ones(()), cos_mu, shape.focus))).sum())

    return int(np.argmin([cavity(shape) for shape in shapes]))
