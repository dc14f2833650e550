"""From a scene to the tensors that each motion network reads."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.data import preprocessing as paper
from cmrlab.data.preprocessing import Volume, between_slices, resample_plane, resample_slices, slice_positions
from cmrlab.data.study import VIEWS
from cmrlab.geometry.grid import Grid, transform_points
from cmrlab.networks import hybrid
from cmrlab.networks.compact import DISTANCE_UNIT_MM, SIDE_MULTIPLE_MM, VOXEL_MM
from cmrlab.networks.motion import MotionNetwork, Views
from cmrlab.networks.planes import PIXEL_MM
from cmrlab.tracking.heart import Heart
from cmrlab.tracking.scene import Scene
from cmrlab.tracking.shape import close_ends

BOX_MM = (144, 144, 120)  # the box that networks are trained on; tracking enlarges it for a heart that needs it


def box_for(heart: Heart) -> list[int]:
    """The sides in mm of the training box, or of a larger one for a heart that would not fit."""
    points = transform_points(
        heart.world_to_scene, torch.cat([heart.shape.points_in(1), heart.shape.points_in(2)])
    )
    needed = (2 * points.abs().amax(dim=0) + 12).tolist()
    return [max(usual, SIDE_MULTIPLE_MM * math.ceil(mm / SIDE_MULTIPLE_MM)) for usual, mm in zip(BOX_MM, needed)]


def field_grid(network: MotionNetwork, scene: Scene, box_mm: Sequence[int]) -> Grid:
    """Where the network's fields lie. The paper's are 128 x 128 x 64 voxels about where the views meet."""
    if isinstance(network, hybrid.PaperNet):
        return Grid.centred(
            scene.crossing, (paper.PAPER_PIXELS, paper.PAPER_PIXELS, hybrid.DEPTH), hybrid.VOXEL_MM
        )
    return Grid.centred((0, 0, 0), [round(side / mm) for side, mm in zip(box_mm, VOXEL_MM)], VOXEL_MM)


def read_scene(network: MotionNetwork, scene: Scene, box_mm: Sequence[int] = BOX_MM) -> tuple[Views, Grid]:
    """Every frame of the scene as this network reads it, and the grid of the fields that it will return."""
    wanted = network.settings.get("views", ["sax"])
    images = {name: volume for name, volume in scene.images.items() if name in wanted}
    box = field_grid(network, scene, box_mm)
    if isinstance(network, hybrid.PaperNet):
        return _paper_views(images, box), box
    return Views(_compact_stack(scene, box), *_compact_planes(images, box)), box


def _paper_views(images: dict[str, Volume], box: Grid) -> Views:
    """The stack on `box`, and two planes of as many pixels about its centre."""
    centre, stack = box.centre, resample_slices(images["sax"], box)
    positions = slice_positions(stack.grid, box)
    sax = between_slices(stack, box)
    sax *= ((positions > -0.5) & (positions < stack.grid.shape[2] - 0.5)).to(sax)
    long_axes = sax.new_zeros(len(sax), len(paper.PAPER_LONG_AXES), *box.shape[:2])
    for index, name in enumerate(paper.PAPER_LONG_AXES):
        if name in images:
            long_axes[:, index] = resample_plane(images[name], paper.paper_plane(images[name].grid, centre))[:, 0]
    return Views(sax, long_axes, sax.new_zeros(*long_axes.shape[:2], 3, 4))


def _compact_stack(scene: Scene, box: Grid) -> Tensor:
    pixels = box.subgrid((-0.25, -0.25, 0), (2 * box.shape[0], 2 * box.shape[1], box.shape[2]), (0.5, 0.5, 1))
    image, stack = resample_slices(scene.images["sax"], pixels)
    folded = F.pixel_unshuffle(image.movedim(4, 1).contiguous(), 2).movedim(1, 4)
    distances = Volume(*close_ends(*resample_slices(scene.regions, box)))
    to_slices = (slice_positions(stack, box)[:, None] - scene.acquired.nonzero()[:, 0]).abs() * stack.spacing[2]
    to_slice = to_slices.amin(dim=1).clamp(max=12).to(image).expand(len(image), 1, *box.shape)
    channels = [between_slices(Volume(folded, stack), box), between_slices(distances, box) / DISTANCE_UNIT_MM]
    return torch.cat([*channels, to_slice / DISTANCE_UNIT_MM], dim=1)


def _compact_planes(images: dict[str, Volume], box: Grid) -> tuple[Tensor, Tensor]:
    """The long axes turned upright, with j toward the apex, and where their planes lie."""
    sides = (box.spacing * torch.tensor(box.shape) / PIXEL_MM).round().long().tolist()
    shape, like = (max(sides[:2]), sides[2], 1), images["sax"].values
    pictures = like.new_zeros(len(like), len(VIEWS) - 1, *shape[:2], dtype=torch.float32)
    planes = pictures.new_zeros(len(like), len(VIEWS) - 1, 3, 4)
    for index, name in enumerate(VIEWS[1:]):
        if name in images:
            normal = images[name].grid.normal
            across = F.normalize(torch.linalg.cross(box.normal, normal), dim=0)
            axes = torch.stack([across, torch.linalg.cross(normal, across), normal], dim=1)
            centre = (images[name].grid.centre @ normal) * normal
            pictures[:, index] = resample_plane(images[name], Grid.centred(centre, shape, PIXEL_MM, axes))[:, 0]
            planes[:, index] = torch.cat([axes, centre[:, None]], dim=1)
    return pictures, planes
