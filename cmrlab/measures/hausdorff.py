"""The weighted Hausdorff distance (Ribera et al., CVPR 2019), which Meng et al. (2022) use in equation 6."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

EPSILON = 1e-6
FAR_PIXELS = 3e3  # where padding is put, so that it counts for nothing
SHORTEST_PIXELS = 0.01  # nearer pairs count as this far apart, so that their power of -7 stays within float32


def plain_weighted_hausdorff(points: Tensor, p: Tensor, contour: Tensor, diagonal: float) -> Tensor:
    """The distance in pixels between points x (n, 2) with probabilities p (n,), and a contour y (m, 2):

        sum_x p_x min_y d / (sum_x p_x + eps)  +  mean_y (mean_x [p_x d + (1 - p_x) D + eps]^-7)^(-1/7)

    The first term pulls the points to the contour. The second, a soft minimum, asks for a likely point near
    every part of the contour. D is the image's `diagonal`.
    """
    d = torch.cdist(points, contour)
    to_contour = (p * d.min(dim=1).values).sum() / (p.sum() + EPSILON)
    w = p[:, None] * d + ((1 - p) * diagonal + EPSILON)[:, None]
    log_mean = (-7 * w.log()).logsumexp(dim=0) - math.log(len(p))  # the power itself can overflow
    return to_contour + (log_mean / -7).exp().mean()


def weighted_hausdorff(points: Tensor, probabilities: Tensor, targets: Tensor, diagonal: float) -> Tensor:
    """`plain_weighted_hausdorff` for any number of planes (...) at once, and several times as fast.

    points (..., n, 2) and probabilities (..., n) are as `soft_rasterize` gives them, with p = 0 for padding.
    targets (..., m, 2) are padded with NaN, and get no gradient. A plane with no contour gives 0. One that
    the mesh misses gives D, with no gradient.
    """
    x, p = points.reshape(-1, *points.shape[-2:]), probabilities.reshape(-1, points.shape[-2])
    y = targets.detach().to(x).reshape(len(x), *targets.shape[-2:])
    with torch.no_grad():
        nearest, to_mesh, by_x, by_p = _compare_all_pairs(x, p, y, diagonal)
    has_contour = ~y[..., 0].isnan().all(dim=1)
    to_contour = (p * (x - nearest).norm(dim=-1)).sum(dim=1) / (p.sum(dim=1) + EPSILON)
    # These terms are zero. They hand autograd the second term's gradient, without a graph of all the pairs.
    to_mesh = to_mesh + (by_x * (x - x.detach())).sum(dim=(1, 2)) + (by_p * (p - p.detach())).sum(dim=1)
    return ((to_contour + to_mesh) * has_contour).reshape(points.shape[:-2])


def _compare_all_pairs(x: Tensor, p: Tensor, y: Tensor, diagonal: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each point's nearest target; the second term; and that term's gradients by x and by p.

    With w = p d + (1 - p) D + eps, the term changes with w_xy by share_y * w_xy^-8. And w changes with p
    by d - D, and with x by p (x - y) / d.
    """
    is_point, is_target = p > 0, ~y[..., 0].isnan()
    middle = y.nanmean(dim=1, keepdim=True).nan_to_num(0)
    x, y = x - middle, (y - middle).nan_to_num(FAR_PIXELS)
    # d^2 = |x|^2 - 2 x.y + |y|^2 is a product of these two, and accurate now that both lie near the origin.
    x_terms = F.pad(torch.cat([x.square().sum(dim=2, keepdim=True), -2 * x], dim=2), (0, 1), value=1)
    y_terms = F.pad(torch.cat([y, y.square().sum(dim=2, keepdim=True)], dim=2), (1, 0), value=1).mT.contiguous()
    floors = torch.where(is_point, (1 - p) * diagonal + EPSILON, FAR_PIXELS)
    weights = is_target / is_target.sum(dim=1, keepdim=True) * is_point.sum(dim=1, keepdim=True) ** (1 / 7)

    nearest, to_mesh = torch.zeros_like(p, dtype=torch.long), torch.full_like(p[:, 0], diagonal)
    by_p, pulls = torch.zeros_like(p), p.new_zeros(len(p), 3, p.shape[1])
    for own, n, m in _blocks(is_point, is_target):
        d = (x_terms[own, :n] @ y_terms[own, :, :m]).clamp_(min=SHORTEST_PIXELS**2).sqrt_()  # (plane, n, m)
        nearest[own, :n] = d.min(dim=2).indices
        likely, floor = p[own, None, :n], floors[own, None, :n]
        table = (d * likely.mT).add_(floor.mT).pow_(-2).square_().square_()  # w^-8; other powers are far slower
        sums = floor @ table + likely @ table.mul_(d)  # of w^-7. The table now holds d w^-8.
        parts = weights[own, None, :m] * sums ** (-1 / 7)
        to_mesh[own], share = parts.sum(dim=(1, 2)), parts / sums
        by_p[own, None, :n] = share @ table.mT - diagonal * (share @ table.div_(d).mT)
        pulls[own, :, :n] = (share * y_terms[own, :3, :m]) @ table.div_(d).mT
    by_x = p[..., None] * (x * pulls[:, :1].mT - pulls[:, 1:].mT)
    return middle + y.gather(1, nearest[..., None].expand_as(x)), to_mesh, by_x, by_p * is_point


def _blocks(is_point: Tensor, is_target: Tensor) -> list[tuple[Tensor, int, int]]:
    """Groups of planes that have both points and targets, each with the n and m that it needs.

    A GPU takes all planes at once. On a CPU each core takes one, whose n x m pairs then stay in its cache.
    """
    n, m = (
        (mask * torch.arange(1, mask.shape[1] + 1).to(mask.device)).amax(dim=1) for mask in (is_point, is_target)
    )
    planes = (n * m).argsort(descending=True)[: int((n * m).count_nonzero())]
    groups = planes.split(torch.get_num_threads() if n.device.type == "cpu" else len(n))
    return [(own, int(n[own].max()), int(m[own].max())) for own in groups if len(own)]
