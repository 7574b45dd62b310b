"""Residual branches over a grid of vectors, (batch, rows, columns, width).

They work on patches, never on pixels: convolutions at full resolution are what a CPU cannot afford.
"""

from torch import Tensor, nn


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
