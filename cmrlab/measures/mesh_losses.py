"""The losses of Meng et al. (2022). Each takes one subject, or several along a first axis."""

from __future__ import annotations

from torch import Tensor

from cmrlab.geometry.grid import Grid, sample
from cmrlab.geometry.raster import soft_rasterize
from cmrlab.measures.hausdorff import weighted_hausdorff


def similarity_loss(ed: Tensor, frame: Tensor, field: Tensor, grid: Grid) -> Tensor:
    """Equation 2: the mean of (I_0(x) - I_t(x + u(x)))^2 over the voxels.

    ed, frame: ([subject,] channel, i, j, k). field: ([subject,] 3, i, j, k) in world mm. All lie on `grid`.
    """
    pulled_back = sample(frame, grid, grid.points(field.device) + field.movedim(-4, -1))
    return (ed - pulled_back.movedim(-1, -4)).square().mean()


def laplacian(vertices: Tensor, neighbours: Tensor) -> Tensor:
    """Equation 4: each vertex less the mean of its neighbours, as ([subject,] vertex, 3) in mm.

    neighbours: ([subject,] vertex, n) from `Mesh.neighbours`, padded with -1. A vertex with none gives 0.
    """
    real = (neighbours >= 0)[..., None]
    indices = neighbours.clamp(min=0).flatten(-2)[..., None].expand(*neighbours.shape[:-2], -1, 3)
    differences = vertices[..., None, :] - vertices.gather(-2, indices).reshape(*neighbours.shape, 3)
    return (differences * real).sum(dim=-2) / real.sum(dim=-2).clamp(min=1)


def smoothness_loss(vertices: Tensor, neighbours: Tensor) -> Tensor:
    """The mean length of each subject's `laplacian`, not squared, in mm. Padding vertices do not count."""
    lengths = laplacian(vertices, neighbours).norm(dim=-1)
    return (lengths.sum(dim=-1) / (neighbours[..., 0] >= 0).sum(dim=-1)).mean()


def shape_loss(
    vertices: Tensor,
    world_to_planes: Tensor,
    targets: Tensor,
    views: Tensor,
    diagonal: float,
    tau: float = 3.0,
    valid: Tensor | None = None,
    pull_across: bool = True,
) -> Tensor:
    """Equation 6: rasterize the mesh on each plane, average the distances within a view, and add the views.

    views: ([subject,] plane), a number for each plane's view. Planes with no contour are skipped.
    pull_across: whether gradients flow through the probabilities, which pulls vertices onto the planes.
    The other arguments are those of `soft_rasterize` and `weighted_hausdorff`.
    """
    points, p = soft_rasterize(vertices, world_to_planes, tau, valid)
    distances = weighted_hausdorff(points, p if pull_across else p.detach(), targets, diagonal)
    has_contour = ~targets[..., 0].isnan().all(dim=-1)
    in_same_view = ((views[..., :, None] == views[..., None, :]) & has_contour[..., None, :]).sum(dim=-1)
    return (distances / in_same_view.clamp(min=1)).sum(dim=-1).mean()


def total_loss(shape: Tensor, similarity: Tensor, smoothness: Tensor, lambda_: float, beta: float) -> Tensor:
    """Equation 7. The paper chose lambda = 300 and beta = 200."""
    return shape + lambda_ * similarity + beta * smoothness
