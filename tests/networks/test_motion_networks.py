import copy

import pytest
import torch

from benchmarks.plain import plain_forward
from cmrlab.networks.compact import CompactNet
from cmrlab.networks.hybrid import PaperNet
from cmrlab.networks.motion import Views
from cmrlab.networks.planes import SCALARS, VECTORS, lift
from cmrlab.networks.speed import for_inference
from cmrlab.networks.unet3d import UNet3d


def paper_views(count):
    return Views(torch.rand(count, 1, 32, 16, 64), torch.rand(count, 2, 32, 16), torch.zeros(count, 2, 3, 4))


def compact_views(count, slices=8):
    planes = torch.zeros(count, 3, 3, 4)
    planes[:, 1] = torch.tensor([[1.0, 0, 0, 0], [0, 0, -1, 9], [0, 1, 0, 0]])  # y = 9 mm, with j along z
    return Views(torch.rand(count, 8, 16, 24, slices), torch.rand(count, 3, 48, 4 * slices), planes)


def test_the_paper_preset_has_the_authors_parameters():
    network = PaperNet()
    parts = [
        [network.stem],
        [network.encoder],
        [network.pairing],
        [network.mix, network.to_depth],
        [network.volume, network.head],
    ]
    counts = [sum(p.numel() for module in part for p in module.parameters()) for part in parts]
    assert counts == [18_912, 14_754_048, 1_696_384, 65_792, 5_229_187]
    assert sum(p.numel() for p in network.parameters()) == 21_764_323


def test_the_fast_paper_preset_agrees_with_the_plain_one_in_values_and_gradients():
    network, ed, frames = PaperNet(), paper_views(2), paper_views(2)
    with torch.no_grad():
        for _ in range(20):  # settles the batch norms
            start = network(ed, frames)[-1]
        network.head.weight *= 30
    assert start.norm(dim=1).mean() < 1

    plain, ours = plain_forward(network.eval(), ed, frames), network(ed, frames)[-1]
    folded = for_inference(copy.deepcopy(network), torch.device("cpu"))(ed, frames)[-1]
    assert plain.norm(dim=1).mean() > 1 and max((ours - plain).abs().max(), (folded - plain).abs().max()) < 0.005
    weights = [network.stem[0][0].weight, network.mix[0].weight]
    for found, expected in zip(*(torch.autograd.grad(field.square().mean(), weights) for field in (ours, plain))):
        assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("kind", [CompactNet, UNet3d])
@pytest.mark.parametrize("slices", [4, 12])
def test_a_small_network_starts_still_and_can_share_one_ed(kind, slices):
    network, ed, frames = kind(), compact_views(1, slices), compact_views(3, slices)
    assert not network(ed, frames)[-1].any()
    for parameter in network.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    shared = network(ed, frames)[-1]
    alone = network(ed, Views(*(part[2:] for part in frames)))[-1]
    assert shared.shape == (3, 3, 16, 24, slices) and shared.any()
    assert torch.allclose(shared[2:], alone, atol=1e-4)


def test_every_weight_gets_a_gradient_when_all_long_axes_are_missing():
    """Or several processes would wait for each other's gradients for ever."""
    network, views = CompactNet(), compact_views(1)._replace(planes=torch.zeros(1, 3, 3, 4))
    network(views, views)[-1].sum().backward()
    assert all(
        parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters()
    )


def test_long_axis_features_land_where_their_plane_lies():
    views, features = compact_views(1), torch.zeros(1, SCALARS + VECTORS, 12, 8)
    features[0, 0, 3, 6] = 1  # 15 mm before the middle along x, and 15 mm past it along z
    placed = lift(features, views, views.planes.flatten(2).any(dim=2), (8, 12, 8))[0, 0]
    brightest = (placed == placed.max()).nonzero()[0]
    assert ((brightest - torch.tensor([3.5, 5.5, 3.5])) * 6).tolist() == [-15, 9, 15]
    assert not placed[:, :4].any()
