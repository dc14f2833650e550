"""What the phantom's tissues look like in bSSFP: the heart, its atria and vessels, and the chest.

Signals are relative to blood. Fat's is negative, as it is out of phase with water: a voxel that holds
both is dark, which draws bSSFP's black outline around fat.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import Grid, sample
from cmrlab.simulation.anatomy import Anatomy, look_up, to_prolate
from cmrlab.simulation.motion import Shape, remap

WALL_TEXTURE = 0.05  # standard deviation, as a share of the wall's own signal


@dataclass(frozen=True, eq=False)
class Tissues:
    muscle: float
    fat: float
    liver: float
    chest_size: Tensor  # (3,): scale factors of the chest
    noise: Tensor  # (1, 48, 48, 48): smooth and of unit variance

    def texture(self, points: Tensor, grain_mm: float) -> Tensor:
        """A fixed random pattern at points (..., 3), with features about `grain_mm` wide."""
        grid = Grid.centred((0, 0, 0), self.noise.shape[1:], grain_mm / 2)
        turned = points @ torch.tensor([[2.0, 2, -1], [-1, 2, 2], [2, -1, 2]]) / 3  # hides the lattice
        halves = turned.reshape(2 - turned[..., 0].numel() % 2, -1, 3)  # torch gives each of a batch one thread
        values = sample(self.noise.expand(len(halves), -1, -1, -1, -1), grid, halves, padding="reflection")
        return values.reshape(points.shape[:-1])


def make_tissues(rng: np.random.Generator) -> Tissues:
    noise = blur(torch.from_numpy(rng.standard_normal((1, 48, 48, 48), dtype=np.float32)), (0.8, 0.8, 0.8))
    muscle = rng.uniform(0.2, 0.33)
    size = torch.tensor(rng.uniform(0.95, 1.1, 3), dtype=torch.float32)
    return Tissues(muscle, -rng.uniform(0.8, 1.25), muscle * rng.uniform(0.9, 1.3), size, noise / noise.std())


def inside(depth_mm: Tensor) -> Tensor:
    """1 where `depth_mm` is negative and 0 where it is positive, with an edge 1.5 mm wide."""
    return (0.5 - depth_mm / 1.5).clamp(0, 1)


def ellipsoid(points: Tensor, centre: tuple | Tensor, radii: tuple) -> Tensor:
    """About how many mm outside an ellipsoid points (..., 3) lie."""
    squares = ((points - torch.as_tensor(centre)) / torch.tensor(radii)) ** 2
    return ((squares @ torch.ones(3)).sqrt() - 1) * min(radii)


def paint(canvas: float | Tensor, cover: Tensor, signal: float | Tensor) -> Tensor:
    return canvas + cover * (signal - canvas)


def ventricles(anatomy: Anatomy, tissues: Tissues, rng: np.random.Generator) -> tuple[Tensor, Grid]:
    """The ventricles at ED in heart coordinates: channels of solid tissue's signal, blood, and cover."""
    base, apex = float(anatomy.base[2]), anatomy.focus * float(anatomy.surfaces[1].amax(dim=1)[0])
    side = anatomy.focus * math.sqrt(float(anatomy.surfaces[1].max()) ** 2 - 1) + 14
    corners = torch.tensor([[-side - 38, -side - 14, base - 10], [side, side + 8, apex + 10]])
    grid = Grid.centred(corners.mean(dim=0), (corners.diff(dim=0)[0] / 1.25).long().tolist(), 1.25)
    points = grid.points()
    endo, epi, rv = anatomy.depths(points).unbind(dim=-1)
    below_base = anatomy.below_base(points)
    height = (below_base / (apex - base)).clamp(0, 1)
    fine = tissues.texture(points * torch.tensor([1, 1, 0.4]), 3.5)  # trabeculae run lengthwise
    coarse = tissues.texture(points + 200, 16)

    rv_wall = 3 * inside(rv - epi + 0.75)
    in_groove = 4 * torch.exp(-(((below_base - 6) / 6) ** 2))
    fat_thickness = rng.uniform(-0.5, 2.5) + 1.3 * coarse - points[..., 0] / 25 + in_groove
    cover = inside(rv - rv_wall - fat_thickness.clamp(0, 9)) * inside(-below_base)
    trabeculae = (fine - 0.2).clamp(0, 1.2) * (height - 0.15).relu()
    lv_blood = inside(endo + rng.uniform(4, 7) * trabeculae)
    for angle in rng.normal([0.75, -1.15], 0.15):  # the anterolateral and inferomedial papillary muscles
        lv_blood = lv_blood * (1 - inside(_papillary(points, anatomy, angle, rng) + 0.7 * fine))
    blood = (lv_blood + inside(rv + 9 * trabeculae) * inside(-epi) * rv_wall / 3) * cover

    muscle = tissues.muscle * (1 + WALL_TEXTURE * tissues.texture(points - 200, 5))
    in_muscle = inside(rv - rv_wall) * cover
    solid = muscle * (in_muscle - blood) + tissues.fat * (1 + 0.08 * coarse) * (cover - in_muscle)
    return torch.stack([solid, blood, cover]), grid


