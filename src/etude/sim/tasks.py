"""The tasks that `--env` can name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np

from etude.errors import ConfigError
from etude.sim import push
from etude.sim.push_expert import push_expert

Observation = dict[str, np.ndarray]
Actor = Callable[[Observation], np.ndarray]
"""One observation to one action."""
Cameras = Mapping[str, tuple[int, int]]
"""The height and width of each image that is wanted, by key."""

gymnasium.register("etude/Push-v0", "etude.sim.push:PushEnv", max_episode_steps=push.MAX_STEPS)

_ADAPTERS = ("pusht", "metaworld", "aloha", "libero")
"""The first parts of names that have a module of their own. Each has `tasks(name)`."""


@dataclass(frozen=True)
class Task:
    """An environment that observes under a data set's keys, and reports `info["success"]`.

    One that draws its cameras itself leaves them out of observations, and offers `images()`.
    """

    name: str
    instruction: str
    expert: Callable[[], Actor] | None = None
    """Makes the script for one episode."""
    adapter: Callable[..., gymnasium.Env[Any, Any]] | None = None
    """Makes the environment in place of `gymnasium.make`, with the cameras that are wanted."""
    takes_args: bool = False
    """Whether the adapter also takes `--env-args`."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """What other data sets call parts of the observation, such as `agent_pos` for `state[0:2]`."""
    synonyms: tuple[str, ...] = ()
    """What other data sets give as its instruction."""
    metrics: Mapping[str, str] = field(default_factory=dict)
    """Keys of `info` whose best in an episode is reported, and their labels."""
    noise: float = 0.3
    """What is usually added to its expert's actions, as a share of their largest size."""
    noise_memory: float = 0.8
    """Correlation between the noise of successive steps. White noise mostly cancels out."""
    cameras: tuple[str, ...] = ()
    """Those that are drawn for a recording of its expert, unless others are named."""
    image_size: tuple[int, int] = (64, 64)

    def make(self, cameras: Cameras | None = None, /, **args: Any) -> gymnasium.Env[Any, Any]:
        if args and not self.takes_args:
            raise ConfigError("--env-args is for an --env that is a Gymnasium id. Leave it out.")
        if self.adapter:
            return self.adapter(cameras or {}, **args)
        return gymnasium.make(self.name, render_mode="rgb_array")


TASKS = {"push": Task("etude/Push-v0", "Push the puck onto the goal.", lambda: push_expert)}


def find_tasks(name: str) -> list[Task]:
    """The one task, or the suite of tasks, that a name stands for."""
    if name in TASKS:
        return [TASKS[name]]
    adapter = first if (first := name.partition("/")[0]) in _ADAPTERS else "registered"
    return import_module(f"etude.sim.adapters.{adapter}").tasks(name)


def find_task(name: str) -> Task:
    first, *others = find_tasks(name)
    if others:
        raise ConfigError(f"{name} has {1 + len(others)} tasks. Name one of them.")
    return first
