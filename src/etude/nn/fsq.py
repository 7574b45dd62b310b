"""Finite scalar quantisation (Mentzer et al. 2023): rounding in place of a codebook."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class FSQ(nn.Module):
    """Rounds each channel to one of a few evenly spaced values from −1 to 1.

    A *code* is the vector of those values, (..., channels). A *token* is the same thing as one
    integer: the mixed-radix number whose least significant digit is the first channel.
    """

    levels: Tensor
    places: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        self.vocabulary = math.prod(levels)
        places = [math.prod(levels[:channel]) for channel in range(len(levels))]
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        self.register_buffer("places", torch.tensor(places), persistent=False)

    def forward(self, latents: Tensor) -> Tensor:
        """Unbounded latents to codes. Gradients pass straight through the rounding."""
        bounded = latents.float().tanh()
        return bounded + (self._values(self.digits(bounded)) - bounded).detach()

    def digits(self, codes: Tensor) -> Tensor:
        """The nearest level of each channel, counted from 0."""
        return ((codes.float().clamp(-1, 1) + 1) / 2 * (self.levels - 1)).round().long()

    def tokens(self, codes: Tensor) -> Tensor:
        """(..., channels) to the nearest tokens, int64 (...)."""
        return (self.digits(codes) * self.places).sum(dim=-1)

    def codes(self, tokens: Tensor) -> Tensor:
        """Int64 (...) to float32 (..., channels)."""
        return self._values(tokens[..., None] // self.places % self.levels)

    def _values(self, digits: Tensor) -> Tensor:
        return digits * 2 / (self.levels - 1) - 1
