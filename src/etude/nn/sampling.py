"""Choosing a class from logits."""

from dataclasses import dataclass

from torch import Tensor

from etude.storage.settings import NotNegative, Positive, Settings


@dataclass(frozen=True, kw_only=True)
class Sampler(Settings):
    temperature: NotNegative[float] = 0.0
    """Divides the logits. 0 always takes the likeliest class."""
    top_k: Positive[int] | None = None
    """Draw from only this many of the likeliest classes."""

    def __call__(self, logits: Tensor, noise: Tensor) -> Tensor:
        """Logits (..., classes) to int64 (...).

        Args:
            noise: Uniform numbers from 0 to below 1, (...). The caller draws them, so that each
                row can have its own generator, whatever shares its batch.
        """
        if not self.temperature:
            return logits.argmax(dim=-1)
        if self.top_k and self.top_k < logits.shape[-1]:
            logits, classes = logits.topk(self.top_k)
            return classes.gather(-1, self(logits, noise)[..., None])[..., 0]
        # Shifted first, so that a temperature near zero cannot overflow.
        shifted = logits.float() - logits.amax(dim=-1, keepdim=True)
        cumulative = (shifted / max(self.temperature, 1e-30)).exp().cumsum(dim=-1)
        return (cumulative[..., :-1] <= noise[..., None] * cumulative[..., -1:]).sum(dim=-1)
