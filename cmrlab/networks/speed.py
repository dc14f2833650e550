"""Making a network fast without changing what it computes."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Network = TypeVar("Network", bound=nn.Module)


def channels_last(tensor: Tensor) -> Tensor:
    """Images or volumes in the memory layout in which convolutions are fastest."""
    return tensor.contiguous(memory_format=torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d)


def use_channels_last(network: Network) -> Network:
    """Lay out the kernels to match, in place. `Module.to` cannot, where 2D and 3D layers are mixed."""
    for parameter in network.parameters():
        if parameter.ndim >= 4:
            parameter.data = channels_last(parameter.data)
    return network


def has_fast_bfloat16(device: torch.device) -> bool:
    """Only hardware with bfloat16 instructions gains from that type.

    torch 2.0 cannot tell for a CPU, and cannot upsample in that type on a GPU.
    """
    if device.type == "cuda":
        return torch.__version__ >= "2.1" and torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def fastest_precision(device: torch.device) -> Any:
    """A context in which networks compute in bfloat16, if that is faster here."""
    return torch.autocast(device.type, torch.bfloat16) if has_fast_bfloat16(device) else nullcontext()


def for_inference(network: Network, device: torch.device) -> Network:
    """Move a network in evaluation mode to `device`, and fold its batch norms into their convolutions."""
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential) and len(block) > 1:
            first, second = block[0], block[1]
            if isinstance(second, (nn.BatchNorm2d, nn.BatchNorm3d)):
                transposed = isinstance(first, nn.ConvTranspose3d)
                block[0], block[1] = fuse_conv_bn_eval(first, second, transposed), nn.Identity()  # type: ignore[type-var]
    return use_channels_last(network.to(device))
