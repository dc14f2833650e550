"""What the default tracker asks of a motion. Each class draws points at ED, and scores where they go."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from cmrlab.data.study import LV, MYOCARDIUM
from cmrlab.geometry.distance import signed_distance
from cmrlab.geometry.field import determinant
from cmrlab.geometry.filters import blur
from cmrlab.geometry.grid import Grid, sample, sample_slices
from cmrlab.tracking.heart import Heart
from cmrlab.tracking.model import TimeModes, combine
from cmrlab.tracking.shape import close_ends, regions

# The weight of each term, beside 1 for the segmenter's regions.
SHORT_AXIS_BRIGHTNESS = 0.3
LONG_AXIS_TO_ED = 0.5
LONG_AXIS_TO_PREVIOUS = 1.0
FOLD_BARRIER = 10.0

LEAST_VOLUME_RATIO = 0.12  # the barrier starts here, well before a fold
SHADING_MM = 9.0  # broader patterns belong to the coils, and stay put while the tissue moves
FRAMES_PER_STEP = 8
MM_PER_LOGIT = 1.8


def robust(difference: Tensor, scale: float = 0.15) -> Tensor:
    """Quadratic below `scale` and nearly level above it, so that what cannot be matched pulls little.

    The default suits brightness, in units of the contrast between blood and muscle.
    """
    return torch.log1p((difference / scale) ** 2)


def detail(images: Tensor, grid: Grid, finest_mm: float) -> Tensor:
    """Images (..., i, j, k) without their noise and without their shading."""
    pixel, slices = float(grid.spacing[:2].mean()), images.movedim(-1, 0)
    sharp, shading = (blur(slices, [mm / pixel] * 2) for mm in (finest_mm, SHADING_MM))
    return (sharp - shading).movedim(0, -1)


def draw(
    centres: Tensor, grid: Grid, count: int, generator: torch.Generator, weights: Tensor | None = None
) -> Tensor:
    """Random points in the voxels of `grid` that have these centres (n, 3), evenly spread among them."""
    totals = (torch.ones(len(centres)) if weights is None else weights.cpu()).cumsum(dim=0)
    even = (torch.arange(count) + torch.rand(count, generator=generator)) / count
    chosen = torch.searchsorted(totals, even * totals[-1]).clamp(max=len(centres) - 1)
    within = (torch.rand(count, 3, generator=generator) - 0.5) * (torch.tensor(grid.shape) > 1) * grid.spacing
    return centres[chosen] + (within @ grid.axes.T).to(centres)


def frames_in_turn(count: int, step: int) -> slice:
    """About FRAMES_PER_STEP frames, spread over the cycle. The others have their turn in the next steps."""
    stride = max(1, round(count / FRAMES_PER_STEP))
    return slice(step % stride, None, stride)


class ShortAxis:
    """A point keeps its place among the segmenter's regions, and its brightness."""

    def __init__(self, heart: Heart, modes: TimeModes, has_long_axes: bool) -> None:
        sax, grid, classes = heart.views["sax"], heart.shape.grid, heart.probabilities[heart.ed]
        image = sax.resample(sax.images[heart.ed][None], grid)[0]
        blood, muscle = ((image * classes[label]).sum() / classes[label].sum() for label in (LV, MYOCARDIUM))
        contrast = (blood - muscle).abs().clamp(min=1e-20)

        def describe(frame: int) -> tuple[Tensor, Grid]:
            """Four channels: the distances to the three regions, and the brightness."""
            solid = regions(heart.probabilities[frame])
            # Where the segmenter is unsure, as on a slice that the base is passing, the surface is near.
            limit = MM_PER_LOGIT * solid.logit(eps=1e-6).abs()
            distances, closed = close_ends(signed_distance(solid, grid).clamp(-limit, limit), grid)
            image = detail(sax.resample(sax.images[frame][None], grid), grid, 0.9) / contrast
            return torch.cat([distances, torch.cat([image[..., :1], image, image[..., -1:]], dim=3)]), closed

        self.at_ed, self.grid = describe(heart.ed)
        moving = [frame for frame in range(len(sax.images)) if frame != heart.ed]
        self.curves = modes(sax.phases[moving])
        i, j, k = self.grid.shape
        self.stacks = image.new_empty(len(moving), k, i, j, 4).movedim(4, 1)  # channels side by side
        for stack, frame in zip(self.stacks, moving):
            stack[:] = describe(frame)[0].movedim(3, 1)

        cavity, left, right, _ = self.at_ed
        inside = (left < 0) | (right < 0)
        wall, rv_edge = (cavity > -3) & (left < 3), right.abs() < 3
        past_the_ends = inside.roll(1, dims=2) | inside.roll(-1, dims=2)
        weights = torch.stack([1.0 * wall, 0.6 * rv_edge, 0.2 * (inside | past_the_ends)]).amax(dim=0)
        self.region, self.weights = self.grid.points(weights.device)[weights > 0], weights[weights > 0]
        self.base, self.has_long_axes = heart.shape.base, has_long_axes

    def draw(self, generator: torch.Generator) -> Tensor:
        return draw(self.region, self.grid, 2000 if len(self.curves) > 3 else 8000, generator, self.weights)

    def mismatch(self, points: Tensor, values: Tensor, step: int, progress: float) -> Tensor:
        """`values` (n, mode, 3) are the splines at `points`. `progress` runs from 0 to 1 during the fit."""
        # Slices say only roughly when the base passes them, so their pull through the stack is weakened,
        # the more so the further apart they lie. Two frames have nothing else to go by.
        gap, modes = float(self.grid.spacing[2]), values.shape[1]
        trust, pull = points.new_ones(()), values.new_full((modes,), 1 if modes == 1 else min(0.3, 2.5 / gap))
        if self.has_long_axes:  # the slices start the base on its way, and then leave it to the long axes
            depth = (self.base.height(points) / (gap + 4)).clamp(0, 1)
            trust = 1 - 0.95 * min(1, 2.5 * progress) * (1 - depth**2)
        else:  # the harmonics would jump each time the wall leaves a slice
            pull[1:] = 0
        normal = self.grid.normal.to(points)
        values = values + ((pull - 1) * ((values - values.detach()) @ normal))[..., None] * normal

        frames = frames_in_turn(len(self.curves), step)
        moved = points + combine(self.curves[frames], values)
        distances, brightness = sample_slices(self.stacks[frames], self.grid, moved).split(3, dim=1)
        ed_distances, ed_brightness = sample(self.at_ed, self.grid, points).T.split(3)

        # atan(d / width) stands for the region's probability, with an edge that sharpens as the fit goes on.
        width = max(2.2, 4 - 3 * progress)
        cost = ((distances / width).atan() - (ed_distances / width).atan()).square().sum(dim=1) * (width / 2)
        in_heart = (ed_distances[1] < 1) | (ed_distances[2] < 0)
        change = robust(brightness - ed_brightness)[:, 0] * in_heart
        cost = cost + SHORT_AXIS_BRIGHTNESS * min(1, 2 * progress) * change

        # A point that lands on a slice meets a measurement, and one between slices only an interpolation.
        on_slice = torch.cos(2 * math.pi * self.grid.to_voxel(moved.detach())[..., 2])
        return (cost * trust * (1 + progress * on_slice) ** 2).mean()


