"""An autoencoder whose deep layers see one patch at a time.

That lets training skip the background, which is most of what a fixed camera shows. Neighbours meet
only in one linear layer on either side of the quantiser, and both are optional. The decoder's
places an edge better than one code can. The encoder's lets blank patches carry their neighbours'
detail; without it a token changes only when its own pixels do, which eases a world model's job.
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
_SHARED_CHANNELS = 16
"""How much a patch tells its neighbours' tokens."""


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
        self.config, self.stride = config, config.stride
        width, values = config.encoder_width or config.width, 3 * config.stride**2

        def layers(count: int, width: int) -> list[Layer]:
            return [Layer(width, config.dropout) for _ in range(count)]

        self.encoder = nn.Sequential(
            nn.Linear(values, width),
            *layers(config.encoder_layers, width),
            nn.Linear(width, _SHARED_CHANNELS if config.encoder_context else channels),
        )
        if rings := config.encoder_context:
            self.mix = nn.Conv2d(_SHARED_CHANNELS, channels, 2 * rings + 1, 1, rings)
        width = config.width
        self.embed = nn.Linear(channels * (2 * config.context + 1) ** 2, width)
        self.position = (
            nn.Embedding(grid[0] * grid[1], width) if config.positions else nn.Linear(values, width)
        )
        head = nn.Linear(width, values)
        self.decoder = nn.Sequential(*layers(config.decoder_layers, width), head)
        # An untrained network then gives the backdrop.
        for parameter in (self.position.weight, head.weight, head.bias):
            nn.init.zeros_(parameter)
        height, width = (side * config.stride for side in grid)
        self.register_buffer("backdrop", torch.full((height, width, 3), 0.5))

    def encode(self, images: Tensor) -> Tensor:
        latents, numbers = self.encode_distinct(self.cut(images - self.backdrop))
        return _look_up(latents, numbers)

    def features(self, codes: Tensor) -> Tensor:
        embedded = self.embed(neighbourhoods(codes, self.config.context))
        return self.decoder[:-1](embedded + self.settings(self.backdrop).view(embedded.shape[1:]))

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

    def encode_patches(self, patches: Tensor) -> Tensor:
        """Each alone."""
        return self.encoder(patches * _GAIN)

    def encode_distinct(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Encode whole grids, but the backdrop only once.

        Returns:
            Latents (count, channels), and which of them each patch has, (batch, rows, columns).
        """
        differs = patches.abs().amax(dim=-1) != 0
        latents = self.encode_patches(_after_zeros(patches[differs]))
        if not self.config.encoder_context:
            return latents, _numbered(differs)
        shared = _look_up(latents - latents[0], _numbered(differs))
        assert self.mix.bias is not None
        mixed = self.mix(shared.movedim(-1, 1)).movedim(1, -1)
        differs = neighbourhoods(differs[..., None], self.config.encoder_context).any(dim=-1)
        return torch.cat([self.mix.bias[None], mixed[differs]]), _numbered(differs)

    def settings(self, backdrop: Tensor) -> Tensor:
        """What the decoder knows of each position besides its codes, (rows × columns, width)."""
        if self.config.positions:
            return self.position.weight
        return self.position(2 * self.cut(backdrop[None] - backdrop.mean()).flatten(0, 2))

    def codes_around(self, codes: Tensor, numbers: Tensor, positions: Tensor) -> Tensor:
        """The codes that some patches are decoded from, side by side, (batch, some, inputs).

        Args:
            codes: (count, channels).
            numbers: Which of them each patch has, (batch, rows, columns).
            positions: The patches wanted, in row-major order, (batch, some).
        """
        around = neighbourhoods(numbers[..., None] + 1, self.config.context).flatten(1, 2)
        around = around.take_along_dim(positions[..., None], dim=1)
        return _look_up(_after_zeros(codes), around).flatten(2)

    def decode_patches(self, codes: Tensor, settings: Tensor) -> Tensor:
        return self.decoder(self.embed(codes) + settings) / _GAIN


def neighbourhoods(grid: Tensor, rings: int) -> Tensor:
    """Join each of (batch, rows, columns, channels) with those around it. Outside are zeros."""
    side = 2 * rings + 1
    windows = F.pad(grid, (0, 0, *[rings] * 4)).unfold(1, side, 1).unfold(2, side, 1)
    return rearrange(windows, "batch row column channel y x -> batch row column (y x channel)")


def _look_up(table: Tensor, numbers: Tensor) -> Tensor:
    """`table[numbers]`, in the form whose backward pass is fastest for short rows."""
    columns = table.T.gather(1, numbers.flatten().expand(table.shape[1], -1))
    return columns.T.unflatten(0, numbers.shape)


def _numbered(mask: Tensor) -> Tensor:
    """1, 2, 3... where the mask is true, and 0 elsewhere."""
    return mask.flatten().cumsum(0).view_as(mask) * mask


def _after_zeros(rows: Tensor) -> Tensor:
    return F.pad(rows, (0, 0, 1, 0))
