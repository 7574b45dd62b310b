"""Finite scalar quantisation (Mentzer et al. 2023): rounding in place of a codebook."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from etude.nn.quantizer import Assignment, Quantizer


class FSQ(Quantizer):
    """Rounds each channel to one of a few evenly spaced values from −1 to 1.

    A token is the mixed-radix number whose least significant digit is the first channel.
    """

    levels: Tensor
    places: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        self.vocabulary = math.prod(levels)
        places = [math.prod(levels[:channel]) for channel in range(len(levels))]
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        self.register_buffer("places", torch.tensor(places), persistent=False)

    def assign(self, latents: Tensor) -> Assignment:
        bounded = latents.float().tanh()
        digits = self.digits(bounded)
        return Assignment(bounded, self._values(digits), (digits * self.places).sum(dim=-1))

    def digits(self, codes: Tensor) -> Tensor:
        """The nearest level of each channel, counted from 0."""
        return ((codes.float().clamp(-1, 1) + 1) / 2 * (self.levels - 1)).round().long()

    def tokens(self, codes: Tensor) -> Tensor:
        return (self.digits(codes) * self.places).sum(dim=-1)

    def codes(self, tokens: Tensor) -> Tensor:
        return self._values(tokens[..., None] // self.places % self.levels)

    def _values(self, digits: Tensor) -> Tensor:
        return digits * 2 / (self.levels - 1) - 1


class PublishedFSQ(FSQ):
    """The paper's own grid, which imported weights need.

    It includes zero, so an even number of levels reaches −1 but not 1.
    """

    def assign(self, latents: Tensor) -> Assignment:
        reach, offset = 1.001 * (self.levels - 1) / 2, (1 - self.levels % 2) / 2
        steps = reach * (latents.float() + (offset / reach).atanh()).tanh() - offset
        bounded = steps / (self.levels // 2)
        digits = self.digits(bounded)
        return Assignment(bounded, self._values(digits), (digits * self.places).sum(dim=-1))

    def digits(self, codes: Tensor) -> Tensor:
        half = self.levels // 2
        digits = (codes.float() * half).round().long() + half
        return digits.clamp_min(0).minimum(self.levels - 1)

    def _values(self, digits: Tensor) -> Tensor:
        half = self.levels // 2
        return (digits - half) / half
