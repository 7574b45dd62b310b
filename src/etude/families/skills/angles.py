"""Angles that wrap, as a wrist's does from 180° to −180°. Between those, an average is far off."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from etude.families.skills.config import Wrap

_TURNS = (2 * math.pi, 360.0, 4096.0)
"""In radians, degrees and a 12-bit encoder's ticks."""


def find_wraps(episodes: Sequence[np.ndarray]) -> tuple[Wrap, ...]:
    """The dimensions whose only large steps are whole turns. Each episode is (time, width)."""
    values = np.concatenate(episodes).astype(np.float64)
    steps = np.concatenate([np.abs(np.diff(episode, axis=0)) for episode in episodes])
    wraps = []
    for index, (column, step) in enumerate(zip(values.T, steps.T, strict=True)):
        low, high = column.min(), column.max()
        turn = next((turn for turn in _TURNS if 0.9 < (high - low) / turn < 1.001), None)
        # A velocity or a switch may also leap between its limits, but then it stays on them.
        if turn is None or np.isin(column, (low, high)).mean() > 0.2:
            continue
        start, large = -turn / 2 if low < -turn / 4 else 0.0, step[step > turn / 4]
        is_within = start - 1e-3 * turn <= low and high <= start + 1.001 * turn
        if is_within and len(large) and (large > 0.75 * turn).mean() > 0.9:
            mean = np.angle(np.exp(2j * np.pi * column / turn).mean()) * turn / (2 * np.pi)
            wraps.append(Wrap(index=index, turn=turn, start=start, mean=float(mean)))
    return tuple(wraps)


class Angles(nn.Module):
    """Adds whole turns to the wrapping dimensions of (..., width), and leaves the others alone."""

    turns: Tensor
    starts: Tensor
    means: Tensor

    def __init__(self, wraps: Sequence[Wrap], width: int) -> None:
        super().__init__()
        self.wraps, table = wraps, torch.zeros(3, width)
        for wrap in wraps:
            table[:, wrap.index] = torch.tensor([wrap.turn, wrap.start, wrap.mean])
        for name, row in zip(("turns", "starts", "means"), table, strict=True):
            self.register_buffer(name, row.clone(), persistent=False)

    def nearest(self, values: Tensor, to: Tensor) -> Tensor:
        if not self.wraps:
            return values
        turns, to = self.turns.to(values.device), to.to(values.device)
        return values + turns * ((to - values) / turns.clamp_min(1)).round()

    def unwrap(self, values: Tensor) -> Tensor:
        """Move the jump to the side that the data visits least."""
        return self.nearest(values, self.means)

    def wrap(self, values: Tensor) -> Tensor:
        """Back into the data's own interval."""
        return self.nearest(values, self.starts + self.turns / 2)
