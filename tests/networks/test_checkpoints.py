import pytest
import torch
from safetensors.torch import save_file

from cmrlab import InputError
from cmrlab.networks.checkpoints import SHIPPED, load_weights, save_weights
from cmrlab.networks.segmenter import Segmenter
from cmrlab.networks.speed import for_inference


def test_weights_round_trip_with_their_settings(tmp_path):
    network, slices = Segmenter((4, 8)).eval(), torch.randn(2, 3, 32, 16)
    save_weights(network, tmp_path / "small.safetensors")
    assert torch.equal(load_weights(Segmenter, tmp_path / "small.safetensors")(slices), network(slices))


def test_other_files_are_refused(tmp_path):
    save_file({"x": torch.ones(1)}, tmp_path / "other")
    save_file({"x": torch.ones(1)}, tmp_path / "newer", {"network": "Segmenter", "format_version": "2"})
    for name, message in {"missing": "cannot read", "other": "not a Segmenter", "newer": "newer cmrlab"}.items():
        with pytest.raises(InputError, match=message):
            load_weights(Segmenter, tmp_path / name)


def test_the_fast_network_agrees_with_the_plain_one():
    network, slices = load_weights(Segmenter, SHIPPED / "segmenter.safetensors"), torch.randn(2, 3, 64, 48)
    plain = network(slices)
    fast = for_inference(network, torch.device("cpu"))
    assert (fast(slices) - plain).abs().max() < 1e-4 * plain.abs().max()
    assert (fast.bfloat16()(slices.bfloat16()) - plain).abs().max() < 0.05 * plain.abs().max()


def test_shipped_weights_stay_small():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.glob("*.safetensors")) < 25e6
