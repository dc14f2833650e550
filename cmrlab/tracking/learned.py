"""The trackers that are trained networks: each gives the motion between ED and one frame at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, Union

import torch
from torch import Tensor
from tqdm.auto import tqdm

from cmrlab.geometry.field import BACKWARD, FORWARD, MotionField
from cmrlab.geometry.filters import along, phase_differences
from cmrlab.geometry.grid import Grid
from cmrlab.networks.checkpoints import SHIPPED, load_weights
from cmrlab.networks.compact import CompactNet
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.motion import MotionNetwork, Views
from cmrlab.networks.registration import RegistrationNetwork
from cmrlab.networks.speed import fastest_precision, for_inference
from cmrlab.networks.unet3d import UNet3d
from cmrlab.networks.vit_vnet import ViTVNet
from cmrlab.networks.voxelmorph import VoxelMorph
from cmrlab.tracking.heart import Heart
from cmrlab.tracking.inputs import box_for, field_grid, read_scene
from cmrlab.tracking.registration import read_stack, register_stacks
from cmrlab.tracking.scene import Scene, make_scene, scene_images

Network = Union[MotionNetwork, RegistrationNetwork]
# (whether to mirror the heart, which of the moving frames) -> their fields (3, i, j, k) along the scene's axes.
Fields = Callable[[bool, slice], Iterator[Tensor]]

# The networks that each method can run. The first has shipped weights, named after the method.
NETWORKS: dict[str, tuple[type[Network], ...]] = {
    "mesh-net": (CompactNet, PaperNet),
    "unet3d": (UNet3d,),
    "vit-vnet": (ViTVNet,),
    "voxelmorph": (VoxelMorph,),
}
SMOOTHING_CYCLES = 0.045  # the standard deviation of the blur in time
LONG_CYCLE_FRAMES = 20
MIRROR = torch.tensor([1.0, -1, 1, 1], dtype=torch.float64).diag()


def load_network(method: str, weights: str | Path | None, device: torch.device) -> Network:
    if weights is None:
        return _shipped_network(method, device)
    return for_inference(load_weights(NETWORKS[method], weights), device)


@cache
def _shipped_network(method: str, device: torch.device) -> Network:
    return load_network(method, SHIPPED / f"{method}.safetensors", device)


def network_motion(heart: Heart, network: Network) -> MotionField:
    """Run the network between ED and every other frame.

    Most networks learn from mirrored hearts too, and the mean of their two answers is better than either.
    In a long cycle the frames take turns at being mirrored, so smoothing in time averages them for free.
    """
    phases, to_world = heart.views["sax"].phases, heart.world_to_scene.inverse()
    moving = [frame for frame in range(len(phases)) if frame != heart.ed]
    if isinstance(network, RegistrationNetwork):
        (fields, grid), direction, mirrors = _registration_fields(network, heart, moving), BACKWARD, [False, True]
    else:
        (fields, grid), direction = _mesh_fields(network, heart, moving), FORWARD
        mirrors = [False, True] if network.is_small else [False]
    turns = len(mirrors) if len(phases) >= LONG_CYCLE_FRAMES else 1

    displacements = heart.probabilities.new_zeros(len(phases), 3, *grid.shape)
    for mirrored in mirrors:
        chosen, rotation = (
            slice(mirrored % turns, None, turns),
            (to_world @ MIRROR if mirrored else to_world)[:3, :3],
        )
        for frame, field in zip(
            tqdm(moving[chosen], "tracking", delay=1.5, leave=False), fields(mirrored, chosen)
        ):
            displacements[frame] += along(rotation, field.flip(2) if mirrored else field, 0) * turns / len(mirrors)
    return MotionField(_steadied(displacements, phases, heart.ed), grid.moved(to_world), direction)


def _registration_fields(network: RegistrationNetwork, heart: Heart, moving: list[int]) -> tuple[Fields, Grid]:
    stack, grid = read_stack(scene_images(heart, "sax", [heart.ed, *moving]), max(box_for(heart)[:2]))

    def fields(mirrored: bool, chosen: slice) -> Iterator[Tensor]:
        own = stack.flip(3) if mirrored else stack
        return register_stacks(network, own[:1], own[1:][chosen], grid)

    return fields, grid


def _mesh_fields(network: MotionNetwork, heart: Heart, moving: list[int]) -> tuple[Fields, Grid]:
    scene, box_mm = make_scene(heart, moving), box_for(heart)

    def run(function: Callable[[Views], Any], frames: Scene) -> Any:
        views, _ = read_scene(network, frames, box_mm)
        with fastest_precision(views.sax.device) if network.is_small else nullcontext():
            return function(views)

    @torch.no_grad()
    def fields(mirrored: bool, chosen: slice) -> Iterator[Tensor]:
        own, per_call = scene.moved(MIRROR) if mirrored else scene, 4 if network.is_small else 1
        encoded_ed, frames = run(network.encode_ed, own[:1]), own[1:][chosen]
        for start in range(0, len(moving[chosen]), per_call):
            yield from run(lambda views: network.motion(encoded_ed, views), frames[start : start + per_call])[-1]

    return fields, field_grid(network, scene, box_mm)


def _steadied(displacements: Tensor, phases: Tensor, ed: int) -> Tensor:
    """Take out the jitter of frames that were tracked on their own, and leave ED where it is.

    Blurring twice, the second time to restore what the first took away, keeps the peak at end-systole.
    """
    apart = phase_differences(phases, phases)
    blur = (-0.5 * (apart / SMOOTHING_CYCLES) ** 2).masked_fill(apart.abs() > 0.15, -math.inf).softmax(dim=1)
    weights = 2 * blur - blur @ blur
    weights[ed] = 0
    return along(weights, displacements, 0)
