"""The two sides of a rollout: environments that step many episodes at once, and agents."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from etude.sim.tasks import Cameras, Observation, Task


class Outcome(NamedTuple):
    """Of one step."""

    action: np.ndarray
    """As it was executed."""
    reward: float
    done: bool
    success: bool | None
    """None if the environment does not say."""
    metrics: Mapping[str, float]


@dataclass(eq=False)
class Episode:
    """As far as it has been played."""

    task: Task
    number: int
    """Among the episodes of its task."""
    index: int
    """Among all: the first of each task, then the second, and so on."""
    row: int
    """Differs between neighbours in a batch, and depends on nothing but the episode."""
    rng: np.random.Generator
    """For the agent's samples."""
    fps: float = 0.0
    """Steps in a second."""
    frame_skip: int = 1
    """Steps from one of `frames` to the next."""
    observations: list[Observation] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    frames: list[np.ndarray] = field(default_factory=list)

    @property
    def actions(self) -> np.ndarray:
        return np.array([outcome.action for outcome in self.outcomes])

    @property
    def success(self) -> bool | None:
        """At any step. None if the environment never said."""
        said = [outcome.success for outcome in self.outcomes if outcome.success is not None]
        return any(said) if said else None


class BatchEnv(Protocol):
    """Simulators, or a world model. Results are in the order of the episodes that are given."""

    stride: int
    """Actions in a step."""

    def batches(self) -> Generator[list[Episode], None, None]:
        """All its episodes, in groups that run side by side."""

    def reset(self, episodes: Sequence[Episode], cameras: Cameras) -> None:
        """Start one of those groups."""

    def step(self, episodes: Sequence[Episode], actions: Sequence[np.ndarray]) -> list[Outcome]:
        """Each takes (stride, width) actions. An episode that is left out has ended."""

    def observe(self, episodes: Sequence[Episode]) -> list[Observation]:
        """Apart from `step`, because drawing cameras costs more than stepping."""

    def render(self, episodes: Sequence[Episode]) -> Sequence[np.ndarray | None]:
        """An image for a video, if one can be drawn."""


class Agent(Protocol):
    cameras: Cameras
    """What it needs drawn."""
    history: int
    """How many of an episode's latest observations it reads."""

    def reset(self, episodes: Sequence[Episode]) -> None:
        """These have begun, and hold their first observation."""

    def act(self, episodes: Sequence[Episode]) -> Sequence[np.ndarray]:
        """For each, the actions to execute before it is asked again, (steps, width)."""
