"""Distributions over the next token, described by a network's outputs, (..., size)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.errors import ConfigError
from etude.families.skills.config import QuantizerConfig
from etude.nn.fsq import FSQ
from etude.nn.quantizer import Quantizer
from etude.nn.sampling import Sampler

_MOST_CLASSES = 65_536
_NARROWEST = 0.1
"""The least scale of a peak, in levels."""


class Classes(nn.Module):
    """A logit for each token."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.size = vocabulary

    def surprise(self, outputs: Tensor, tokens: Tensor, quantizer: Quantizer) -> Tensor:
        """The negative log-probability of each token."""
        return -outputs.float().log_softmax(dim=-1).gather(-1, tokens[..., None])[..., 0]

    def choose(
        self, outputs: Tensor, sampler: Sampler, chance: Tensor, quantizer: Quantizer
    ) -> Tensor:
        return sampler(outputs, chance)


class Peaks(nn.Module):
    """A mixture of logistic peaks over FSQ's levels (Salimans et al. 2017).

    Its cost does not grow with the vocabulary. Choosing takes the centre of one peak, so that it
    commits to one of the demonstrated ways without repeating the demonstrations' tremor.
    """

    def __init__(self, components: int, channels: int) -> None:
        super().__init__()
        self.components, self.size = components, components * (1 + 2 * channels)

    def surprise(self, outputs: Tensor, tokens: Tensor, quantizer: Quantizer) -> Tensor:
        assert isinstance(quantizer, FSQ)
        weights, centres, log_scales = self._parts(outputs)
        codes = quantizer.codes(tokens)[..., None, :]
        digits, step = quantizer.digits(codes), 1 / (quantizer.levels // 2)
        scales = F.softplus(log_scales - 2) + _NARROWEST * step
        upper, lower = ((codes + side * step / 2 - centres) / scales for side in (1, -1))
        # log(sigmoid(upper) − sigmoid(lower)), in three terms. The outer levels take the tails.
        is_top, is_bottom = digits == quantizer.levels - 1, digits == 0
        log_chances = F.logsigmoid(upper) * ~is_top + F.logsigmoid(-lower) * ~is_bottom
        log_chances = log_chances + (-(-step / scales).expm1()).log() * ~(is_top | is_bottom)
        return -(weights.log_softmax(dim=-1) + log_chances.sum(dim=-1)).logsumexp(dim=-1)

    def choose(
        self, outputs: Tensor, sampler: Sampler, chance: Tensor, quantizer: Quantizer
    ) -> Tensor:
        weights, centres, _ = self._parts(outputs)
        peak = sampler(weights, chance)[..., None, None]
        centre = centres.gather(-2, peak.expand(*peak.shape[:-1], centres.shape[-1]))
        return quantizer.tokens(centre[..., 0, :])

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Weights' logits, (..., peaks); centres and raw scales, (..., peaks, channels)."""
        peaks = outputs.float().unflatten(-1, (self.components, -1))
        centres, log_scales = torch.chunk(peaks[..., 1:], 2, dim=-1)
        return peaks[..., 0], centres, log_scales


def token_head(components: int, quantizer: QuantizerConfig) -> Classes | Peaks:
    if components and quantizer.method == "fsq":
        return Peaks(components, quantizer.channels)
    check_vocabulary(quantizer)
    return Classes(quantizer.vocabulary)


def check_vocabulary(quantizer: QuantizerConfig) -> None:
    if quantizer.vocabulary > _MOST_CLASSES:
        raise ConfigError(
            f"These skills have {quantizer.vocabulary:,} tokens, but a transformer, or a prior "
            f"without --network.components, takes at most {_MOST_CLASSES:,}. Use skills with fewer "
            "levels, as with --parent.quantizer.levels 8 5 5 5."
        )
