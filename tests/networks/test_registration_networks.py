import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from cmrlab.networks.checkpoints import load_weights, save_weights
from cmrlab.networks.speed import for_inference
from cmrlab.networks.vit_vnet import TransformerLayer, ViTVNet
from cmrlab.networks.voxelmorph import VoxelMorph


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.fixture(scope="module")
def paper():
    return ViTVNet("paper").eval()


def test_the_published_sizes(paper):
    assert count(VoxelMorph()) == 327_331 and round(count(paper) / 1e5) == 315 and paper.patch == [32, 32, 32]


@settings(max_examples=8)
@given(st.tuples(st.integers(1, 37), st.integers(1, 37), st.integers(1, 13)))
@torch.no_grad()
def test_any_stack_works_and_training_starts_from_no_motion(paper, shape):
    for network in (VoxelMorph(), ViTVNet(), paper):
        field = network(torch.rand(1, 1, *shape), torch.rand(2, 1, *shape))
        assert field.shape == (2, 3, *shape) and field.abs().max() < 0.05


@torch.no_grad()
def test_saved_and_fused_weights_give_the_same_field(tmp_path):
    network, pair = ViTVNet("paper"), torch.rand(2, 1, 1, 40, 36, 7)
    network.head.weight.normal_()
    network(*pair)  # moves the batch norms' statistics
    save_weights(network, tmp_path / "paper.safetensors")
    loaded = for_inference(load_weights(ViTVNet, tmp_path / "paper.safetensors"), torch.device("cpu"))
    assert torch.allclose(loaded(*pair), network.eval()(*pair), atol=1e-3)


@torch.no_grad()
def test_the_attention_that_is_shown_is_the_one_that_is_used():
    layer, tokens = TransformerLayer(12, 3, 20, 0.0), 3 * torch.randn(2, 7, 12)
    queries, keys, values = layer.queries_keys_values(tokens)
    assert torch.allclose(
        layer.attention(tokens) @ values, F.scaled_dot_product_attention(queries, keys, values), atol=1e-5
    )
    maps = ViTVNet().attention(*torch.rand(2, 1, 1, 20, 30, 5))
    assert maps.shape == (4, 4, 3, 4, 3, 3, 4, 3) and torch.allclose(maps.sum(dim=(5, 6, 7)), torch.tensor(1.0))
