"""How well two segmentations agree."""

import torch
from torch import Tensor


def dice(first: Tensor, second: Tensor) -> Tensor:
    """2 |A and B| / (|A| + |B|) for the RV, myocardium and LV of two label volumes; NaN if both lack one."""
    masks = [(first == label, second == label) for label in (1, 2, 3)]
    return torch.stack([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks])


def segmentation_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy plus one minus the batch's soft Dice, for logits and soft labels (n, class, i, j)."""
    log_probabilities = logits.log_softmax(dim=1)
    found, wanted = log_probabilities[:, 1:].exp(), targets[:, 1:]
    overlap, sizes = (found * wanted).sum(dim=(0, 2, 3)), (found**2 + wanted**2).sum(dim=(0, 2, 3))
    return -(targets * log_probabilities).sum(dim=1).mean() + 1 - ((2 * overlap + 1) / (sizes + 1)).mean()
