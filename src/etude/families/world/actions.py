"""Continuous and discrete actions as a network's input."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.normalizer import Normalizer
from etude.families.world.config import ActionSpace

_FREQUENCIES = (1.0, 2.0, 4.0, 8.0)
_WIDEST_WITH_WAVES = 4
"""A narrow action is often a place in the picture, which sines pin down. On a whole robot's joint
angles they would only help to memorise episodes."""
_LARGEST_CHANGE = 6
"""In standard deviations. Jumps beyond it are too rare to learn from."""


class ActionFeatures(nn.Module):
    """Describes an action together with the one before it.

    When actions are target positions, what moves the robot is their small difference, so that is
    given too, on a scale of its own.
    """

    frequencies: Tensor

    def __init__(self, space: ActionSpace) -> None:
        super().__init__()
        self.space = space
        if space.discrete:
            self.width = 2 * space.size
            return
        self.value, self.change = Normalizer(space.size), Normalizer(space.size)
        frequencies = _FREQUENCIES if space.size <= _WIDEST_WITH_WAVES else ()
        self.register_buffer("frequencies", torch.tensor(frequencies), persistent=False)
        self.width = space.size * (3 + 4 * len(frequencies))

    def fit(self, episodes: Callable[[], Iterable[np.ndarray]]) -> None:
        """Take statistics from the training episodes' actions, in two passes."""
        if not self.space.discrete:
            self.value.fit(episodes())
            self.change.fit(np.diff(actions, axis=0) for actions in episodes())

    def forward(self, actions: Tensor) -> Tensor:
        """(batch, time, size), or (batch, time) if discrete, to (batch, time − 1, width)."""
        if self.space.discrete:
            classes = F.one_hot(actions, self.space.size).float()
            return torch.cat([classes[:, :-1], classes[:, 1:]], dim=-1)
        values = self.value(actions)
        pairs = torch.cat([values[:, :-1], values[:, 1:]], dim=-1)
        changes = self.change(actions.diff(dim=1)).clamp(-_LARGEST_CHANGE, _LARGEST_CHANGE)
        phases = (pairs[..., None] * self.frequencies).flatten(2)
        return torch.cat([pairs, changes, phases.sin(), phases.cos()], dim=-1)
