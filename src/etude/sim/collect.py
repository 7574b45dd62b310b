"""Playing episodes and recording them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from etude.data.recording import Recording, write_lerobot
from etude.errors import ConfigError
from etude.sim.tasks import Actor, find_task

_NOISE_MEMORY = 0.8
"""Correlation between the noise of successive steps. White noise would cancel out unnoticed."""


@dataclass(frozen=True)
class Collected:
    episodes: int
    steps: int
    successes: int


def collect_episodes(
    env: str, out: Path, count: int, noise: float = 0.3, seed: int = 0
) -> Collected:
    """Record a task's scripted expert as a new LeRobot v3.0 data set. Failures are kept.

    Args:
        noise: Standard deviation of the drift added to actions, as a share of their largest size.
        seed: With its number, decides each episode, whatever the count.
    """
    task = find_task(env)
    if count < 1:
        raise ConfigError(f"--count must be 1 or more, not {count}.")
    if not 0 <= noise < math.inf:
        raise ConfigError(f"--noise must be 0 or more, not {noise}.")
    if seed < 0:
        raise ConfigError(f"--seed must be 0 or more, not {seed}.")
    lengths, successes = [], []

    def recordings(simulator: gymnasium.Env[Any, Any]) -> Iterator[Recording]:
        for number in range(count):
            columns = play(simulator, task.expert, noise, np.random.default_rng([seed, number]))
            lengths.append(len(columns["action"]))
            successes.append(bool(columns["next.success"].any()))
            yield Recording(task.instruction, columns)

    with task.make() as simulator:
        fps = simulator.metadata["render_fps"]
        write_lerobot(Path(out), recordings(simulator), fps=fps, robot_type=env)
    return Collected(count, sum(lengths), sum(successes))


def play(
    simulator: gymnasium.Env[Any, Any], actor: Actor, noise: float, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """One episode. Row i holds an observation, the action executed after it, and its outcome."""
    space = simulator.action_space
    assert isinstance(space, gymnasium.spaces.Box)
    spread = noise * (space.high - space.low) / 2
    observation, _ = simulator.reset(seed=int(rng.integers(2**63)))
    drift = rng.normal(size=space.shape)
    columns = defaultdict(list)
    done = False
    while not done:
        action = (actor(observation) + spread * drift).clip(space.low, space.high)
        action = action.astype(np.float32)
        following, reward, terminated, truncated, info = simulator.step(action)
        done = terminated or truncated
        outcome = {
            "next.reward": np.float32(float(reward)),
            "next.success": info["success"],
            "next.done": done,
        }
        for key, value in {**observation, "action": action, **outcome}.items():
            columns[key].append(value)
        observation = following
        drift = _NOISE_MEMORY * drift + rng.normal(0, math.sqrt(1 - _NOISE_MEMORY**2), space.shape)
    return {key: np.array(values) for key, values in columns.items()}
