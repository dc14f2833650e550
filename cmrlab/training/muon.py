"""Muon (Jordan et al., 2024): an optimiser with which small networks learn in far fewer steps than with Adam."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Momentum, with each layer's step made orthogonal, so that it moves as far along weak directions as strong.

    torch's own Muon takes no convolutions. Biases, which are no matrices, take a step of the same size.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0, momentum: float = 0.92) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in group["params"]:
                mean = self.state[weights].setdefault("mean", torch.zeros_like(weights))
                mean.lerp_(weights.grad, 1 - group["momentum"])
                ahead = weights.grad.lerp(mean, group["momentum"]).reshape(len(weights), -1)  # Nesterov's
                # Scaled to the size of a typical step of Adam's, so that the same learning rates suit.
                step = 0.2 * max(ahead.shape) ** 0.5 * orthogonalise(ahead).reshape(weights.shape)
                weights.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step, alpha=group["lr"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, -4.775 * gram + 2.0315 * gram @ gram, matrix, beta=3.4445)
    return matrix
