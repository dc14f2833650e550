"""The trackers that are trained networks: each gives the motion from ED to one frame at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import trange

from cmrlab.geometry.field import MotionField
from cmrlab.geometry.filters import along
from cmrlab.geometry.grid import transform_points
from cmrlab.networks.checkpoints import SHIPPED, load_weights
from cmrlab.networks.compact import SIDE_MULTIPLE_MM, CompactNet
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.motion import MotionNetwork, Views
from cmrlab.networks.speed import for_inference, has_fast_bfloat16
from cmrlab.networks.unet3d import UNet3d
from cmrlab.tracking.heart import Heart
from cmrlab.tracking.inputs import BOX_MM, read_scene
from cmrlab.tracking.scene import Scene, make_scene, world_to_scene

# The networks that each method can run. The first has shipped weights, named after the method.
NETWORKS: dict[str, tuple[type[MotionNetwork], ...]] = {"mesh-net": (CompactNet, PaperNet), "unet3d": (UNet3d,)}
SMOOTHING_CYCLES = 0.045  # the standard deviation of the blur in time
LONG_CYCLE_FRAMES = 20
MIRROR = torch.tensor([1.0, -1, 1, 1], dtype=torch.float64).diag()


def load_network(method: str, weights: str | Path | None, device: torch.device) -> MotionNetwork:
    if weights is None:
        return _shipped_network(method, device)
    return for_inference(load_weights(NETWORKS[method], weights), device)


@cache
def _shipped_network(method: str, device: torch.device) -> MotionNetwork:
    return load_network(method, SHIPPED / f"{method}.safetensors", device)


def network_motion(heart: Heart, network: MotionNetwork) -> MotionField:
    """Run the network from ED to every other frame.

    The small networks learn from mirrored hearts too, and the mean of their two answers is better than either.
    In a long cycle the frames take turns at being mirrored, so smoothing in time averages them for free.
    """
    phases, to_world = heart.views["sax"].phases, world_to_scene(heart).inverse()
    moving = [frame for frame in range(len(phases)) if frame != heart.ed]
    scene, box_mm = make_scene(heart, moving), _box_mm(heart)
    grid = read_scene(network, scene[:1], box_mm)[1]
    mirrors = [False] if isinstance(network, PaperNet) else [False, True]
    turns = len(mirrors) if len(phases) >= LONG_CYCLE_FRAMES else 1

    displacements = heart.probabilities.new_zeros(len(phases), 3, *grid.shape)
    for mirrored in mirrors:
        own, first = scene.moved(MIRROR) if mirrored else scene, mirrored % turns
        rotation = (to_world @ MIRROR if mirrored else to_world)[:3, :3]
        for frame, field in zip(moving[first::turns], _fields(network, own[:1], own[1 + first :: turns], box_mm)):
            displacements[frame] += along(rotation, field.flip(2) if mirrored else field, 0) * turns / len(mirrors)
    return MotionField(_steadied(displacements, phases, heart.ed), grid.moved(to_world))


@torch.no_grad()
def _fields(network: MotionNetwork, ed: Scene, frames: Scene, box_mm: list[int]) -> Iterator[Tensor]:
    """Encode ED once, and yield each frame's field (3, i, j, k) along the scene's axes."""
    # The paper's network is so large that one frame fills the processor, and so deep that bfloat16 would show.
    is_small, device = not isinstance(network, PaperNet), frames.regions.values.device
    per_call, rounds = 4 if is_small else 1, is_small and has_fast_bfloat16(device)

    def run(function: Callable[[Views], Any], scene: Scene) -> Any:
        views, _ = read_scene(network, scene, box_mm)
        with torch.autocast(device.type, torch.bfloat16) if rounds else nullcontext():
            return function(views)

    motion = partial(network.motion, run(network.encode_ed, ed))
    for start in trange(0, len(frames.regions.values), per_call, desc="tracking", delay=1.5, leave=False):
        yield from run(motion, frames[start : start + per_call])[-1]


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
