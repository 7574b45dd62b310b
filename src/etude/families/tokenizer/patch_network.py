"""An autoencoder of single patches.

The encoder sees one patch at a time, so a token changes only when its own pixels do, which keeps
a world model's job local. It also lets training skip the background. The decoder may look at the
neighbouring codes, which place an edge better than one code can.
"""

import torch
from einops import einsum, rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.tokenizer.network import Network
from etude.families.tokenizer.spec import PatchNetworkConfig
from etude.nn.blocks import FeedForward

_GAIN = 4
"""Brings differences from the backdrop to about unit size."""


class Layer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, 2 * width, dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.feed_forward(self.norm(hidden))


class PatchNetwork(Network):
    """A *patch* is a square of an image less its backdrop, flattened to (values,)."""

    backdrop: Tensor

    def __init__(self, config: PatchNetworkConfig, grid: tuple[int, int], channels: int) -> None:
        super().__init__()
        self.stride, self.context = config.stride, config.context
        width, values = config.width, 3 * config.stride**2

        def layers(count: int) -> list[Layer]:
            return [Layer(width, config.dropout) for _ in range(count)]

        self.encoder = nn.Sequential(
            nn.Linear(values, width), *layers(config.encoder_layers), nn.Linear(width, channels)
        )
        self.embed = nn.Linear(channels * (2 * config.context + 1) ** 2, width)
        self.position = nn.Embedding(grid[0] * grid[1], width)
        head = nn.Linear(width, values)
        self.decoder = nn.Sequential(*layers(config.decoder_layers), head)
        # An untrained network then gives the backdrop.
        for parameter in (self.position.weight, head.weight, head.bias):
            nn.init.zeros_(parameter)
        height, width = (side * config.stride for side in grid)
        self.register_buffer("backdrop", torch.full((height, width, 3), 0.5))

    def encode(self, images: Tensor) -> Tensor:
        return self.encode_patches(self.cut(images - self.backdrop))

    def features(self, codes: Tensor) -> Tensor:
        positions = self.position.weight.unflatten(0, codes.shape[1:3])
        return self.decoder[:-1](self.embed(self.neighbourhoods(codes)) + positions)

    def paint(self, features: Tensor) -> Tensor:
        return self.backdrop + rearrange(
            self.decoder[-1](features) / _GAIN,
            "batch row column (y x rgb) -> batch (row y) (column x) rgb",
            y=self.stride,
            x=self.stride,
        )

    def last_gradient(self, features: Tensor, gradient: Tensor) -> Tensor:
        return einsum(self.cut(gradient) / _GAIN, features, "... value, ... width -> value width")

    def decoding(self) -> list[nn.Module]:
        return [self.embed, self.position, self.decoder]

    def blocks(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, Layer)]

    def cut(self, images: Tensor) -> Tensor:
        """To (batch, rows, columns, values)."""
        return rearrange(
            images,
            "batch (row y) (column x) rgb -> batch row column (y x rgb)",
            y=self.stride,
            x=self.stride,
        )

    def neighbourhoods(self, codes: Tensor) -> Tensor:
        """Join each of (batch, rows, columns, channels) with the codes around it."""
        side = 2 * self.context + 1
        padded = F.pad(codes, (0, 0, *[self.context] * 4))
        return padded.unfold(1, side, 1).unfold(2, side, 1).flatten(3)

    def encode_patches(self, patches: Tensor) -> Tensor:
        return self.encoder(patches * _GAIN)

    def decode_patches(self, neighbourhoods: Tensor, places: Tensor) -> Tensor:
        """Some patches, given their neighbourhoods and their places in row-major order."""
        return self.decoder(self.embed(neighbourhoods) + self.position(places)) / _GAIN
