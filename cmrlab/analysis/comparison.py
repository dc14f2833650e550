"""Two trackings of one heart, compared surface against surface."""

from __future__ import annotations

import torch
from torch import Tensor

from cmrlab.errors import InputError
from cmrlab.tracking.result import Tracking


def model_distances(first: Tracking, second: Tracking, frame: int, surface: str = "myocardium") -> Tensor:
    """(vertex,): mm from each of the first's vertices to the second's surface, negative inside it."""
    if not isinstance(second, Tracking):
        raise InputError(f"expected another Tracking; got {type(second).__name__}")
    if len(first.field) != len(second.field):
        raise InputError(
            f"the trackings must have the same frames; got {len(first.field)} and {len(second.field)}"
        )
    ours, theirs = (tracking.to_pyvista(frame, surface) for tracking in (first, second))
    return torch.tensor(ours.compute_implicit_distance(theirs)["implicit_distance"]).to(first.vertices)
