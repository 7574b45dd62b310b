"""From a head's distribution to an interval that holds the truth as often as it says.

A head is too sure of itself on objects that it never saw. One temperature mends that, fitted on
objects that were set aside. An image that tells little keeps its wider distribution, and one
that is unlike any in training has its interval stretched.
"""

import torch
from torch import Tensor, nn

from etude.families.elevation.config import COVERAGE
from etude.families.elevation.heads import Answer, quantile

_TEMPERATURES = (0.25, 64.0)
_HALVINGS = 16
_FAMILIAR = 0.75
"""The share of the calibration views whose intervals are not stretched."""


class Calibration(nn.Module):
    temperature: Tensor
    objects: Tensor
    """How many it was fitted on, a group counting as one. 0 if it never was."""
    limits: Tensor
    """The lowest and the highest elevation in training, which an interval stays within."""
    typical: Tensor
    """The median elevation in training: the baseline's answer."""
    half_width: Tensor
    """Of the baseline's interval, which is the same for every image, and fitted like ours."""

    def __init__(self, span: tuple[float, float]) -> None:
        super().__init__()
        self.span = span
        values = {"temperature": 1.0, "objects": 0, "typical": 0.0, "half_width": 0.0}
        for name, value in (values | {"limits": [float(end) for end in span]}).items():
            self.register_buffer(name, torch.tensor(value))

    @property
    def is_fitted(self) -> bool:
        return bool(self.objects)

    def forward(self, answer: Answer, temperature: float | None = None) -> Tensor:
        """The interval, (batch, 2). It always holds the answer itself.

        Until a temperature is fitted it spans all of `limits`, since the head's own is too narrow.
        """
        logits, tail = answer.logits / (temperature or self.temperature), (1 - COVERAGE) / 2
        ends = [quantile(logits, level, self.span) for level in (tail, 1 - tail)]
        if temperature is None:
            ends = [end.where(self.objects > 0, self.limits[n]) for n, end in enumerate(ends)]
        return self._around(answer.degrees, *ends)

    def whole(self, degrees: Tensor) -> Tensor:
        """The interval that claims nothing."""
        return self._around(degrees, *self.limits)

    def constant(self, degrees: Tensor) -> Tensor:
        """The baseline's interval around the same answers."""
        return self._around(degrees, degrees - self.half_width, degrees + self.half_width)

    def fitted(self, answer: Answer, labels: Tensor, groups: Tensor) -> dict[str, Tensor]:
        """New values for the buffers.

        Args:
            groups: The number of each view's group. Every group counts alike, since ten
                near-identical cups say no more about new objects than one does.
        """
        _, owners, counts = groups.unique(return_inverse=True, return_counts=True)
        weights = 1 / (counts[owners] * len(counts))
        # No temperature reaches a label beyond the head's bins.
        weights = weights * ((labels >= self.span[0]) & (labels <= self.span[1]))
        if not weights.any():
            return {}
        needed = COVERAGE * weights.sum()

        cold, hot = _TEMPERATURES
        for _ in range(_HALVINGS):
            middle = (cold * hot) ** 0.5
            is_enough = (weights * holds(self(answer, middle), labels)).sum() >= needed
            cold, hot = (cold, middle) if is_enough else (middle, hot)
        errors, order = (answer.degrees - labels).abs().sort()
        half_width = errors[(weights[order].cpu().cumsum(dim=0) < needed.item()).sum()]
        values = {"temperature": hot, "objects": len(counts), "half_width": half_width.item()}
        return {name: torch.tensor(value) for name, value in values.items()}

    def _around(self, degrees: Tensor, low: Tensor, high: Tensor) -> Tensor:
        low, high = low.maximum(self.limits[0]), high.minimum(self.limits[1])
        return torch.stack([low.minimum(degrees), high.maximum(degrees)], dim=1)


class WideningCalibration(Calibration):
    """For a head that measures novelty."""

    familiar: Tensor
    """The novelty up to which an interval is left as it is."""

    def __init__(self, span: tuple[float, float]) -> None:
        super().__init__(span)
        self.register_buffer("familiar", torch.tensor(1.0))

    def forward(self, answer: Answer, temperature: float | None = None) -> Tensor:
        intervals, degrees = super().forward(answer, temperature), answer.degrees[:, None]
        if temperature is not None or answer.novelty is None:
            return intervals
        stretch = (answer.novelty / self.familiar).clamp(min=1)[:, None]
        return self._around(answer.degrees, *(degrees + stretch * (intervals - degrees)).T)

    def fitted(self, answer: Answer, labels: Tensor, groups: Tensor) -> dict[str, Tensor]:
        assert answer.novelty is not None
        familiar = answer.novelty.cpu().quantile(_FAMILIAR).clamp(min=1e-6)
        return super().fitted(answer, labels, groups) | {"familiar": familiar}


def holds(intervals: Tensor, labels: Tensor) -> Tensor:
    return (intervals[:, 0] <= labels) & (labels <= intervals[:, 1])


def interval_score(intervals: Tensor, labels: Tensor) -> Tensor:
    """The width, plus 20 times any miss (Gneiting and Raftery 2007, eq. 43). Lower is better."""
    low, high = intervals.unbind(dim=1)
    return high - low + 2 / (1 - COVERAGE) * ((low - labels).relu() + (labels - high).relu())