class LongAxis:
    """The wall and the mitral ring keep their brightness, against ED and from each frame to the next."""

    def __init__(self, name: str, heart: Heart, modes: TimeModes) -> None:
        cine, (muscle, blood) = heart.views[name], heart.long_axes[name]
        self.cine, self.curves, self.share = cine, modes(cine.phases), 1 / len(heart.long_axes)
        self.ed = int(cine.frames_at(modes.ed_phase[None]))
        points = cine.points().reshape(-1, 3)
        cavity, left, _ = sample(*heart.shape.coarse, points).T
        self.region = points[(cavity > -4) & (left < 1.5) & (heart.shape.base.height(points) > -10)]
        self.pyramid = [detail(cine.images, cine.grid, mm)[:, None] / (blood - muscle) for mm in (3.8, 2.1, 1.1)]

    def draw(self, generator: torch.Generator) -> Tensor:
        return draw(self.region, self.cine.grid, 250, generator)

    def mismatch(self, points: Tensor, values: Tensor, step: int, progress: float) -> Tensor:
        moved = points - self.cine.shifts.to(points) + combine(self.curves, values)
        brightness = sample(self.pyramid[min(2, int(4 * progress))], self.cine.grid, moved)
        to_ed = robust(brightness - brightness[self.ed]).mean()
        to_previous = robust(brightness - brightness.roll(1, dims=0), 0.075).mean()
        return self.share * (LONG_AXIS_TO_ED * to_ed + LONG_AXIS_TO_PREVIOUS * to_previous)


class Tissue:
    """The wall nearly keeps its volume and shortens evenly, and nothing in the heart folds."""

    def __init__(self, heart: Heart, modes: TimeModes) -> None:
        solids, box = heart.shape.coarse
        points, phases = box.points(solids.device), heart.views["sax"].phases
        below_base = heart.shape.base.height(points)
        self.wall = points[(solids[0] > 0) & (solids[1] < 0) & (below_base > 0)]
        self.region = points[(solids.amin(dim=0) < 4) & (below_base > -5)]
        self.box, self.curves = box, modes(phases[torch.arange(len(phases)) != heart.ed])

    def draw(self, generator: torch.Generator) -> Tensor:
        """Half in the wall, and half anywhere in the heart."""
        half = 300 if len(self.curves) > 3 else 1000
        return torch.cat([draw(centres, self.box, half, generator) for centres in (self.wall, self.region)])

    def mismatch(self, slopes: Tensor, step: int, incompressibility: float, evenness: float) -> Tensor:
        """`slopes` (n, axis, mode, 3) are the splines' derivatives along the stack's axes."""
        axes = self.box.axes.T.to(slopes)
        moved_axes = axes + combine(self.curves[frames_in_turn(len(self.curves), step)], slopes)
        volume_ratio = determinant(moved_axes) / determinant(axes)
        folding = (LEAST_VOLUME_RATIO - volume_ratio).relu().square().mean()

        wall = slice(len(slopes) // 2)
        shear, shortening = (moved_axes[:, wall] @ axes[2]).split(2, dim=-1)
        unevenness = shear.square().sum(dim=-1).mean() + shortening.var(dim=1).mean()
        # Robust, because outlines do make a wall swell in systole, as it takes in the trabeculae.
        swelling = robust(volume_ratio[:, wall] - 1, 0.1).mean()
        return FOLD_BARRIER * folding + incompressibility * swelling + evenness * unevenness
