"""What the wall can be coloured by. The scales are fixed, so that any two pictures can be compared."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cmrlab.errors import InputError, check_choice
from cmrlab.tracking.result import Tracking


class Scale(NamedTuple):
    label: str
    colour_map: str  # matplotlib's name
    low: float
    high: float


SCALES = {
    "circumferential": Scale("Circumferential strain (%)", "coolwarm", -30, 30),
    "longitudinal": Scale("Longitudinal strain (%)", "coolwarm", -30, 30),
    "radial": Scale("Radial strain (%)", "coolwarm", -70, 70),
    "thickening": Scale("Wall thickening (%)", "coolwarm", -70, 70),
    "thickness": Scale("Wall thickness (mm)", "viridis", 0, 20),
    "displacement": Scale("Displacement from ED (mm)", "viridis", 0, 20),
    "error": Scale("Distance from the reference (mm)", "viridis", 0, 8),
}


def wall_values(tracking: Tracking, colour: str, reference: Any = None) -> Tensor:
    """(frame, vertex), on the CPU. An "error" is the distance to where `reference` moves the same tissue."""
    check_choice("colour", colour, SCALES)
    vertices = tracking.vertices.cpu()
    if colour == "displacement":
        return (vertices - vertices[tracking.ed]).norm(dim=-1)
    if colour != "error":
        return tracking.strain().require(colour).vertices
    if not hasattr(reference, "move"):
        raise InputError("colour='error' needs a reference: a phantom's truth, or another tracking")
    if getattr(reference, "ed", 0) != tracking.ed:
        raise InputError(f"the reference must start from the same ED frame, {tracking.ed}")
    true = torch.stack([reference.move(vertices[tracking.ed], frame) for frame in range(len(vertices))])
    return (vertices - true).norm(dim=-1)
