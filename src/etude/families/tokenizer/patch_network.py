"""An autoencoder of single patches.

With fine codes a patch gains little from seeing its neighbours. In return, training can skip the
background, and a token changes only when its own pixels do, which keeps a world model's job local.
"""

from einops import rearrange
from torch import Tensor, nn

from etude.families.tokenizer.config import PatchNetworkConfig
from etude.nn.blocks import FeedForward

_GAIN = 4
"""Brings differences from the mean image to about unit size."""


class Layer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, 2 * width, dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.feed_forward(self.norm(hidden))


class PatchNetwork(nn.Module):
    """Works on images less their mean, (batch, height, width, 3)."""

    def __init__(self, config: PatchNetworkConfig, grid: tuple[int, int], channels: int) -> None:
        super().__init__()
        self.stride = config.stride
        width, values = config.width, 3 * config.stride**2

        def layers(count: int) -> list[Layer]:
            return [Layer(width, config.dropout) for _ in range(count)]

        self.encoder = nn.Sequential(
            nn.Linear(values, width), *layers(config.encoder_layers), nn.Linear(width, channels)
        )
        self.embed = nn.Linear(channels, width)
        self.position = nn.Embedding(grid[0] * grid[1], width)
        head = nn.Linear(width, values)
        self.decoder = nn.Sequential(*layers(config.decoder_layers), head)
        # An untrained network then gives the mean image.
        for parameter in (self.position.weight, head.weight, head.bias):
            nn.init.zeros_(parameter)

    def encode(self, images: Tensor) -> Tensor:
        """To latents, (batch, rows, columns, channels)."""
        return self.encode_patches(self.cut(images))

    def decode(self, codes: Tensor) -> Tensor:
        positions = self.position.weight.unflatten(0, codes.shape[1:3])
        return rearrange(
            self.decode_patches(codes, positions),
            "batch row column (y x rgb) -> batch (row y) (column x) rgb",
            y=self.stride,
            x=self.stride,
        )

    def cut(self, images: Tensor) -> Tensor:
        """To patches, (batch, rows, columns, values)."""
        return rearrange(
            images,
            "batch (row y) (column x) rgb -> batch row column (y x rgb)",
            y=self.stride,
            x=self.stride,
        )

    def encode_patches(self, patches: Tensor) -> Tensor:
        return self.encoder(patches * _GAIN)

    def decode_patches(self, codes: Tensor, positions: Tensor) -> Tensor:
        """Codes (..., channels) and their embedded positions (..., width) to patches."""
        return self.decoder(self.embed(codes) + positions) / _GAIN
