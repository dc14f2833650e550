"""Whether two images show the same thing, for files whose headers do not say."""

from __future__ import annotations

import numpy as np
import torch

from cmrlab.data.study import Cine
from cmrlab.geometry.grid import sample


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's, and 0 if either is blank."""
    if first.size < 2 or not (np.ptp(first) and np.ptp(second)):
        return 0.0
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def agreement(stack: Cine, other: Cine) -> float:
    """The correlation of two cines' first frames, at the voxels of `other` that lie in the stack."""
    points, first = other.points(), stack.images[0]
    values, weights = sample(
        torch.stack([first, torch.ones_like(first)]), stack.grid, points, padding="zeros"
    ).unbind(-1)
    return correlation(values[weights > 0.99].numpy(), other.images[0][weights > 0.99].numpy())
