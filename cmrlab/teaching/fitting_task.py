"""The task of the mesh-fitting assignment: a cup, and the contours of the same cup moved and squeezed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.geometry.grid import Grid
from cmrlab.geometry.mesh import Mesh
from cmrlab.measures.surfaces import distances_to_mesh
from cmrlab.teaching.examples import affine_of, cup, noise, rotation
from cmrlab.teaching.expectations import as_numbers


@dataclass(frozen=True, eq=False)
class FittingTask:
    start: Tensor  # (vertex, 3)
    affines: list[Tensor]
    contours: list[Tensor]  # each (m, 2), in mm along its slice's i and j
    target: Mesh

    @property
    def arguments(self) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        return self.start, self.affines, self.contours

    def distance_mm(self, vertices: Any) -> float:
        """The mean distance between the surfaces, in the worse direction: a collapsed mesh does not pass."""
        mesh = Mesh(as_numbers(vertices), self.target.faces)
        assert mesh.vertices.shape == self.start.shape, "Return all the moved vertices, as (n, 3)."
        assert mesh.vertices.isfinite().all(), "The vertices are NaN or infinite. Is the learning rate too high?"
        there, back = distances_to_mesh(mesh.vertices, self.target), distances_to_mesh(self.target.vertices, mesh)
        return float(max(there.mean(), back.mean()))


def fitting_task(rng: np.random.Generator) -> FittingTask:
    """Three slices across the cup and three along it, in any pose."""
    mesh, turn, centre = cup(18, 34), rotation(rng), 60 * noise(rng, 3)
    scales = torch.from_numpy(rng.uniform(0.7, 0.85, 3)).float()
    shift = rng.uniform(7, 10) * F.normalize(noise(rng, 3), dim=0)
    target = Mesh(centre + (mesh.vertices * scales + shift) @ turn.T, mesh.faces)

    across = [(height, torch.eye(3)) for height in (-15, 0, 15)]
    along = [
        (0, torch.tensor([[a.cos(), 0, a.sin()], [a.sin(), 0, -a.cos()], [0, 1, 0]]))
        for a in torch.arange(3) * torch.pi / 3
    ]
    affines, contours = [], []
    for height, axes in across + along:
        middle = centre + turn @ (shift + torch.tensor([0, 0, height]))
        grid = Grid.centred(middle, (64, 64, 1), (1.4, 1.7, 8), turn @ axes)
        affines.append(affine_of(grid))
        contours.append((grid.to_voxel(target.cut(middle, grid.normal).mean(dim=1)[::2]) * grid.spacing)[:, :2])
    return FittingTask(centre + mesh.vertices @ turn.T, affines, contours, target)
