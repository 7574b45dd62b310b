"""Playing many episodes side by side, each the same whatever shares its batch."""

import math
import os
import zlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from gymnasium.spaces import Box

from etude.errors import ConfigError
from etude.sim.config import PaceConfig
from etude.sim.simulators import Outcome, Rack, Racks, simulators
from etude.sim.tasks import Cameras, Observation, Task

Purpose = Literal["recording", "validation", "scoring"]
"""Each has layouts of its own, so that no policy is scored where it was trained or chosen."""
_STREAMS: tuple[Purpose, ...] = ("recording", "validation", "scoring")

_VIDEO_FPS = 10
"""Faster environments have only some of their steps drawn."""


@dataclass(eq=False)
class Attempt:
    """One episode, as far as it has been played."""

    task: Task
    number: int
    """Among the episodes of its task."""
    place: int
    """A number that differs between neighbours, and depends on nothing but the episode."""
    world: np.random.Generator
    """Decides the layout, and the noise on the actions."""
    mind: np.random.Generator
    """For the player's own choices."""
    filmed: bool = False
    fps: float = 0.0
    observations: list[Observation] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)
    """Action i was executed after observation i, and led to outcome i."""
    outcomes: list[Outcome] = field(default_factory=list)
    frames: list[np.ndarray] = field(default_factory=list)
    planned: deque[np.ndarray] = field(default_factory=deque)
    drift: np.ndarray | float = 0.0

    @property
    def success(self) -> bool | None:
        """At any step. None if the environment never said."""
        said = [outcome.success for outcome in self.outcomes if outcome.success is not None]
        return any(said) if said else None

    @property
    def steps_per_frame(self) -> int:
        return max(1, round(self.fps / _VIDEO_FPS))

    def see(self, outcome: Outcome) -> None:
        self.observations.append(outcome.observation)
        if outcome.frame is not None:
            self.frames.append(outcome.frame)

    def disturb(self, space: Box, noise: float) -> np.ndarray:
        """Take the next planned action, and add noise that drifts from step to step."""
        memory = self.task.noise_memory if self.actions else 0.0
        self.drift = memory * self.drift + self.world.normal(
            0, math.sqrt(1 - memory**2), space.shape
        )
        action = self.planned.popleft()
        if action.size != math.prod(space.shape):
            raise ConfigError(
                f"The policy's actions are {action.size} wide, but those of "
                f"{self.task.gymnasium_id} are {math.prod(space.shape)}. "
                "Use the environment that its data came from."
            )
        action = action.reshape(space.shape)
        if noise:
            size = np.where(np.isfinite(space.high - space.low), (space.high - space.low) / 2, 1)
            action = action + noise * size * self.drift
        self.actions.append(action.clip(space.low, space.high).astype(np.float32))
        return self.actions[-1]


class Player(Protocol):
    @property
    def cameras(self) -> Cameras:
        """What it needs drawn."""

    def plan(self, attempts: Sequence[Attempt]) -> Sequence[np.ndarray]:
        """For each, the actions to execute before it is asked again, (steps, width)."""


@dataclass(frozen=True)
class Expert:
    """Each task's own script."""

    cameras: Cameras = field(default_factory=dict)

    def plan(self, attempts: Sequence[Attempt]) -> Sequence[np.ndarray]:
        return [self._act(attempt)[None] for attempt in attempts]

    def _act(self, attempt: Attempt) -> np.ndarray:
        if attempt.task.expert is None:
            raise ConfigError(
                f"{attempt.task.gymnasium_id} has no scripted expert. Name a --policy to record."
            )
        return attempt.task.expert(attempt.observations[-1])


@dataclass(frozen=True, kw_only=True)
class Rollouts:
    tasks: Sequence[Task]
    player: Player
    count: int
    """Episodes of each task."""
    purpose: Purpose
    seed: int = 0
    noise: float = 0.0
    """Standard deviation of what is added to actions, as a share of their largest size."""
    filmed: int = 0
    """How many episodes to draw frames of: the first of each task, then the second, and so on."""
    step_limit: int | None = None
    """By default the environment's own."""
    pace: PaceConfig = PaceConfig()

    def play(self, *, in_order: bool = False) -> Generator[Attempt, None, None]:
        """Every episode, once it has ended.

        Args:
            in_order: Finish each task before the next. This makes more environments.
        """
        at_once = 1 if in_order else self.pace.parallel
        with simulators(self._workers()) as rack:
            for first in range(0, len(self.tasks), at_once):
                yield from self._play_tasks(rack, range(len(self.tasks))[first : first + at_once])

    def _workers(self) -> int:
        slots = min(self.pace.parallel, self.count * len(self.tasks))
        if self.pace.workers is not None:
            return min(self.pace.workers, slots)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        # The built-in task takes less time than passing its pictures between processes would.
        wanted = min(cores or 1, slots) if self.tasks[0].adapter else 0
        return wanted if wanted > 1 else 0

    def _play_tasks(self, rack: Rack | Racks, indices: range) -> Iterator[Attempt]:
        """A slot keeps its task, since an environment can take seconds to make."""
        copies = min(self.pace.parallel // len(indices), self.count)
        held = [self.tasks[index] for index in indices] * copies
        made = rack.call("make", {n: (task, self.player.cameras) for n, task in enumerate(held)})
        for first in range(0, self.count, copies):
            numbers = range(self.count)[first : first + copies]
            wave = [self._attempt(index, number) for number in numbers for index in indices]
            for slot, attempt in enumerate(wave):
                attempt.fps = made[slot][1]
            self.play_wave(rack, dict(enumerate(wave)), {n: made[n][0] for n in made})
            yield from wave

    def _attempt(self, index: int, number: int) -> Attempt:
        task = self.tasks[index]
        # An episode is the same in every suite that has its task.
        name = zlib.crc32(task.gymnasium_id.encode()) if task.adapter else 0
        key = [self.seed, number, name, _STREAMS.index(self.purpose)]
        generators = np.random.default_rng(key), np.random.default_rng([*key, 1])
        filmed = number * len(self.tasks) + index < self.filmed
        return Attempt(task, number, index + number, *generators, filmed)

    def play_wave(
        self, rack: Rack | Racks, playing: dict[int, Attempt], spaces: dict[int, Any]
    ) -> None:
        """Play some episodes to their ends. Both dictionaries go by the rack's slots."""
        starts = {slot: self._start(attempt) for slot, attempt in playing.items()}
        for slot, outcome in rack.call("reset", starts).items():
            playing[slot].see(outcome)
        while playing:
            if waiting := [attempt for attempt in playing.values() if not attempt.planned]:
                for attempt, actions in zip(waiting, self.player.plan(waiting), strict=True):
                    attempt.planned.extend(actions)
            steps = {}
            for slot, attempt in playing.items():
                action = attempt.disturb(spaces[slot], self.noise)
                is_due = len(attempt.actions) % attempt.steps_per_frame == 0
                steps[slot] = (action, attempt.filmed and is_due)
            for slot, outcome in rack.call("step", steps).items():
                playing[slot].outcomes.append(outcome)
                playing[slot].see(outcome)
                if outcome.done or len(playing[slot].actions) == self.step_limit:
                    del playing[slot]

    def _start(self, attempt: Attempt) -> tuple[int, dict[str, Any], bool]:
        # A benchmark that has fixed initial states keeps them for scoring.
        options = {"episode": attempt.number} if self.purpose == "scoring" else {}
        return int(attempt.world.integers(2**63)), options, attempt.filmed
