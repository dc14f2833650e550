"""The motion networks' training task."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import nn

from cmrlab.networks.motion import MotionNetwork
from cmrlab.training.cache import Groups, draw_from
from cmrlab.training.loop import Task
from cmrlab.training.objectives import PaperLoss, TissueLoss, tracking_errors
from cmrlab.training.samples import make_batch
from cmrlab.training.subjects import count_frames

ED, EMPTIEST = 0, 1  # a saved subject's first two rows


def motion_task(
    network: MotionNetwork,
    groups: Groups[Path],
    validation: Sequence[Path],
    loss: PaperLoss | TissueLoss,
) -> Task:
    """Train on groups of saved subjects, each drawn with its share and read only when drawn.

    The score is minus the mean of `tracking_errors` at end-systole, whatever the loss. Samples are
    augmented, except for the paper's own network.
    """

    def draw_pair(rng: np.random.Generator) -> tuple[Path, int]:
        path, luck = draw_from(groups, rng), rng.random()
        # End-systole is the hardest frame, and ED against itself teaches the network to keep still.
        return path, ED if luck < 0.04 else EMPTIEST if luck < 0.4 else int(rng.integers(1, count_frames(path)))

    def score(trained: nn.Module) -> float:
        errors = []
        for path in validation:
            batch = send_to_device(make_batch(network, [(path, EMPTIEST)]), next(trained.parameters()).device)
            errors.append(tracking_errors(trained(batch.ed, batch.frames)[-1:], batch))
        return -float(torch.cat(errors).mean())

    return Task(
        lambda size, rng: make_batch(
            network, [draw_pair(rng) for _ in range(size)], rng if network.is_small else None
        ),
        lambda model, batch: loss(model(batch.ed, batch.frames), batch),
        score,
        {"loss": repr(loss)},
    )
