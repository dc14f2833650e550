"""A simulated cine study whose motion is known exactly."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from cmrlab.data.study import Cine, Study
from cmrlab.errors import InputError, check_choice
from cmrlab.simulation.anatomy import KINDS, Kind, make_anatomy
from cmrlab.simulation.motion import HeartMotion, end_systolic_frame, make_shapes
from cmrlab.simulation.scanner import acquire, image_view, plan_views
from cmrlab.simulation.tissues import make_tissues, ventricles

FIRST_EVALUATION_SEED = 1000  # nothing is trained or tuned on seeds from here up


def phantom(kind: str = "normal", seed: int = 0, frames: int = 25, breath_hold_mm: float = 0.0) -> Study:
    """Simulate a short-axis stack and three long axes, with labels at every frame and `study.truth`.

    `kind` is "normal", "dilated", "hypertrophic", "infarct" or "dyssynchrony", and `seed` varies the
    anatomy, pose and contrast. Frame 0 is end-diastole; with `frames=2`, frame 1 is end-systole.
    `breath_hold_mm` is the standard deviation of each slice's in-plane shift, along each of its axes.
    """
    check_choice("kind", kind, KINDS)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up; got {seed!r}")
    if not isinstance(frames, Integral) or not 2 <= frames <= 100:
        raise InputError(f"frames must be a whole number from 2 to 100; got {frames!r}")
    if not 0 <= breath_hold_mm <= 20:
        raise InputError(f"breath_hold_mm must be from 0 to 20; got {breath_hold_mm!r}")

    return _simulate(KINDS[kind], frames, breath_hold_mm, np.random.default_rng([seed, list(KINDS).index(kind)]))


def training_phantom(seed: int, frames: int = 5) -> Study:
    """A phantom whose size, wall and three shortenings vary widely, and each on its own.

    Within a named kind they hardly vary, so a network could guess the base's descent without looking.
    """
    rng = np.random.default_rng([seed, len(KINDS)])
    kind = list(KINDS.values())[seed % len(KINDS)]
    spreads = {
        "radius": (0.85, 1.1),
        "length": (0.85, 1.06),
        "wall": (0.8, 1.25),
        "radial_shortening": (0.7, 1.4),
        "long_shortening": (0.55, 1.35),
        "twist_degrees": (0.3, 1.3),
    }
    varied: dict[str, Any] = {name: getattr(kind, name) * rng.uniform(*span) for name, span in spreads.items()}
    if seed % 2:  # as in a real heart, one side of the base descends further than the other
        varied["tilt"] = tuple((rng.normal(0, 0.35, 2) * varied["long_shortening"]).tolist())
    return _simulate(replace(kind, **varied), frames, float(rng.choice([0, 0, 0, 1])), rng)


def _simulate(kind: Kind, frames: int, breath_hold_mm: float, rng: np.random.Generator) -> Study:
    anatomy = make_anatomy(kind, rng)
    shapes = make_shapes(anatomy, kind, frames, rng)
    tissues = make_tissues(rng)
    heart = ventricles(anatomy, tissues, rng)
    thickness, noise, cycle_ms = float(rng.choice([6, 8])), rng.uniform(0.012, 0.025), rng.uniform(750, 1050)

    views, shifts = {}, {}
    for name, grid in plan_views(anatomy, rng).items():
        in_plane = torch.from_numpy(rng.standard_normal((grid.shape[2], 2), dtype=np.float32))
        shifts[name] = breath_hold_mm * in_plane @ grid.axes[:, :2].T
        signal, labels = image_view(grid, thickness, shifts[name], anatomy, shapes, tissues, heart)
        images = acquire(signal, grid, tissues, noise, rng)
        views[name] = Cine.from_arrays(
            images, grid.voxel_to_world, dict(enumerate(labels)), thickness_mm=thickness, cycle_ms=cycle_ms
        )
    return Study(views, ed=0, truth=HeartMotion(anatomy, shapes, end_systolic_frame(anatomy, shapes), shifts))
