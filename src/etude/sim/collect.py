"""Recording episodes."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from etude.data.recording import Recording, check_new_folder, write_lerobot
from etude.errors import ConfigError
from etude.sim.config import PaceConfig
from etude.sim.rollouts import Attempt, Expert, Player, Rollouts
from etude.sim.simulators import Rack
from etude.sim.tasks import Actor, Task, find_tasks


@dataclass(frozen=True)
class Collected:
    episodes: int
    steps: int
    successes: int


def collect_episodes(
    env: str,
    out: Path,
    count: int,
    noise: float | None = None,
    seed: int = 0,
    *,
    player: Player | None = None,
    pace: PaceConfig | None = None,
) -> Collected:
    """Record `count` episodes of each task as a new LeRobot v3.0 data set. Failures are kept.

    Args:
        noise: Standard deviation of what is added to actions, as a share of their largest size. By
            default the task's usual one for its expert, and none for another player.
        seed: With its task and number, decides each episode, whatever the count.
        player: By default the task's scripted expert.
    """
    tasks, player = find_tasks(env), player or Expert()
    if noise is None:
        noise = tasks[0].noise if isinstance(player, Expert) else 0.0
    if count < 1:
        raise ConfigError(f"--count must be 1 or more, not {count}.")
    if not 0 <= noise < math.inf:
        raise ConfigError(f"--noise must be 0 or more, not {noise}.")
    if seed < 0:
        raise ConfigError(f"--seed must be 0 or more, not {seed}.")
    check_new_folder(Path(out))
    rollouts = Rollouts(
        tasks=tasks,
        player=player,
        count=count,
        purpose="recording",
        seed=seed,
        noise=noise,
        pace=pace or PaceConfig(),
    )
    lengths, successes = [], []

    def recordings(attempts: Iterator[Attempt]) -> Iterator[Recording]:
        for attempt in attempts:
            lengths.append(len(attempt.actions))
            successes.append(bool(attempt.success))
            yield Recording(attempt.task.instruction, _columns(attempt))

    with closing(rollouts.play(in_order=True)) as attempts:
        first = next(attempts)
        episodes = recordings(chain([first], attempts))
        write_lerobot(Path(out), episodes, fps=round(first.fps), robot_type=env)
    return Collected(len(lengths), sum(lengths), sum(successes))


def play(
    simulator: gymnasium.Env[Any, Any], actor: Actor, noise: float, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """One episode in an environment that is at hand, as the columns of a recording."""
    rack, task = Rack(), Task("", "", actor)
    rack.envs[0], attempt = simulator, Attempt(task, 0, 0, rng, rng)
    rollouts = Rollouts(tasks=[task], player=Expert(), count=1, purpose="recording", noise=noise)
    rollouts.play_wave(rack, {0: attempt}, {0: simulator.action_space})
    return _columns(attempt)


def _columns(attempt: Attempt) -> dict[str, np.ndarray]:
    """Row i holds an observation, the action executed after it, and its outcome."""
    seen, outcomes = attempt.observations[:-1], attempt.outcomes
    columns = {key: np.array([observation[key] for observation in seen]) for key in seen[0]}
    columns |= {
        "action": np.array(attempt.actions),
        "next.reward": np.array([outcome.reward for outcome in outcomes], np.float32),
    }
    if attempt.success is not None:
        columns["next.success"] = np.array([bool(outcome.success) for outcome in outcomes])
    columns["next.done"] = np.array([outcome.done for outcome in outcomes])
    # LeRobot's tables hold vectors, and its videos all else.
    return {k: v.reshape(len(v), -1) if v.ndim == 3 else v for k, v in columns.items()}
