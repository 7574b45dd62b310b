"""A world model as a `BatchEnv`: it imagines what an agent's actions do, and says who succeeds."""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from etude.families.world.imagination import GREEDY, First, Imagination, Prompt
from etude.families.world.networks import WorldNetworks
from etude.families.world.starts import Start, mirrored
from etude.nn.sampling import Sampler
from etude.sim.env import Episode, Outcome
from etude.sim.tasks import Cameras, Observation

Arrays = dict[str, np.ndarray]
"""With a leading axis of episodes."""

_MOST_EPISODES = 128
_PIXELS_AT_ONCE = 2**21
_MARGIN = 0.05
"""An action counts as out of range once it is beyond the training data's range by this share."""


class ImaginedBatch:
    """Futures of some true steps, with the state and the success that are read from them.

    Args:
        firsts: The first step of each one's episode.
    """

    @torch.no_grad()
    def __init__(
        self,
        model: WorldNetworks,
        steps: Sequence[Observation],
        firsts: Sequence[Observation],
        seeds: Any,
        sampler: Sampler,
    ) -> None:
        def joined(widths: Mapping[str, int], steps: Sequence[Observation] = steps) -> np.ndarray:
            parts = [np.stack([step[key].reshape(-1) for step in steps]) for key in widths]
            return np.concatenate([np.zeros((len(steps), 0)), *parts], axis=1).astype(np.float32)

        self.model, spec = model, model.spec
        frames = [np.stack([step[key][None] for step in steps]) for key in spec.cameras]
        dtype = np.int64 if spec.actions.discrete else np.float32
        actions = np.zeros((len(steps), 0, spec.stride, *spec.actions.shape), dtype)
        images = [np.stack([step[key] for step in firsts]) for key in spec.cameras]
        first, robot = First(images, joined(spec.robot_state, firsts)), joined(spec.robot_state)
        prompt = Prompt(frames, actions, joined(spec.state), seeds, robot[:, None], first)
        self.imagination = Imagination(model, prompt, sampler)
        self.first = model.network.encode([torch.tensor(i, device=model.device) for i in images])
        self.state = joined(spec.followed_state)
        self.probability = np.zeros(len(steps))
        """That any step so far has brought success. Above one half, an episode has succeeded."""

    def step(self, actions: np.ndarray) -> Arrays:
        """Take (batch, stride[, width]) actions. Returns what the heads predict, by label."""
        codes, classifier = self.imagination.codes, self.model.judge
        predicted = self.imagination.advance(actions)
        success, state = predicted.get("success", 0.0), predicted.get("state", self.state)
        if classifier:
            followed = self.state[:, : sum(classifier.widths.values())]
            given = (torch.tensor(part, device=self.model.device) for part in (actions, followed))
            answers = classifier.read(self.first, codes, *given)
            success, state = (answer.cpu().numpy() for answer in answers)
        if self.model.spec.robot_state:
            state = self.model.network.robot_state(self.imagination.memory).cpu().numpy()
        self.state = state.copy()
        self.probability = self.probability + (1 - self.probability) * success
        return predicted

    def observe(self, rows: Any = slice(None)) -> Arrays:
        spec = self.model.spec
        frames = dict(zip(spec.cameras, self.imagination.draw(rows), strict=True))
        return frames | split_state(self.state[rows].copy(), spec.followed_state)

    def keep(self, rows: np.ndarray) -> None:
        self.imagination.keep(rows)
        self.first, self.state = self.first[rows], self.state[rows]
        self.probability = self.probability[rows]

    def replace(self, rows: np.ndarray, other: "ImaginedBatch") -> None:
        self.imagination.replace(rows, other.imagination)
        self.first[rows], self.state[rows], self.probability[rows] = other.first, other.state, 0


@dataclass
class WorldModelEnv:
    """An episode for each start. Its metric `out_of_range` is the share of such actions."""

    model: WorldNetworks
    starts: Sequence[Start]
    sampler: Sampler = GREEDY
    seed: int = 0
    flip: str = "none"
    """How the model's data was mirrored as it was read. An agent gets frames as cameras give."""

    def __post_init__(self) -> None:
        self.stride, self.cameras = self.model.spec.stride, self.model.spec.cameras

    def batches(self) -> Generator[list[Episode], None, None]:
        pixels = sum(math.prod(self.starts[0].observation[key].shape[:2]) for key in self.cameras)
        size, fps = min(max(_PIXELS_AT_ONCE // pixels, 1), _MOST_EPISODES), self.model.frame_rate
        for first in range(0, len(self.starts), size):
            yield [
                Episode(start.task, n, n, n, np.random.default_rng([self.seed, n, 1]), fps)
                for n, start in enumerate(self.starts[first : first + size], first)
            ]

    def reset(self, episodes: Sequence[Episode], cameras: Cameras) -> None:
        starts = [self.starts[episode.index] for episode in episodes]
        steps, firsts = [s.observation for s in starts], [s.first for s in starts]
        seeds = [(self.seed, episode.index) for episode in episodes]
        self.batch = ImaginedBatch(self.model, steps, firsts, seeds, self.sampler)
        self.running = list(episodes)

    def step(self, episodes: Sequence[Episode], actions: Sequence[np.ndarray]) -> list[Outcome]:
        if len(episodes) < len(self.running):
            self.batch.keep(self._rows(episodes))
            self.running = list(episodes)
        asked, (low, high) = np.stack(actions), self.model.network.actions.bounds()
        taken = asked.clip(low, high)
        beyond = (np.abs(asked - taken) > _MARGIN * (high - low) + 1e-6).any(axis=2).mean(axis=1)
        rewards = self.batch.step(taken).get("reward", np.zeros(len(taken))).tolist()
        return [
            Outcome(taken[row], rewards[row], success, success, {"out_of_range": beyond[row]})
            for row, success in enumerate((self.batch.probability > 0.5).tolist())
        ]

    def observe(self, episodes: Sequence[Episode]) -> list[Observation]:
        return [mirrored(step, self.cameras, self.flip) for step in self._latest(episodes)]

    def render(self, episodes: Sequence[Episode]) -> list[np.ndarray | None]:
        return [step[self.cameras[0]] for step in self._latest(episodes)]

    def _latest(self, episodes: Sequence[Episode]) -> list[Observation]:
        if not episodes[0].outcomes:
            return [self.starts[episode.index].observation for episode in episodes]
        arrays = self.batch.observe(self._rows(episodes))
        return [{key: part[row] for key, part in arrays.items()} for row in range(len(episodes))]

    def _rows(self, episodes: Sequence[Episode]) -> np.ndarray:
        return np.array([self.running.index(episode) for episode in episodes])


def split_state(state: np.ndarray, widths: Mapping[str, int]) -> Arrays:
    parts = np.split(state, np.cumsum(list(widths.values()), dtype=int), axis=1)[:-1]
    return dict(zip(widths, parts, strict=True))
