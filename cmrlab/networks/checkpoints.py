"""Weights on disk: safetensors, with the format's version and the network's settings."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from cmrlab.errors import InputError

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "weights"

Network = TypeVar("Network", bound=nn.Module)


def save_weights(network: nn.Module, path: Path) -> None:
    """Write a network that keeps its constructor's arguments in `settings`. A kill leaves the old file."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "network": type(network).__name__,
        "settings": json.dumps(network.settings),
    }
    partial = path.with_suffix(".partial")
    save_file(tensors, partial, metadata)
    partial.replace(path)


def load_weights(kind: type[Network], path: str | Path) -> Network:
    """Build a network of this kind from a file, in evaluation mode."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read the weights {path}: {error}") from error
    if metadata.get("network") != kind.__name__:
        raise InputError(f"{path} holds {metadata.get('network', 'unknown')} weights, not a {kind.__name__}'s")
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path} was saved by a newer cmrlab; upgrade to read it")
    network = kind(**json.loads(metadata["settings"]))
    network.load_state_dict(load_file(path))
    return network.eval()


def for_inference(network: nn.Module, device: torch.device) -> nn.Module:
    """Make a network fast, in place: fold batch norms into their convolutions, and pick the layout and type."""
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential) and len(block) > 1:
            first, second = block[0], block[1]
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                block[0], block[1] = fuse_conv_bn_eval(first, second), nn.Identity()
    # Only a processor with bfloat16 instructions gains from that type, and torch 2.0 cannot tell.
    has_bfloat16 = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    dtype = torch.bfloat16 if has_bfloat16 else torch.float32
    return network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