def _papillary(points: Tensor, anatomy: Anatomy, angle: float, rng: np.random.Generator) -> Tensor:
    """Distance to a finger of muscle that is rooted in the wall and points toward the mitral valve."""
    direction = torch.tensor([math.cos(angle), math.sin(angle), 0])
    _, cos_mu, theta = to_prolate(25 * direction + torch.tensor([0, 0, 0.55 * anatomy.focus]), anatomy.focus)
    shell = look_up(anatomy.surfaces, cos_mu, theta)[0]
    root = direction * anatomy.focus * ((shell**2 - 1) * (1 - cos_mu**2)).sqrt()
    tip = root * rng.uniform(0.75, 0.95)
    root[2], tip[2] = anatomy.focus * shell * cos_mu, rng.uniform(-2, 6)
    along = ((points - root) @ (tip - root) / (tip - root).square().sum()).clamp(0, 1)
    return (points - root - along[..., None] * (tip - root)).norm(dim=-1) - rng.uniform(4.5, 6) * (1 - 0.4 * along)


def atria(points: Tensor, anatomy: Anatomy, ed: Shape, shape: Shape) -> tuple[Tensor, Tensor]:
    """Blood and wall of the atria and the great arteries at heart points. They fill as the base descends."""
    radius = anatomy.focus * math.sqrt(float(anatomy.surfaces[0].median()) ** 2 - 1)
    descent = float(remap(anatomy.base, ed, shape)[2] - anatomy.base[2])
    z, fill = float(anatomy.base[2]) + descent, 3 * shape.contraction
    left = ellipsoid(
        points, (2, -3, z - 12 - descent / 2), (radius - 2 + fill, radius - 4 + fill, 30 + descent / 2)
    )
    right = ellipsoid(points, (-radius - 22, -14, z - 10 - descent / 2), (19 + fill, 22 + fill, 31 + descent / 2))
    aorta = ellipsoid(points, (-0.8 * radius, 0.72 * radius, z - 28), (14, 14, 62))
    pulmonary = ellipsoid(points, (-radius - 8, radius + 21, z - 22), (13, 13, 40))
    depth = torch.minimum(torch.minimum(left, right), pulmonary).maximum(2 - aorta).minimum(aorta)
    return inside(depth), inside(depth - 2.5)


def chest(points: Tensor, anatomy: Anatomy, tissues: Tissues) -> Tensor:
    """The signal of everything that stays still, at world points (..., 3)."""
    fine, coarse = tissues.texture(points, 6), tissues.texture(points + 300, 36)
    body = points / tissues.chest_size + (2.5 * coarse)[..., None]
    x, y, z = body.movedim(-1, 0).contiguous()
    skin = (((x / 168).abs() ** 2.5 + (y / 116).abs() ** 2.5) ** 0.4 - 1) * 125
    fat, muscle = tissues.fat * (1 + 0.06 * fine), 0.8 * tissues.muscle * (1 + 0.12 * fine)

    signal = 0.03 + 0.5 * (fine - 1.7).clamp(0, 1)  # lungs, with their vessels
    signal = paint(
        signal,
        inside(ellipsoid(body, (0, 0, 50), (26, 95, 130))),
        paint(0.7 * fat, inside(4 * coarse - 2), muscle),
    )
    above_valves = ellipsoid(anatomy.to_heart(points), anatomy.base + torch.tensor([-12, 2, -6]), (54, 43, 34))
    signal = paint(signal, inside(above_valves + 3 * coarse), 0.65 * fat)

    diaphragm = z + 22 - 0.17 * x + ((x.abs() - 50) / 22) ** 2 + (y / 19) ** 2
    signal = paint(signal, inside(diaphragm), muscle)
    bowel = tissues.texture(points - 300, 44)
    signal = paint(signal, inside(diaphragm + 4), paint(fat, inside(10 * (0.3 - bowel.abs())), 1.3 * muscle))
    liver = tissues.liver * (1 + 0.06 * fine) + 0.5 * (tissues.texture(points + 100, 11) - 1.7).clamp(0, 1)
    signal = paint(signal, inside(ellipsoid(body, (50, 15, -60), (100, 95, 75)).maximum(diaphragm + 2)), liver)
    stomach = ellipsoid(body, (-68, 8, -88), (34, 40, 36))
    signal = paint(paint(signal, inside(stomach - 5), muscle), inside(stomach), 0.55 + 0.15 * coarse)
    signal = paint(signal, inside(ellipsoid(body, (-98, -48, -92), (28, 32, 48))), 1.6 * tissues.liver)

    aorta = torch.hypot(x + 24, y + 48) - 11
    signal = paint(paint(signal, inside(aorta - 2), muscle), inside(aorta), 0.95)
    discs = (torch.cos(z / 4.3) - 0.8).relu()
    signal = paint(signal, inside(torch.hypot(x, y + 68) - 18), 0.16 + 0.02 * fine + discs)
    ribs = inside(torch.hypot((skin + 24) * 1.4, 5 * torch.sin((z + 0.4 * y) / 9)) - 4)
    signal = paint(signal, inside(-skin - 30), paint(muscle, ribs, 0.5 * fat))
    signal = paint(signal, inside(-skin - 12 - 2 * coarse), fat)
    return signal * inside(skin)
