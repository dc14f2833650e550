"""The phantom's ventricles at end-diastole (ED), in prolate spheroidal coordinates.

Heart coordinates are millimetres, with x toward the lateral wall, y toward the anterior wall and z toward
the apex. With foci at z = +-a, a point is at z = a C cos(mu) and r = a sqrt(C^2 - 1) sin(mu), at the angle
theta about the axis. C numbers nested spheroids from the axis outward; mu runs from the apex to the base.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from cmrlab.data.study import LV, MYOCARDIUM, RV
from cmrlab.geometry.grid import interpolate, transform_points

# Every function of (mu, theta) is a table on these nodes. One extra column at each end closes the circle.
_ROWS, _COLUMNS = 96, 128
MU, THETA = torch.meshgrid(
    (torch.arange(_ROWS) + 0.5) * math.pi / _ROWS,
    (torch.arange(-1, _COLUMNS + 1) + 0.5) * 2 * math.pi / _COLUMNS - math.pi,
    indexing="ij",
)


@dataclass(frozen=True)
class Kind:
    """What is typical of one kind of heart. Lengths are in mm, and shortenings are fractions at their peak."""

    radius: float
    length: float
    wall: float
    radial_shortening: float
    long_shortening: float
    twist_degrees: float
    septal_bulge: float = 0.0
    infarct: bool = False
    lateral_delay: float = 0.0  # how much of the cycle the lateral wall lags the septum by
    tilt: tuple[float, float] = (0.0, 0.0)  # how much further the wall descends, per mm along x and y


KINDS = {
    "normal": Kind(26, 89, 8.5, 0.28, 0.17, 13),
    "dilated": Kind(35, 100, 7.5, 0.09, 0.07, 5),
    "hypertrophic": Kind(23.5, 87, 12.5, 0.37, 0.12, 14, septal_bulge=7),
    "infarct": Kind(29, 93, 8.5, 0.24, 0.12, 9, infarct=True),
    "dyssynchrony": Kind(31, 95, 8.5, 0.18, 0.10, 6, lateral_delay=0.17),
}


@dataclass(frozen=True, eq=False)
class Anatomy:
    focus: float  # a
    surfaces: Tensor  # (3, mu, theta): C of the endocardium, the epicardium and the RV's free wall
    scar: Tensor  # (mu, theta): 1 in an infarct and 0 in healthy wall
    base: Tensor  # (3,): the centre of the mitral valve
    base_normal: Tensor  # (3,): the valve plane's normal, toward the apex
    heart_to_world: Tensor  # 4x4

    def below_base(self, points: Tensor) -> Tensor:
        """How far heart points (..., 3) lie below the valve plane, in mm."""
        return (points - self.base) @ self.base_normal

    def depths(self, points: Tensor) -> Tensor:
        """(..., 3): about how many mm outside each of the three surfaces heart points lie."""
        shell, cos_mu, theta = to_prolate(points, self.focus)
        surfaces = look_up(self.surfaces, cos_mu, theta)
        shell, cos_mu = shell[..., None], cos_mu[..., None]
        middle = (shell + surfaces) / 2
        return (shell - surfaces) * self.focus * ((middle**2 - cos_mu**2) / (middle**2 - 1)).sqrt()

    def labels(self, points: Tensor) -> Tensor:
        """The label at heart points (..., 3). Papillary muscles count as cavity."""
        endo, epi, rv = (self.depths(points) < 0).unbind(dim=-1)
        labels = torch.where(endo, LV, torch.where(epi, MYOCARDIUM, torch.where(rv, RV, 0)))
        return (labels * (self.below_base(points) > 0)).to(torch.uint8)

    def to_world(self, points: Tensor) -> Tensor:
        return transform_points(self.heart_to_world, points)

    def to_heart(self, points: Tensor) -> Tensor:
        return transform_points(self.heart_to_world.inverse(), points)


def to_prolate(points: Tensor, focus: float) -> tuple[Tensor, Tensor, Tensor]:
    """C, cos(mu) and theta of heart points (..., 3), from their distances to the two foci."""
    x, y, z = points.movedim(-1, 0).contiguous()
    squared_radius = x * x + y * y
    far, near = (squared_radius + (z + focus) ** 2).sqrt(), (squared_radius + (z - focus) ** 2).sqrt()
    shell = ((far + near) / (2 * focus)).clamp(min=1)
    return shell, (z / (focus * shell)).clamp(-1, 1), torch.atan2(y, x)


def look_up(tables: Tensor, cos_mu: Tensor, theta: Tensor) -> Tensor:
    """Read tables (n, mu, theta) at angles (...), with theta in [-pi, pi]. Returns (..., n)."""
    column = theta * (_COLUMNS / (_COLUMNS + 2) / math.pi)
    row = cos_mu.acos() * (2 / math.pi) - 1
    return interpolate(tables[None].to(theta), torch.stack([column, row], dim=-1)[None])[0]


def smoothstep(low: float | Tensor, high: float | Tensor, x: Tensor) -> Tensor:
    """Goes from 0 at `low` to 1 at `high`, and is level at both."""
    t = ((x - low) / (high - low)).clamp(0, 1)
    return t * t * (3 - 2 * t)


def wrap(angle: Tensor) -> Tensor:
    return (angle + math.pi) % (2 * math.pi) - math.pi


def ripple(rng: np.random.Generator) -> Tensor:
    """A smooth random table of about unit size, which vanishes on the axis."""
    waves = [
        rng.normal() / turns * torch.cos(turns * THETA + rng.uniform(0, 7) + rng.normal() * MU)
        for turns in (1, 2, 2, 3, 4)
    ]
    return torch.stack(waves).sum(dim=0) * MU.sin() ** 2


def make_anatomy(kind: Kind, rng: np.random.Generator) -> Anatomy:
    """One heart of a kind, with its own size, shape and pose in the chest."""
    radius, length = kind.radius * rng.uniform(0.91, 1.09), kind.length * rng.uniform(0.96, 1.04)
    above_equator = rng.uniform(0.34, 0.46)  # the spheroid is cut this share of a semi-axis past its middle
    semi_axis = length / (1 + above_equator)
    focus = math.sqrt(semi_axis**2 - radius**2)
    septum = smoothstep(1.5, 0.0, wrap(THETA - math.pi).abs()) * MU.sin() ** 2

    scar = torch.zeros_like(MU)
    if kind.infarct:
        across = wrap(THETA - rng.uniform(-math.pi, math.pi)) / rng.uniform(0.9, 1.2)
        lengthwise = (MU - rng.uniform(1.1, 1.45)) / rng.uniform(0.6, 0.8)
        scar = smoothstep(1.2, 0.6, torch.hypot(across, lengthwise))

    endocardium = torch.asinh(radius / focus * (1 + 0.035 * ripple(rng) - 0.06 * septum + 0.06 * scar))
    wall = kind.wall * rng.uniform(0.88, 1.12) * (1 + 0.06 * ripple(rng)) + (1 + kind.septal_bulge) * septum
    wall = wall * (0.65 + 0.35 * MU.sin()) * (1 - 0.25 * smoothstep(1.7, 2.1, MU)) * (1 - 0.3 * scar)
    epicardium = endocardium
    for _ in range(3):  # arccosh(C) grows by 1 in a distance that depends on where in the wall it is taken
        mm_per_unit = focus * torch.hypot(((endocardium + epicardium) / 2).sinh(), MU.sin())
        epicardium = endocardium + wall / mm_per_unit

    # The RV is a crescent on the septum, with a corner on the diaphragm and an outflow tract in front.
    around = wrap(THETA - math.pi) / (rng.uniform(1.25, 1.5) * (0.6 + 0.4 * smoothstep(0.3, 1.5, MU)))
    crescent = (1 - around**2).clamp(min=0) ** 0.8
    crescent = crescent * (0.9 + rng.uniform(0.2, 0.5) * torch.exp(-(((around - 0.42) / 0.25) ** 2)))
    crescent = crescent * (1 + rng.uniform(0.1, 0.6) * smoothstep(1.2, 1.9, MU) * smoothstep(-0.1, -0.7, around))
    taper = smoothstep(rng.uniform(0.1, 0.3), 1.6, MU) ** 0.8 * smoothstep(3.0, 2.2, MU)
    depth = rng.uniform(21, 28) * crescent * taper * (1 + 0.06 * ripple(rng))
    free_wall = torch.asinh(epicardium.sinh() + depth / focus)

    tilt = Rotation.from_rotvec([*rng.normal(0, 2.5, 2), 0], degrees=True)
    return Anatomy(
        focus,
        torch.stack([endocardium, epicardium, free_wall]).cosh(),
        scar,
        torch.tensor([0, 0, -above_equator * semi_axis], dtype=torch.float32),
        torch.tensor(tilt.apply([0, 0, 1]), dtype=torch.float32),
        _pose(rng),
    )


def _pose(rng: np.random.Generator) -> Tensor:
    """Heart to world: the apex points left, forward and down, and the lateral wall faces left and back."""
    usual, _ = Rotation.align_vectors([[-0.58, 0.6, -0.55], [-0.72, -0.69, 0]], [[0, 0, 1], [1, 0, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] = (Rotation.from_rotvec(rng.normal(0, 7, 3), degrees=True) * usual).as_matrix()
    matrix[:3, 3] = np.array([-44, 26, 0]) + rng.normal(0, 3, 3)
    return torch.from_numpy(matrix)
