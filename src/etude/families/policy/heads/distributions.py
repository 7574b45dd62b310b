"""Distributions over the next token, described by a network's outputs, (..., size)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from etude.nn.fsq import FSQ
from etude.nn.sampling import Sampler

_NARROWEST = 0.1
"""The least scale of a component, in levels."""


class Categorical:
    """A logit for each token."""

    def __init__(self, vocabulary: int) -> None:
        self.size = vocabulary

    def nll(self, outputs: Tensor, tokens: Tensor) -> Tensor:
        return -outputs.float().log_softmax(dim=-1).gather(-1, tokens[..., None])[..., 0]

    def sample(self, outputs: Tensor, noise: Tensor, sampler: Sampler) -> Tensor:
        return sampler(outputs, noise)


class LogisticMixture:
    """A discretised mixture of logistics over FSQ's levels (Salimans et al. 2017).

    Its cost does not grow with the vocabulary. A sample is the mean of one component, so that it
    commits to one of the demonstrated modes without repeating the demonstrations' tremor.
    """

    def __init__(self, components: int, quantizer: FSQ) -> None:
        self.components, self.quantizer = components, quantizer
        self.size = components * (1 + 2 * len(quantizer.levels))

    def nll(self, outputs: Tensor, tokens: Tensor) -> Tensor:
        quantizer, (logits, means, log_scales) = self.quantizer, self._parts(outputs)
        codes = quantizer.codes(tokens)[..., None, :]
        digits, step = quantizer.digits(codes), 1 / (quantizer.levels // 2)
        scales = F.softplus(log_scales - 2) + _NARROWEST * step
        upper, lower = ((codes + side * step / 2 - means) / scales for side in (1, -1))
        # log(sigmoid(upper) − sigmoid(lower)), in three terms. The outer levels take the tails.
        is_top, is_bottom = digits == quantizer.levels - 1, digits == 0
        log_probs = F.logsigmoid(upper) * ~is_top + F.logsigmoid(-lower) * ~is_bottom
        log_probs = log_probs + (-(-step / scales).expm1()).log() * ~(is_top | is_bottom)
        return -(logits.log_softmax(dim=-1) + log_probs.sum(dim=-1)).logsumexp(dim=-1)

    def sample(self, outputs: Tensor, noise: Tensor, sampler: Sampler) -> Tensor:
        logits, means, _ = self._parts(outputs)
        chosen = sampler(logits, noise)[..., None, None]
        mean = means.gather(-2, chosen.expand(*chosen.shape[:-1], means.shape[-1]))
        return self.quantizer.tokens(mean[..., 0, :])

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, (..., components); means and raw scales, (..., components, channels)."""
        mixture = outputs.float().unflatten(-1, (self.components, -1))
        means, log_scales = torch.chunk(mixture[..., 1:], 2, dim=-1)
        return mixture[..., 0], means, log_scales
