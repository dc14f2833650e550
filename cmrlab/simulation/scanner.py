"""The phantom's scanner: it plans the views on the heart, and images thick slices through it."""

from __future__ import annotations

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import Grid, sample
from cmrlab.simulation.anatomy import Anatomy
from cmrlab.simulation.motion import Shape, remap
from cmrlab.simulation.tissues import Tissues, atria, chest, inside, paint

# Degrees from the direction of the RV, positive toward the inferior wall.
LONG_AXIS_ANGLES = {"2ch": 77, "3ch": -45, "4ch": 12}


def plan_views(anatomy: Anatomy, rng: np.random.Generator) -> dict[str, Grid]:
    """The grids of the short-axis stack and the long axes, each a little off, as an operator plans them."""
    pixel, gap = rng.uniform(1.35, 1.75), float(rng.choice([8, 10, 10]))
    shape = (16 * round(320 / pixel / 16), 16 * round(270 / pixel / 16))
    top = float(anatomy.base[2]) - rng.uniform(0.6, 1.6) * gap
    slices = math.ceil((anatomy.focus * float(anatomy.surfaces[1, 0, 0]) - top) / gap) + 1

    def grid(centre: list[float], axes: np.ndarray, count: int, error_degrees: float) -> Grid:
        error = Rotation.from_rotvec(rng.normal(0, error_degrees, 3), degrees=True).as_matrix()
        in_heart = Grid.centred(centre, (*shape, count), (pixel, pixel, gap), error @ axes)
        return Grid(in_heart.shape, anatomy.heart_to_world @ in_heart.voxel_to_world)

    axes = Rotation.from_euler("z", rng.normal(0, 20), degrees=True).as_matrix() @ np.diag([1, -1, -1])
    axes[:, 2] *= rng.choice([-1, 1])  # stacks run either way
    views = {"sax": grid([*rng.normal([-10, -15], 8), top + (slices - 1) * gap / 2], axes, slices, 2)}
    for name, degrees in LONG_AXIS_ANGLES.items():
        angle = math.radians(180 + degrees + rng.normal(0, 5))
        across, down = np.array([-math.cos(angle), -math.sin(angle), 0]), np.array([0, 0, 1])
        axes = np.stack([across, down, np.cross(across, down)], axis=1)
        views[name] = grid([*rng.normal(0, 1, 2), rng.normal(-12, 5)], axes, 1, 1)
    return views


def image_view(
    grid: Grid,
    thickness_mm: float,
    shifts: Tensor,
    anatomy: Anatomy,
    shapes: list[Shape],
    tissues: Tissues,
    ventricles: tuple[Tensor, Grid],
) -> tuple[Tensor, Tensor]:
    """The signed signal and the labels, both (frame, i, j, k), of slices displaced by `shifts` (k, 3)."""
    through_slice = torch.tensor([-1 / 3, 0, 1 / 3])[:, None, None, None, None] * thickness_mm * grid.normal
    world = grid.points() + shifts + through_slice  # (3, i, j, k, 3)
    still = chest(world, anatomy, tissues)

    # Only the voxels in and about the heart change from frame to frame.
    points = anatomy.to_heart(world)
    covered = sample(ventricles[0][2:], ventricles[1], points, padding="zeros")[..., 0].amax(dim=0) > 0
    for shape in (shapes[0], max(shapes, key=lambda shape: shape.contraction)):
        covered |= atria(points[1], anatomy, shapes[0], shape)[1] > 0
    near = blur(covered.float(), (2, 2, 0)) > 0.01
    points, behind = points[:, near], still[:, near]
    shading, eddies = tissues.texture(points[1], 40), tissues.texture(points[1] + 150, 14)
    other_eddies = tissues.texture(points[1] - 150, 14)

    signal = still.mean(dim=0).repeat(len(shapes), 1, 1, 1)
    labels = torch.zeros(signal.shape, dtype=torch.uint8)
    for frame, shape in enumerate(shapes):
        at_ed = remap(points, shape, shapes[0])
        layers = sample(ventricles[0].expand(3, -1, -1, -1, -1), ventricles[1], at_ed, padding="zeros")
        solid, blood, cover = layers.unbind(dim=-1)
        swirl = 6 * math.pi * frame / len(shapes)  # blood flows, so its pattern does not follow the wall
        flowing = 1 + 0.04 * shading + 0.035 * (math.cos(swirl) * eddies + math.sin(swirl) * other_eddies)
        atrial_blood, atrial_wall = atria(points, anatomy, shapes[0], shape)
        above_valves = inside(anatomy.below_base(at_ed) - 1.5)
        rest = paint(behind, atrial_wall * above_valves, paint(tissues.muscle, atrial_blood, flowing))
        signal[frame, near] = (solid + blood * flowing + (1 - cover) * rest).mean(dim=0)
        labels[frame, near] = anatomy.labels(at_ed[1])
    return signal, labels


def acquire(signal: Tensor, grid: Grid, tissues: Tissues, noise: float, rng: np.random.Generator) -> Tensor:
    """Magnitude images: the signal times the coils' bias field, at limited resolution, with Rician noise."""
    points = grid.points()
    toward_coil = F.normalize(torch.tensor([-0.3, 1.0, 0.0]), dim=0)
    bias = torch.exp(0.1 * tissues.texture(points, 220) + points @ toward_coil / 380)
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    images = torch.empty_like(signal)
    for image, clean in zip(images, signal):
        real, imaginary = noise * torch.randn(2, *grid.shape, generator=generator)
        blurred = blur((clean * bias).movedim(2, 0), (0.55, 0.55)).movedim(0, 2)
        image[:] = 500 * torch.hypot(blurred + real, imaginary)
    return images
