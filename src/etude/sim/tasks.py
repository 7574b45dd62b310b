"""The tasks that `--env` can name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from etude.errors import ConfigError, suggest
from etude.sim import push
from etude.sim.push_expert import push_expert

Actor = Callable[[dict[str, np.ndarray]], np.ndarray]
"""One observation to one action."""

gymnasium.register("etude/Push-v0", "etude.sim.push:PushEnv", max_episode_steps=push.MAX_STEPS)


@dataclass(frozen=True)
class Task:
    """An environment that observes under a data set's keys, and reports `info["success"]`."""

    gymnasium_id: str
    instruction: str
    expert: Actor

    def make(self) -> gymnasium.Env[Any, Any]:
        return gymnasium.make(self.gymnasium_id)


TASKS = {"push": Task("etude/Push-v0", "Push the puck onto the goal.", push_expert)}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise ConfigError(f"There is no environment {name!r}. {suggest(name, TASKS)}")
    return TASKS[name]
