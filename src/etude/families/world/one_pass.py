"""Predicting how a frame's codes change, all in one pass.

Fine codes vary smoothly as an object moves, so the change is regressed rather than classified.
That learns in minutes and keeps objects whole, but gives one future: the average one.
"""

import math

import torch
from torch import Tensor, nn

from etude.families.world.config import OnePassConfig
from etude.nn.blocks import FeedForward, NeighbourMixing

_SMALLEST_SCALE = 1e-3
"""For a camera in which nothing moves."""


class Layer(nn.Module):
    """The action scales and shifts the features (FiLM): motion is their product, not their sum."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.neighbours = NeighbourMixing(width)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.modulation = nn.Linear(width, 2 * width)
        self.feed_forward = FeedForward(width, 2 * width, dropout)

    def forward(self, grid: Tensor, action: Tensor) -> Tensor:
        grid = grid + self.neighbours(grid)
        scale, shift = self.modulation(action).chunk(2, dim=-1)
        return grid + self.feed_forward(torch.addcmul(shift, self.norm(grid), 1 + scale))


class OnePassNetwork(nn.Module):
    """Codes are (batch, time, rows, columns, channels)."""

    mean: Tensor
    spread: Tensor
    change: Tensor
    """The root mean square of the change in a code from one frame to the next."""

    def __init__(
        self, config: OnePassConfig, grid: tuple[int, int], channels: int, action_width: int
    ) -> None:
        super().__init__()
        width = config.width
        self.embed_frames = nn.Conv2d(2 * channels, width, kernel_size=3, padding=1)
        self.embed_action = nn.Sequential(
            nn.Linear(action_width, 2 * width), nn.GELU(), nn.Linear(2 * width, 2 * width)
        )
        self.position = nn.Embedding.from_pretrained(torch.zeros(math.prod(grid), width), False)
        self.reach = nn.Embedding.from_pretrained(_plane_waves(grid, width), freeze=False)
        self.layers = nn.ModuleList(Layer(width, config.dropout) for _ in range(config.layers))
        # An untrained network repeats the last frame.
        self.head = nn.Linear(width, channels)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("mean", torch.zeros(*grid, channels))
        self.register_buffer("spread", torch.ones(1))
        self.register_buffer("change", torch.ones(1))

    def fit(self, codes: Tensor) -> None:
        """Take the scales of inputs and outputs from a sample of training clips."""
        self.mean.copy_(codes.mean(dim=(0, 1)))
        for scale, values in [(self.spread, codes - self.mean), (self.change, codes.diff(dim=1))]:
            scale.copy_(values.square().mean().sqrt().clamp_min(_SMALLEST_SCALE))

    def forward(self, prompt: Tensor, actions: Tensor) -> Tensor:
        """Continue the last two frames, by one frame for each of `actions`, (batch, time, width).

        Predictions are fed back unrounded, so that slow motion adds up.
        """
        previous, current = prompt[:, -2], prompt[:, -1]
        imagined = []
        for action in self.embed_action(actions)[:, :, None, None].unbind(dim=1):
            previous, current = current, self._next(previous, current, action)
            imagined.append(current)
        return torch.stack(imagined, dim=1)

    def _next(self, previous: Tensor, current: Tensor, action: Tensor) -> Tensor:
        seen = torch.cat(
            [(current - self.mean) / self.spread, (current - previous) / (2 * self.change)], dim=-1
        )
        grid = self.embed_frames(seen.movedim(-1, 1)).movedim(1, -1)
        # One half of the action acts everywhere alike; the other paints a map over the frame.
        everywhere, painted = action.chunk(2, dim=-1)
        places = torch.addcmul(self.position.weight, painted[:, 0], self.reach.weight)
        grid = grid + places.view(grid.shape)
        for layer in self.layers:
            grid = layer(grid, everywhere)
        return (current + self.head(grid) * (self.change / 2)).clamp(-1, 1)


def _plane_waves(grid: tuple[int, int], count: int) -> Tensor:
    """Smooth random patterns over the grid, (positions, count)."""
    places = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in grid))
    return (places @ (2.5 * torch.randn(2, count)) + 2 * math.pi * torch.rand(count)).sin()
