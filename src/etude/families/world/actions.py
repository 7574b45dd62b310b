"""Continuous and discrete actions, from the user's arrays to a network's input.

All the actions between two frames go together. As tensors they are float (batch, time, stride,
width), or int64 (batch, time, stride) if discrete.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.normalizer import Normalizer
from etude.errors import DataError
from etude.families.inputs import as_array, as_floats
from etude.families.world.config import ActionSpace, WorldSpec

Episodes = Callable[[], Iterable[np.ndarray]]
"""Gives the actions of every training episode, anew at each call."""

_FREQUENCIES = (1.0, 2.0, 4.0, 8.0)
_WIDEST_WITH_WAVES = 4
"""A narrow action is often a position in the image, which sines pin down. On a whole robot's joint
angles they would only help to memorise episodes."""
_LARGEST_CHANGE = 6
"""In standard deviations. Jumps beyond it are too rare to learn from."""
_LARGEST_MULTIPLE = 1000
"""Of the training data's largest action. Far beyond it, a network overflows."""


def checked_actions(actions: ArrayLike, spec: WorldSpec, batch: tuple[int, ...] = ()) -> np.ndarray:
    """(*batch, steps, ...) as the data holds them, to (*batch, steps / stride, stride, ...)."""
    array, space = as_array(actions, "actions"), spec.actions
    if space.discrete and array.shape[len(batch) + 1 :] == (1,):
        array = array[..., 0]
    steps = array.shape[len(batch)] if array.ndim > len(batch) else -1
    if array.shape != (*batch, steps, *space.shape):
        wanted = ", ".join(map(str, (*batch, "time", *space.shape)))
        raise DataError(f"actions must have shape ({wanted}), not {array.shape}.")
    if steps % spec.stride:
        raise DataError(
            f"The model takes {spec.stride} actions from one frame to the next, so their number "
            f"must be a multiple of that, not {steps}."
        )
    array = as_floats(array, "actions")
    if space.discrete and not np.isin(array, range(space.size)).all():
        raise DataError(f"actions must be {space}, as in the training data.")
    grouped = array.reshape(*batch, steps // spec.stride, spec.stride, *space.shape)
    return grouped.astype(np.int64 if space.discrete else np.float32)


class ActionInput(nn.Module):
    """Continuous actions are normalised by `value`, which also knows their range."""

    def __init__(self, space: ActionSpace) -> None:
        super().__init__()
        self.space = space
        if not space.discrete:
            self.value = Normalizer(space.size)

    def fit(self, episodes: Episodes) -> None:
        if not self.space.discrete:
            self.value.fit(episodes())

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest continuous actions of the training data."""
        return self.value.low.cpu().numpy(), self.value.high.cpu().numpy()

    def check_scale(self, actions: np.ndarray) -> None:
        if not self.space.discrete:
            largest, usual = np.abs(actions).max(initial=0), np.abs(self.bounds()).max()
            if largest / _LARGEST_MULTIPLE > max(usual, 1):
                raise DataError(
                    f"An action is {largest:.3g} in size, but none in the training data was over "
                    f"{usual:.3g}. Give actions in the data's units."
                )


class ActionEmbedding(ActionInput):
    """One vector for a frame's actions, (batch, time, width)."""

    def __init__(self, space: ActionSpace, stride: int, width: int) -> None:
        super().__init__(space)
        self.embed = (nn.Embedding if space.discrete else nn.Linear)(stride * space.size, width)

    def forward(self, actions: Tensor) -> Tensor:
        if not self.space.discrete:
            return self.embed(self.value(actions).flatten(2))
        # Each step of the stride has its own rows of the table, so that order matters.
        offsets = self.space.size * torch.arange(actions.shape[2], device=actions.device)
        return self.embed(actions + offsets).sum(dim=2)


class ActionFeatures(ActionInput):
    """Describes a frame's actions together with the one before them, (batch, time − 1, width).

    When actions are target positions, what moves the robot is their small difference, so that is
    given too, on a scale of its own.
    """

    frequencies: Tensor

    def __init__(self, space: ActionSpace, stride: int) -> None:
        super().__init__(space)
        self.width = (stride + 1) * space.size
        if not space.discrete:
            self.change = Normalizer(space.size)
            frequencies = _FREQUENCIES if space.size <= _WIDEST_WITH_WAVES else ()
            self.register_buffer("frequencies", torch.tensor(frequencies), persistent=False)
            self.width = self.width * (1 + 2 * len(frequencies)) + stride * space.size

    def fit(self, episodes: Episodes) -> None:
        super().fit(episodes)
        if not self.space.discrete:
            self.change.fit(np.diff(actions, axis=0) for actions in episodes())

    def forward(self, actions: Tensor) -> Tensor:
        runs = torch.cat([actions[:, :-1, -1:], actions[:, 1:]], dim=2)
        if self.space.discrete:
            return F.one_hot(runs, self.space.size).flatten(2).float()
        values = self.value(runs).flatten(2)
        changes = self.change(runs.diff(dim=2)).clamp(-_LARGEST_CHANGE, _LARGEST_CHANGE)
        phases = (values[..., None] * self.frequencies).flatten(2)
        return torch.cat([values, changes.flatten(2), phases.sin(), phases.cos()], dim=-1)


class LastAction:
    """Keeps in a network's memory the action before the present ones, for `ActionFeatures`."""

    @staticmethod
    def of(between: Tensor) -> dict[str, Tensor]:
        """From the actions between a prompt's frames, of which there may be none."""
        at_rest = torch.full((len(between),), between.shape[1] == 0, device=between.device)
        return {"actions": between[:, -1:].sum(dim=1), "at_rest": at_rest}

    @staticmethod
    def joined(memory: dict[str, Tensor], actions: Tensor) -> Tensor:
        """The remembered actions and these, (batch, 2, ...), which are remembered in turn."""
        # As at the start of a training episode, the first action stands in for those before it.
        at_rest = memory["at_rest"]
        before = actions[:, :1].where(
            at_rest.view(-1, *[1] * (actions.ndim - 1)), memory["actions"]
        )
        memory |= {"actions": actions.clone(), "at_rest": torch.zeros_like(at_rest)}
        return torch.stack([before, actions], dim=1)
