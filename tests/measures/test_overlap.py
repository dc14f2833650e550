import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial import distance

from cmrlab.measures.overlap import dice, segmentation_loss


def test_dice_agrees_with_scipy():
    a, b = torch.randint(4, (2, 9, 7, 3))
    expected = [1 - distance.dice((a == label).flatten(), (b == label).flatten()) for label in (1, 2, 3)]
    np.testing.assert_allclose(dice(a, b), expected, atol=1e-6)
    assert dice(a * 0, b * 0).isnan().all()


def test_the_loss_vanishes_only_for_the_right_answer():
    targets = F.one_hot(torch.randint(4, (2, 8, 6))).movedim(-1, 1).float()
    assert float(segmentation_loss(50 * targets, targets)) == pytest.approx(0, abs=1e-5)
    assert segmentation_loss(50 * targets.roll(1, dims=1), targets) > 1
