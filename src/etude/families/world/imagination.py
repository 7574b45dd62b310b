"""A batch of futures, advanced one frame at a time. Everything that imagines goes through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from etude.errors import ConfigError
from etude.families.tokenizer.pixels import to_uint8
from etude.families.world.dynamics.base import Past
from etude.families.world.networks import WorldNetworks
from etude.nn.sampling import Sampler

GREEDY = Sampler()


class First(NamedTuple):
    """The first step of each future's episode. As in `Prompt`, without the time axis."""

    frames: Sequence[np.ndarray]
    robot_state: np.ndarray


@dataclass(frozen=True)
class Prompt:
    """The true past of each future in a batch."""

    frames: Sequence[np.ndarray]
    """For each camera, uint8 (batch, p, height, width, 3) in any size."""
    actions: np.ndarray
    """Between those frames, (batch, p − 1, stride[, width])."""
    state: np.ndarray | None = None
    """At the last frame, (batch, width). Without it, no head is asked."""
    seeds: Sequence[Any] = ()
    """For sampling, one for each future, so that none depends on what shares its batch."""
    robot_state: np.ndarray | None = None
    """That of the spec at each frame, (batch, p, width). NaN, or None, where it is unknown."""
    first: First | None = None
    """By default, the earliest of `frames`."""


class Imagination:
    @torch.no_grad()
    def __init__(self, model: WorldNetworks, prompt: Prompt, sampler: Sampler = GREEDY) -> None:
        self.model, self.sampler = model, sampler
        network, (batch, count) = model.network, prompt.frames[0].shape[:2]
        if sampler.temperature and not network.noise_width:
            raise ConfigError(
                f"A {model.spec.network.architecture} model imagines one future, so it takes no "
                "temperature. An autoregressive model, such as world-base, samples."
            )
        used, state = list(network.remembered(count)), prompt.robot_state
        if state is None or not model.spec.robot_state:
            state = np.full((batch, count, sum(model.spec.robot_state.values())), np.nan)
        past = Past(
            [self._tensor(frames[:, used]) for frames in prompt.frames],
            self._tensor(prompt.actions[:, count - len(used) :]),
            self._tensor(state[:, used].astype(np.float32)),
        )
        self.memory, self.sizes = network.start(past), [each.shape[2:4] for each in prompt.frames]
        first = prompt.first or First([each[:, 0] for each in prompt.frames], state[:, 0])
        frames, state = [*map(self._tensor, first.frames)], first.robot_state.astype(np.float32)
        network.remember_first(self.memory, frames, self._tensor(state))
        generators = np.array([np.random.default_rng(s) for s in prompt.seeds or [0] * batch])
        self.own: dict[str, Any] = {"generators": generators}
        if prompt.state is not None:
            self.own["state"] = self._tensor(prompt.state)

    @property
    def codes(self) -> Tensor:
        """Of the latest frame, (batch, cameras, rows, columns, channels)."""
        return self.memory["codes"]

    @torch.no_grad()
    def advance(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """Take (batch, stride[, width]) actions. Returns what the heads predict, by label."""
        own, network = self.own, self.model.network
        noise = np.stack([g.random(network.noise_width, np.float32) for g in own["generators"]])
        summary = network.step(
            self.memory, self._tensor(actions), self.sampler, self._tensor(noise)
        )
        predicted = self.model.heads(summary, own["state"]) if "state" in own else {}
        if "state" in predicted:
            own["state"] = predicted["state"]
        return {label: values.cpu().numpy().copy() for label, values in predicted.items()}

    @torch.no_grad()
    def draw(self, rows: np.ndarray | slice = slice(None)) -> list[np.ndarray]:
        """Each camera's latest frames, uint8 (rows, height, width, 3) in the prompt's size."""
        images = self.model.network.draw(self.memory, rows, self.sizes)
        return [np.ascontiguousarray(to_uint8(camera)) for camera in images]

    def videos(self, actions: np.ndarray) -> list[np.ndarray]:
        """For each camera, the frames that follow actions of shape (batch, time, ...)."""
        steps = []
        for action in actions.swapaxes(0, 1):
            self.advance(action)
            steps.append(self.draw())
        return [np.stack(frames, axis=1) for frames in zip(*steps, strict=True)]

    def replace(self, rows: np.ndarray, other: "Imagination") -> None:
        """Start some futures anew, as those of another batch."""
        for mine, theirs in zip(self._parts(), other._parts(), strict=True):
            for name, values in theirs.items():
                mine[name][rows] = values

    def keep(self, rows: np.ndarray) -> None:
        """Go on with only some of the futures."""
        for part in self._parts():
            part |= _rows_of(part, rows)

    def _parts(self) -> list[dict[str, Any]]:
        return [self.memory, self.own]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.model.device)


def _rows_of(values: dict[str, Any], rows: np.ndarray | slice) -> dict[str, Any]:
    return {name: value[rows] for name, value in values.items()}


def continued(
    model: WorldNetworks,
    frames: Sequence[np.ndarray],
    actions: np.ndarray,
    sampler: Sampler = GREEDY,
    seed: int = 0,
    state: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Each camera's frames after the true ones, given the actions from the first of those on."""
    between = frames[0].shape[1] - 1
    seeds = [(seed, number) for number in range(len(actions))]
    prompt = Prompt(frames, actions[:, :between], seeds=seeds, robot_state=state)
    return Imagination(model, prompt, sampler).videos(actions[:, between:])
