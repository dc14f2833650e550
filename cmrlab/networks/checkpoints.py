"""Weights on disk: safetensors, with the format's version and the network's settings."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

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


def network_name(path: str | Path) -> str:
    """The class of the network whose weights a file holds."""
    return _metadata(path).get("network", "unknown")


def load_weights(kind: type[Network] | tuple[type[Network], ...], path: str | Path) -> Network:
    """Build a network of this kind, or of one of these kinds, from a file, in evaluation mode."""
    kinds = {own.__name__: own for own in (kind if isinstance(kind, tuple) else (kind,))}
    metadata, name = _metadata(path), network_name(path)
    if name not in kinds:
        raise InputError(f"{path} holds {name} weights, not a {' or '.join(kinds)}'s")
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path} was saved by a newer cmrlab; upgrade to read it")
    network = kinds[name](**json.loads(metadata["settings"]))
    network.load_state_dict(load_file(Path(path).expanduser()))
    return network.eval()


def _metadata(path: str | Path) -> dict[str, str]:
    try:
        with safe_open(Path(path).expanduser(), "pt") as file:
            return file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read the weights {path}: {error}") from error
