"""Per-dimension scaling of actions and states, stored with the model."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from etude.data.survey import CONSTANT_RANGE
from etude.errors import DataError


class Normalizer(nn.Module):
    """Maps (..., width) to mean 0 and deviation 1, or for `range` onto −1…1.

    A constant dimension is shifted to 0 but not scaled, and `restore` gives back its constant.
    """

    center: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor
    constant: Tensor

    def __init__(self, width: int, mode: Literal["standard", "range"] = "standard") -> None:
        super().__init__()
        self.mode = mode
        largest = torch.finfo(torch.float32).max / 2
        for name, value in {"center": 0.0, "scale": 1.0, "low": -largest, "high": largest}.items():
            self.register_buffer(name, torch.full((width,), value))
        self.register_buffer("constant", torch.zeros(width, dtype=torch.bool))

    def fit(self, episodes: Iterable[np.ndarray]) -> None:
        """Take exact statistics over all steps of the training episodes, each (time, width)."""
        width = len(self.center)
        count, mean, squares = 0, np.zeros(width), np.zeros(width)
        low, high = np.full(width, np.inf), np.full(width, -np.inf)
        for episode in episodes:
            values = np.asarray(episode, np.float64)
            if len(values) == 0:
                continue
            # Merging centred sums (Chan et al. 1979) stays exact for values far from zero.
            shift, share = values.mean(0) - mean, len(values) / (count + len(values))
            squares += values.var(0) * len(values) + shift**2 * count * share
            mean += shift * share
            count += len(values)
            low, high = np.minimum(low, values.min(0)), np.maximum(high, values.max(0))
        if not np.isfinite(high - low).all():
            raise DataError("Cannot normalise values that are missing, NaN or infinite.")

        constant = high - low < CONSTANT_RANGE
        if self.mode == "range":
            center, scale = (high + low) / 2, (high - low) / 2
        else:
            center, scale = mean, np.sqrt(squares / count)
        scale = np.where(constant, 1.0, scale)
        fitted = {"center": center, "scale": scale, "low": low, "high": high, "constant": constant}
        self.load_state_dict({name: torch.from_numpy(value) for name, value in fitted.items()})

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.center) / self.scale

    def restore(self, values: Tensor, *, clip: bool = False) -> Tensor:
        """Back to the data's units; with `clip`, within the range of the training data."""
        restored = torch.where(self.constant, self.center, values * self.scale + self.center)
        return restored.clamp(self.low, self.high) if clip else restored
