"""The default tracker: one smooth, periodic motion for the whole cycle, fitted to every view at once."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm.auto import trange

from cmrlab.geometry.field import MotionField
from cmrlab.tracking.evidence import LongAxis, ShortAxis, Tissue
from cmrlab.tracking.heart import Heart
from cmrlab.tracking.model import SplineMotion, TimeModes

STEPS = 70
POINT_SETS = 7  # the steps take turns at these
STEP_MM = (3.0, 2.5, 1.0)  # for the coarse, medium and fine splines
MOMENTUM, MEMORY = 0.6, 0.85  # Adam's two betas, short because the fit is


@dataclass(frozen=True)
class Priors:
    """How firmly the motion is held to what hearts do, where the images leave it free."""

    bending: tuple[float, float, float]  # of the motion along the stack's i, j and k
    incompressibility: float
    evenness: float  # of the wall's shortening through the slices


# Two frames are too far apart to follow tissue between, so their outlines have the last word.
TWO_FRAMES = Priors((0.7, 0.7, 5), incompressibility=0.012, evenness=0)
# A stack sees the base's descent only in steps, as the wall leaves each slice.
SHORT_AXIS_CYCLE = Priors((2, 2, 10), incompressibility=0.04, evenness=2)
# Long axes cross the mitral ring at six points at most, so a stiff field must spread what they say round it.
WITH_LONG_AXES = Priors((10, 10, 320), incompressibility=0.04, evenness=0.5)


def fit_motion(heart: Heart, seed: int = 0) -> MotionField:
    """Minimise the mismatch of every kind of evidence, plus the motion's bending energy."""
    phases = heart.views["sax"].phases
    modes = TimeModes(phases, heart.ed, heart.cavity_ml)
    solids, box = heart.shape.coarse
    long_axes = [LongAxis(name, heart, modes) for name in heart.long_axes]
    short_axis, tissue = ShortAxis(heart, modes, bool(long_axes)), Tissue(heart, modes)
    views: list[ShortAxis | LongAxis] = [short_axis, *long_axes]
    priors = WITH_LONG_AXES if long_axes else SHORT_AXIS_CYCLE if len(phases) > 2 else TWO_FRAMES
    motion = SplineMotion(box, torch.cat([short_axis.region, tissue.region]), len(modes))

    generator, point_sets = torch.Generator().manual_seed(seed), []
    for _ in range(POINT_SETS):
        points = [view.draw(generator) for view in views]
        read_slopes = motion.reader(tissue.draw(generator), slopes=True)
        point_sets.append((points, motion.reader(torch.cat(points)), read_slopes))

    # The evidence is a mean over the frames that move, so the bending is too.
    stiffness = solids.new_tensor(priors.bending) * float(tissue.curves[:, 0].square().mean())
    optimiser = Adam(motion.parameters)
    for step in trange(STEPS, desc="fitting", delay=1.5, leave=False):
        progress = step / (STEPS - 1)
        points, read, read_slopes = point_sets[step % POINT_SETS]
        with torch.enable_grad():
            coefficients, bending = motion.coefficients()
            loss = tissue.mismatch(read_slopes(coefficients), step, priors.incompressibility, priors.evenness)
            loss = loss + stiffness @ bending
            for view, own, values in zip(views, points, read(coefficients).split([len(own) for own in points])):
                loss = loss + view.mismatch(own, values, step, progress)
        pace = min(1, (step + 1) / 4) * (0.515 + 0.485 * math.cos(math.pi * progress**2))
        coarse, medium, fine = (pace * mm for mm in STEP_MM)
        optimiser.step(loss, [coarse, medium, fine * min(1, 4 * progress)])
    return motion.field(modes(phases))


class Adam:
    """Adam for vectors (..., 3), changed in two ways that torch's does not offer.

    Each vector is scaled as a whole, so the result does not depend on the world's axes. And one whose
    gradient is small beside the largest takes a small step, so that noise does not move empty regions.
    """

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters, self.count = parameters, 0
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter[..., :1]) for parameter in parameters]

    @torch.no_grad()
    def step(self, loss: Tensor, sizes: list[float]) -> None:
        self.count += 1
        unbias = math.sqrt(1 - MEMORY**self.count) / (1 - MOMENTUM**self.count)
        gradients = torch.autograd.grad(loss, self.parameters)
        for parameter, gradient, mean, square, size in zip(
            self.parameters, gradients, self.means, self.squares, sizes
        ):
            mean.lerp_(gradient, 1 - MOMENTUM)
            scale = square.lerp_(gradient.square().sum(dim=-1, keepdim=True), 1 - MEMORY).sqrt()
            parameter.addcdiv_(mean, scale + 0.02 * scale.max() + 1e-12, value=-size * unbias)
