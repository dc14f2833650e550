"""The paper's network and shape loss, written as directly as possible, to compare the fast versions with."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.measures.hausdorff import plain_weighted_hausdorff
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.motion import Views


def plain_forward(network: PaperNet, ed: Views, frame: Views) -> Tensor:
    """Encode all six inputs, pair and upsample each level, and join the 960 channels."""

    def encode(views: Views, view: int) -> list[Tensor]:
        features = network.stem(views.long_axes[:, view - 1, None]) if view else views.sax[:, 0].movedim(3, 1)
        levels = [features.contiguous()]
        for stage in network.encoder:
            levels.append(stage(levels[-1]))
        return levels[1:]

    paired = [
        F.interpolate(pair(torch.cat([now, before], dim=1)), ed.sax.shape[2:4], mode="bilinear")
        for view in range(3)
        for pair, now, before in zip(network.pairing, encode(frame, view), encode(ed, view))
    ]
    depth = network.to_depth(network.mix(torch.cat(paired, dim=1))).movedim(1, 3)[:, None].contiguous()
    half_view_mm = torch.tensor([1.25, 1.25, 2.0]) * torch.tensor(depth.shape[2:]) / 2
    return network.head(network.volume(depth)).tanh() * half_view_mm[:, None, None, None]


def plain_shape_loss(
    vertices: Tensor, world_to_planes: Tensor, targets: Tensor, views: Tensor, diagonal: float, tau: float = 3.0
) -> Tensor:
    """Rasterize and compare one subject's planes one by one, and leave the gradient to autograd."""
    by_view: dict[int, list[Tensor]] = {}
    for matrix, padded, view in zip(world_to_planes, targets, views.tolist()):
        contour = padded[~padded[:, 0].isnan()]
        if len(contour) == 0:
            continue
        voxels = vertices @ matrix[:3, :3].T + matrix[:3, 3]
        near = voxels[voxels[:, 2].abs() < 1]
        distance = plain_weighted_hausdorff(near[:, :2], torch.exp(-tau * near[:, 2] ** 2), contour, diagonal)
        by_view.setdefault(view, []).append(distance)
    return torch.stack([torch.stack(planes).mean() for planes in by_view.values()]).sum()
