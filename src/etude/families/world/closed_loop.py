"""Episodes in which an agent acts on what a world model imagines, and the model says who won."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch

from etude.families.world.imagination import GREEDY, Imagination, Prompt
from etude.families.world.model import WorldModel
from etude.families.world.starts import Start
from etude.nn.sampling import Sampler

Observations = dict[str, np.ndarray]
"""Under the world model's keys, with a leading axis of episodes."""

_MOST_EPISODES = 128
_PIXELS_AT_ONCE = 2**21
_MARGIN = 0.05
"""An action counts as unfamiliar once it is beyond the training data's range by this share."""


class Agent(Protocol):
    @property
    def history(self) -> int:
        """How many of the latest frames it needs."""

    def plan(self, seen: Sequence[Observations], episodes: np.ndarray) -> np.ndarray:
        """The actions to take before it is asked again, (episodes, steps, width).

        Args:
            seen: The oldest first.
            episodes: Their places among the starts.
        """


@dataclass
class Imagined:
    """How one episode went."""

    chance: float = 0.0
    """That it has succeeded by now."""
    steps: int = 0
    unfamiliar: int = 0
    """Steps whose actions had to be brought back into the range of the training data."""
    frames: list[np.ndarray] = field(default_factory=list)
    """Of the first camera, if it is filmed."""

    @property
    def success(self) -> bool:
        return self.chance > 0.5


@dataclass(frozen=True, kw_only=True)
class ClosedLoop:
    model: WorldModel
    starts: Sequence[Start]
    steps: int
    """The most that an episode may take, in steps of the data."""
    sampler: Sampler = GREEDY
    seed: int = 0
    filmed: int = 0

    def play(self, agent: Agent) -> list[Imagined]:
        pixels = sum(math.prod(frame.shape[:2]) for frame in self.starts[0].frames)
        size = min(max(_PIXELS_AT_ONCE // pixels, 1), _MOST_EPISODES)
        results = [Imagined() for _ in self.starts]
        for first in range(0, len(results), size):
            self._play_batch(agent, np.arange(len(results))[first : first + size], results)
        return results

    def _play_batch(self, agent: Agent, episodes: np.ndarray, results: list[Imagined]) -> None:
        stride = self.model.spec.stride
        frames = [np.stack(c) for c in zip(*(self.starts[n].frames for n in episodes), strict=True)]
        state = np.stack([self.starts[n].state for n in episodes])
        imagination = self._begin(frames, state, episodes)
        seen: deque[Observations] = deque([self._observe(frames, state)], maxlen=agent.history)
        planned = np.zeros((len(episodes), 0, 0), np.float32)
        for number, frame in zip(episodes[episodes < self.filmed], frames[0], strict=False):
            results[number].frames.append(frame)

        for _ in range(-(-self.steps // stride)):
            if planned.shape[1] == 0:
                planned = agent.plan(seen, episodes)
            actions, planned = planned[:, :stride], planned[:, stride:]
            actions, unfamiliar = self._familiar(actions)
            chances, state = self._advance(imagination, actions, state)
            for number, chance, count in zip(episodes, chances.tolist(), unfamiliar, strict=True):
                result = results[number]
                result.chance += (1 - result.chance) * chance
                result.steps, result.unfamiliar = result.steps + stride, result.unfamiliar + count

            # Drawing costs as much as imagining, so only the frames that someone sees are drawn.
            if planned.shape[1] < agent.history * stride:
                seen.append(self._observe(imagination.draw(), state))
            if len(rows := np.flatnonzero(episodes < self.filmed)):
                for number, frame in zip(episodes[rows], imagination.draw(rows)[0], strict=True):
                    results[number].frames.append(frame)

            going = np.flatnonzero([not results[number].success for number in episodes])
            if len(going) == 0:
                return
            if len(going) < len(episodes):
                imagination.keep(going)
                episodes, planned, state = episodes[going], planned[going], state[going]
                for observations in seen:
                    observations.update({key: part[going] for key, part in observations.items()})

    def _begin(self, frames: list[np.ndarray], state: np.ndarray, rows: np.ndarray) -> Imagination:
        spec = self.model.spec
        actions = np.zeros((len(rows), 0, spec.stride, spec.actions.size), np.float32)
        seeds = [(self.seed, number) for number in rows.tolist()]
        for_heads = None if self.model.judge else state
        prompt = Prompt([part[:, None] for part in frames], actions, for_heads, seeds)
        return Imagination(self.model, prompt, self.sampler)

    def _familiar(self, actions: np.ndarray) -> tuple[np.ndarray, list[int]]:
        low, high = self.model.network.actions.bounds()
        kept = actions.clip(low, high)
        beyond = np.abs(actions - kept) > _MARGIN * (high - low) + 1e-6
        return kept, beyond.any(axis=2).sum(axis=1).tolist()

    def _advance(
        self, imagination: Imagination, actions: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each episode's chance of succeeding with these actions, and its state after them."""
        codes, judge = imagination.codes, self.model.judge
        guesses = imagination.advance(actions)
        if judge is None:
            return guesses["success"], guesses.get("state", state)
        given = (torch.tensor(part, device=self.model.device) for part in (actions, state))
        chance, after = judge.read(imagination.first, codes, *given)
        return chance.cpu().numpy(), after.cpu().numpy()

    def _observe(self, frames: list[np.ndarray], state: np.ndarray) -> Observations:
        widths = self.model.spec.followed_state
        parts = np.split(state, np.cumsum(list(widths.values()), dtype=int), axis=1)[:-1]
        return dict(zip([*self.model.spec.cameras, *widths], [*frames, *parts], strict=True))
