"""How well two segmentations agree."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor


def dice(first: Tensor, second: Tensor) -> Tensor:
    """2 |A and B| / (|A| + |B|) for the RV, myocardium and LV of two label volumes; NaN if both lack one."""
    masks = [(first == label, second == label) for label in (1, 2, 3)]
    return torch.stack([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks])


def border_distances(first: Tensor, second: Tensor, spacing: Sequence[float]) -> Tensor:
    """From each border voxel of either mask (i, j, k) to the other's nearest, in mm; infinite if one is empty.

    Their maximum is the Hausdorff distance, and their 95th percentile its robust form.
    """
    if not (first.any() and second.any()):
        return torch.tensor([torch.inf])
    masks = [mask.numpy(force=True) for mask in (first, second)]
    (box,) = ndimage.find_objects((masks[0] | masks[1]).astype(np.uint8))
    a, b = (np.argwhere(mask[box] & ~ndimage.binary_erosion(mask[box])) * spacing for mask in masks)
    return torch.from_numpy(np.concatenate([KDTree(b).query(a)[0], KDTree(a).query(b)[0]]))


def segmentation_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy plus one minus the batch's soft Dice, for logits and soft labels (n, class, i, j)."""
    log_probabilities = logits.log_softmax(dim=1)
    found, wanted = log_probabilities[:, 1:].exp(), targets[:, 1:]
    overlap, sizes = (found * wanted).sum(dim=(0, 2, 3)), (found**2 + wanted**2).sum(dim=(0, 2, 3))
    return -(targets * log_probabilities).sum(dim=1).mean() + 1 - ((2 * overlap + 1) / (sizes + 1)).mean()
