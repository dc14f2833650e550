"""ViT-V-Net (Chen et al., 2021), as Upendra et al. (2023) use it: a V-Net with a transformer at its bottom."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmrlab.errors import check_choice
from cmrlab.geometry.transformer import resize
from cmrlab.networks.registration import RegistrationNetwork, as_pair, field_head, halve
from cmrlab.networks.speed import channels_last

ENCODER = (16, 32, 32)  # the channels of the levels with convolutions; coarser levels are only pooled


class Preset(NamedTuple):
    pools: tuple[
        tuple[int, int, int], ...
    ]  # between levels; the first two lie before the patches, the rest in one
    positions: tuple[int, int, int]  # the patches with a learnt position; other stacks interpolate between them
    width: int
    layers: int
    heads: int
    hidden: int  # the width inside each layer's MLP
    dropout: float
    decoder: tuple[int, ...]  # the channels after the transformer, and then at each level
    batch_norm: bool
    # Without it, a fast optimiser soon adds one large vector to every token, and the decoder stops listening.
    steadied: bool  # whether tokens start at unit spread over the patches, and each layer adds only a little


PRESETS = {
    "paper": Preset(((2, 2, 2),) * 5, (3, 3, 1), 252, 12, 12, 3072, 0.1, (512, 96, 48, 32, 32, 16), True, False),
    "compact": Preset(
        ((2, 2, 1), (2, 2, 1), (2, 2, 2)), (9, 9, 5), 96, 4, 4, 256, 0.0, (64, 32, 32, 16), False, True
    ),
}


def convolution(inputs: int, outputs: int, batch_norm: bool = False) -> nn.Sequential:
    norm = [nn.BatchNorm3d(outputs)] * batch_norm
    layer = nn.Conv3d(inputs, outputs, 3, padding=1, bias=not batch_norm)
    nn.init.kaiming_normal_(
        layer.weight
    )  # torch's default would let the signal fade before it reaches the patches
    return nn.Sequential(layer, *norm, nn.ReLU(True))


def two_convolutions(inputs: int, outputs: int, batch_norm: bool = False) -> nn.Sequential:
    return nn.Sequential(convolution(inputs, outputs, batch_norm), convolution(outputs, outputs, batch_norm))


class TransformerLayer(nn.Module):
    """Self-attention and an MLP on tokens (n, patch, width), each after a layer norm and added to its input."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float, gain: float = 1.0) -> None:
        super().__init__()
        self.gain = gain
        self.heads, self.project = heads, nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        drop = nn.Dropout(dropout)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), drop, nn.Linear(hidden, width), drop
        )

    def queries_keys_values(self, tokens: Tensor) -> Tensor:
        """(3, n, head, patch, width / heads)."""
        return self.project(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def attention(self, tokens: Tensor) -> Tensor:
        """softmax(Q K^T / sqrt(d)), as (n, head, patch that looks, patch that it looks at)."""
        queries, keys, _ = self.queries_keys_values(tokens)
        return (queries @ keys.mT / math.sqrt(keys.shape[-1])).softmax(dim=-1)

    def forward(self, tokens: Tensor) -> Tensor:
        gathered = F.scaled_dot_product_attention(*self.queries_keys_values(tokens))  # attention @ values, fused
        tokens = tokens + self.gain * self.merge(gathered.transpose(1, 2).flatten(2))
        return tokens + self.gain * self.mlp(tokens)


class ViTVNet(RegistrationNetwork):
    """The `paper` preset has 31.5 million parameters, and patches of 32 x 32 x 32 voxels.

    `compact` pools less through the slices, so its patches are 8 x 8 x 2. Both pad a stack to whole patches.
    """

    def __init__(self, preset: str = "compact") -> None:
        super().__init__()
        check_choice("preset", preset, PRESETS)
        self.settings = {"preset": preset}
        self.pools, positions, width, layers, heads, hidden, dropout, decoder, norm, self.steadied = PRESETS[
            preset
        ]
        self.patch = [math.prod(factors) for factors in zip(*self.pools)]
        on_features: Any = [math.prod(factors) for factors in zip(*self.pools[len(ENCODER) - 1 :])]
        self.encoder = nn.ModuleList(map(two_convolutions, (2, *ENCODER), ENCODER))
        self.embed = nn.Conv3d(ENCODER[-1], width, on_features, on_features)
        self.positions = nn.Parameter((0.5 if self.steadied else 0.02) * torch.randn(width, math.prod(positions)))
        self.position_shape, self.dropout = positions, nn.Dropout(dropout)
        gain = 0.2 if self.steadied else 1.0
        self.layers = nn.Sequential(
            *(TransformerLayer(width, heads, hidden, dropout, gain) for _ in range(layers))
        )
        self.norm, self.widen = nn.LayerNorm(width), convolution(width, decoder[0], norm)
        skips = [*ENCODER, *[ENCODER[-1]] * (len(self.pools) - len(ENCODER))][::-1]
        self.decoder = nn.ModuleList(
            two_convolutions(inputs + skip, outputs, norm)
            for inputs, skip, outputs in zip(decoder, skips, decoder[1:])
        )
        self.head = field_head(decoder[-1])

    def encode(self, pair: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The tokens (n, i, j, k, width), one for each patch, and the features of each finer level."""
        padding = [end for side, patch in zip(pair.shape[:1:-1], self.patch[::-1]) for end in (0, -side % patch)]
        skips = [self.encoder[0](channels_last(F.pad(pair, padding, mode="replicate")))]
        for level, factors in enumerate(self.pools[:-1], start=1):
            pooled = halve(skips[-1], factors)
            skips.append(self.encoder[level](pooled) if level < len(ENCODER) else pooled)
        patches = self.embed(skips[len(ENCODER) - 1])
        if self.steadied:
            patches = patches - patches.mean(dim=(2, 3, 4), keepdim=True)
            patches = patches * (patches.square().mean(dim=(1, 2, 3, 4), keepdim=True) + 1e-6).rsqrt()
        positions = resize(self.positions.unflatten(1, self.position_shape)[None], patches.shape[2:])
        return self.dropout(patches + positions).movedim(1, -1), skips

    def register(self, pair: Tensor) -> Tensor:
        tokens, skips = self.encode(pair)
        features = self.widen(self.norm(self.layers(tokens.flatten(1, 3))).reshape(tokens.shape).movedim(-1, 1))
        for block, skip in zip(self.decoder, reversed(skips)):
            features = block(torch.cat([resize(features, skip.shape[2:]).to(skip), skip], dim=1))
        i, j, k = pair.shape[2:]
        return self.head(features)[:, :, :i, :j, :k].float()

    def attention(self, moving: Tensor, fixed: Tensor) -> Tensor:
        """Where each patch of one pair looks: (layer, head, i, j, k, i, j, k). The last three sum to 1."""
        tokens, maps = self.encode(as_pair(moving, fixed))[0], []
        patches, tokens = tokens.shape[1:4], tokens.flatten(1, 3)
        for layer in self.layers:
            maps.append(cast(TransformerLayer, layer).attention(tokens)[0])
            tokens = layer(tokens)
        return torch.stack(maps).reshape(len(maps), -1, *patches, *patches)
