"""The trackers that are trained networks: each gives the motion from ED to one frame at a time."""

from __future__ import annotations

import math
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from tqdm.auto import tqdm

from cmrlab.geometry.field import MotionField
from cmrlab.geometry.filters import along
from cmrlab.geometry.grid import transform_points
from cmrlab.networks.checkpoints import SHIPPED, load_weights
from cmrlab.networks.compact import SIDE_MULTIPLE_MM, CompactNet
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.motion import MotionNetwork
from cmrlab.networks.speed import for_inference, has_fast_bfloat16
from cmrlab.networks.unet3d import UNet3d
from cmrlab.tracking.heart import Heart
from cmrlab.tracking.inputs import BOX_MM, read_scene
from cmrlab.tracking.scene import make_scene, world_to_scene

# The networks that each method can run. The first has shipped weights, named after the method.
NETWORKS: dict[str, tuple[type[MotionNetwork], ...]] = {"mesh-net": (CompactNet, PaperNet), "unet3d": (UNet3d,)}
SMOOTHING_CYCLES = 0.025  # the standard deviation of the blur in time


def load_network(method: str, weights: str | Path | None, device: torch.device) -> MotionNetwork:
    if weights is None:
        return _shipped_network(method, device)
    return for_inference(load_weights(NETWORKS[method], weights), device)


@cache
def _shipped_network(method: str, device: torch.device) -> MotionNetwork:
    return load_network(method, SHIPPED / f"{method}.safetensors", device)


@torch.no_grad()
def network_motion(heart: Heart, network: MotionNetwork) -> MotionField:
    """Encode ED once, and run the network on every other frame."""
    phases, device = heart.views["sax"].phases, heart.probabilities.device
    moving = [frame for frame in range(len(phases)) if frame != heart.ed]
    scene, box_mm, to_world = make_scene(heart, moving), _box_mm(heart), world_to_scene(heart).inverse()
    # The paper's network is so large that one frame fills the processor, and so deep that bfloat16 would show.
    is_small = not isinstance(network, PaperNet)
    per_call, rounds = 4 if is_small else 1, is_small and has_fast_bfloat16(device)
    precision = torch.autocast(device.type, torch.bfloat16) if rounds else nullcontext()

    ed, grid = read_scene(network, scene[:1], box_mm)
    with precision:
        encoded_ed = network.encode_ed(ed)
    displacements = ed.sax.new_zeros(len(phases), 3, *grid.shape)
    for start in tqdm(range(0, len(moving), per_call), desc="tracking", delay=1.5, leave=False):
        frames, _ = read_scene(network, scene[1 + start : 1 + start + per_call], box_mm)
        with precision:
            fields = network.motion(encoded_ed, frames)[-1]
        displacements[moving[start : start + per_call]] = along(to_world[:3, :3], fields, 1)
    return MotionField(_steadied(displacements, phases, heart.ed), grid.moved(to_world))


def _box_mm(heart: Heart) -> list[int]:
    """The training box, or a larger one for a heart that would not fit."""
    points = transform_points(
        world_to_scene(heart), torch.cat([heart.shape.points_in(1), heart.shape.points_in(2)])
    )
    needed = (2 * points.abs().amax(dim=0) + 12).tolist()
    return [max(usual, SIDE_MULTIPLE_MM * math.ceil(mm / SIDE_MULTIPLE_MM)) for usual, mm in zip(BOX_MM, needed)]


def _steadied(displacements: Tensor, phases: Tensor, ed: int) -> Tensor:
    """Take out the jitter of frames that were tracked on their own, and leave ED where it is.

    Blurring twice, the second time to restore what the first took away, keeps the peak at end-systole.
    """
    apart = (phases[:, None] - phases + 0.5) % 1 - 0.5
    blur = (-0.5 * (apart / SMOOTHING_CYCLES) ** 2).masked_fill(apart.abs() > 0.15, -math.inf).softmax(dim=1)
    weights = 2 * blur - blur @ blur
    weights[ed] = 0
    return along(weights, displacements, 0)
