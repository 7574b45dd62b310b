"""What all quantisers have in common.

A *latent* is an encoder's output, (..., channels). A *code* is one of the finitely many vectors
that may stand for it, and a *token* is that code's number.
"""

from typing import NamedTuple

from torch import Tensor, nn


class Assignment(NamedTuple):
    latents: Tensor
    """Float32, brought into the range of the codes."""
    nearest: Tensor
    """The code nearest to each."""
    tokens: Tensor

    @property
    def codes(self) -> Tensor:
        """The nearest codes, with gradients that pass straight through to the latents."""
        if not self.latents.requires_grad:
            return self.nearest.detach()
        return self.latents + (self.nearest - self.latents).detach()


class Quantizer(nn.Module):
    vocabulary: int

    def forward(self, latents: Tensor) -> Tensor:
        """Latents to codes."""
        return self.assign(latents).codes

    def assign(self, latents: Tensor) -> Assignment:
        raise NotImplementedError

    def tokens(self, codes: Tensor) -> Tensor:
        """(..., channels) to the nearest tokens, int64 (...)."""
        raise NotImplementedError

    def codes(self, tokens: Tensor) -> Tensor:
        """Int64 (...) to float32 (..., channels)."""
        raise NotImplementedError
