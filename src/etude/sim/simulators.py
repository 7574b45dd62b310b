"""Simulators as a `BatchEnv`. Each episode is the same whatever shares its batch."""

import math
import zlib
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from etude.data.spare_cores import cores
from etude.errors import ConfigError, suggest
from etude.sim.config import SimConfig
from etude.sim.env import Episode, Outcome
from etude.sim.tasks import Cameras, Observation, Task
from etude.sim.workers import Workers

Purpose = Literal["recording", "validation", "scoring"]
"""Each has layouts of its own, so that no policy is scored where it was trained or chosen."""

_VIDEO_FPS = 10
"""Faster environments have only some of their steps drawn."""


@dataclass
class Simulators:
    tasks: Sequence[Task]
    count: int
    """Episodes of each task."""
    purpose: Purpose
    config: SimConfig = SimConfig()
    seed: int = 0
    noise: float = 0.0
    """Standard deviation of what is added to actions, as a share of their largest size."""
    tries: int = 1
    """So many episodes of a task in a row start alike."""
    stride: int = 1

    def batches(self) -> Generator[list[Episode], None, None]:
        """A slot keeps its task from batch to batch, since making a simulator can take seconds."""
        # A recording finishes each task before the next.
        at_once = 1 if self.purpose == "recording" else self.config.parallel
        make = partial(Simulator, self.config.env_args, self.config.env_rename, self.noise)
        with closing(Workers(make, self._workers())) as self.pool:
            for first in range(0, len(self.tasks), at_once):
                indices = range(len(self.tasks))[first : first + at_once]
                copies = self.config.parallel // len(indices)
                for start in range(0, self.count, copies):
                    numbers = range(self.count)[start : start + copies]
                    yield [self._episode(index, number) for number in numbers for index in indices]

    def reset(self, episodes: Sequence[Episode], cameras: Cameras) -> None:
        self.slots = {episode: slot for slot, episode in enumerate(episodes)}
        seeds = [self._seed(episode.task, episode.number // self.tries) for episode in episodes]
        # A benchmark that has fixed initial states keeps them for scoring.
        options = [{"episode": e.number} if self.purpose == "scoring" else {} for e in episodes]
        starts = [(e.task, cameras, seeds[n], options[n]) for n, e in enumerate(episodes)]
        for episode, fps in zip(episodes, self._call("reset", episodes, starts), strict=True):
            episode.fps, episode.frame_skip = fps, max(1, round(fps / _VIDEO_FPS))

    def step(self, episodes: Sequence[Episode], actions: Sequence[np.ndarray]) -> list[Outcome]:
        outcomes = self._call("step", episodes, [(action,) for action in actions])
        return [
            outcome._replace(done=outcome.done or len(e.outcomes) + 1 == self.config.max_steps)
            for e, outcome in zip(episodes, outcomes, strict=True)
        ]

    def observe(self, episodes: Sequence[Episode]) -> list[Observation]:
        return self._call("observe", episodes, [()] * len(episodes))

    def render(self, episodes: Sequence[Episode]) -> list[np.ndarray | None]:
        return self._call("render", episodes, [()] * len(episodes))

    def _call(self, method: str, episodes: Sequence[Episode], arguments: Sequence[Any]) -> Any:
        slots = [self.slots[episode] for episode in episodes]
        return self.pool.call(method, dict(zip(slots, arguments, strict=True)))

    def _episode(self, index: int, number: int) -> Episode:
        rng = np.random.default_rng([*self._seed(self.tasks[index], number), 1])
        return Episode(
            self.tasks[index], number, number * len(self.tasks) + index, number + index, rng
        )

    def _seed(self, task: Task, number: int) -> list[int]:
        """An episode is the same in every suite that has its task."""
        name = zlib.crc32(task.name.encode()) if task.adapter else 0
        return [self.seed, number, name, get_args(Purpose).index(self.purpose)]

    def _workers(self) -> int:
        slots = min(self.config.parallel, self.count * len(self.tasks))
        if self.config.workers is not None:
            return min(self.config.workers, slots)
        # The built-in task takes less time than passing its images between processes would.
        wanted = min(cores(), slots) if self.tasks[0].adapter else 0
        return wanted if wanted > 1 else 0


class Simulator:
    """One slot of the batch, in whichever process runs it."""

    def __init__(self, args: Mapping[str, Any], rename: Mapping[str, str], noise: float) -> None:
        self.args, self.rename, self.noise = args, rename, noise
        self.task: Task | None = None

    def reset(
        self, task: Task, cameras: Cameras, seed: list[int], options: dict[str, int]
    ) -> float:
        """Returns the steps in a second."""
        if self.task is None or self.task.name != task.name:
            self.close()
            theirs = {new: old for old, new in self.rename.items()}
            cameras = {theirs.get(key, key): size for key, size in cameras.items()}
            self.env, self.task = task.make(cameras, **self.args), task
        self.rng = np.random.default_rng(seed)
        self.drift: np.ndarray | None = None
        self.latest, _ = self.env.reset(seed=int(self.rng.integers(2**63)), options=options)
        return self.env.metadata.get("render_fps") or 30

    def step(self, action: np.ndarray) -> Outcome:
        assert self.task
        space: Any = self.env.action_space
        if action.size != math.prod(space.shape):
            raise ConfigError(
                f"The policy's actions are {action.size} wide, but those of {self.task.name} are "
                f"{math.prod(space.shape)}. Use the environment that its data came from."
            )
        action = action.reshape(space.shape)
        if self.noise:
            drift, memory = (0, 0) if self.drift is None else (self.drift, self.task.noise_memory)
            self.drift = memory * drift + self.rng.normal(0, math.sqrt(1 - memory**2), space.shape)
            size = np.where(np.isfinite(space.high - space.low), (space.high - space.low) / 2, 1)
            # Only the noise is kept within the space, since some environments declare a wrong one.
            low, high = np.minimum(space.low, action), np.maximum(space.high, action)
            action = (action + self.noise * size * self.drift).clip(low, high)
        action = action.astype(np.float32)
        self.latest, reward, terminated, truncated, info = self.env.step(action)
        success = bool(info["success"]) if "success" in info else None
        metrics = {key: float(info[key]) for key in self.task.metrics}
        return Outcome(action, float(reward), bool(terminated or truncated), success, metrics)

    def observe(self) -> Observation:
        values = getattr(self.env, "images", dict)() | self.latest
        for key in self.rename.keys() - values:
            raise ConfigError(f"--env-rename: there is no key {key!r}. {suggest(key, values)}")
        kept = {key: value for key, value in values.items() if key not in self.rename}
        return kept | {new: values[old] for old, new in self.rename.items()}

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if self.task:
            self.task = None
            self.env.close()
