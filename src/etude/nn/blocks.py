"""Residual branches over vectors, alone or in a grid, (batch, rows, columns, width).

They work on patches, never on pixels: convolutions at full resolution are what a CPU cannot afford.
"""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class FeedForward(nn.Sequential):
    """Transforms each position alone."""

    def __init__(self, width: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__(
            nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width), nn.Dropout(dropout)
        )


class NeighbourMixing(nn.Conv2d):
    """A depthwise convolution: each channel looks at the eight positions around it."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, kernel_size=3, padding=1, groups=width)

    def forward(self, grid: Tensor) -> Tensor:
        return super().forward(grid.movedim(-1, 1)).movedim(1, -1)


class DenseLayer(nn.Module):
    """A whole residual layer over (..., width). It starts as the identity.

    Args:
        condition: The width of a vector that scales and shifts its input (Perez et al. 2018).
    """

    def __init__(self, width: int, dropout: float = 0.0, condition: int = 0) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.modulation = nn.Linear(condition, 2 * width) if condition else None
        self.feed_forward = FeedForward(width, 2 * width, dropout)
        zeroed(self.feed_forward[2])

    def forward(self, hidden: Tensor, condition: Tensor | None = None) -> Tensor:
        inner = self.norm(hidden)
        if self.modulation is not None:
            scale, shift = self.modulation(condition).chunk(2, dim=-1)
            inner = inner * (1 + scale) + shift
        return hidden + self.feed_forward(inner)


def zeroed(layer: M) -> M:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def plane_waves(grid: tuple[int, int], count: int) -> Tensor:
    """Smooth random patterns over a grid, (positions, count)."""
    positions = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in grid))
    return (positions @ (2.5 * torch.randn(2, count)) + 2 * math.pi * torch.rand(count)).sin()
