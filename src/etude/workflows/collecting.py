"""Recording an expert or a policy in a simulator."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.recording import Recording, check_new_folder, write_lerobot
from etude.sim.config import CollectConfig
from etude.sim.env import Agent, Episode
from etude.sim.rollout import Expert, rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import Task, find_tasks
from etude.storage.home import expanded
from etude.storage.settings import override, to_plain


@dataclass
class Collected:
    folder: Path
    episodes: int = 0
    steps: int = 0
    successes: int = 0


def collect_episodes(env: str, out: str | Path, **flags: Any) -> Collected:
    """`etude collect episodes`, with its flags as keywords: `count=50, policy="runs/p"`."""
    config = override(CollectConfig(env=env, out=Path(out)), to_plain(flags))
    tasks, made = find_tasks(env), Collected(expanded(out))
    check_new_folder(made.folder)
    usual_noise = 0.0 if config.policy else tasks[0].noise
    noise = usual_noise if config.noise is None else config.noise
    simulators = Simulators(tasks, config.count, "recording", config, config.seed, noise)

    def recordings(episodes: Iterator[Episode]) -> Iterator[Recording]:
        for episode in episodes:
            made.episodes += 1
            made.steps += len(episode.outcomes)
            made.successes += bool(episode.success)
            yield Recording(episode.task.instruction, columns_of(episode))

    with closing(rollout(simulators, _agent(config, tasks), record=True)) as episodes:
        first = next(episodes)
        write_lerobot(
            made.folder, recordings(chain([first], episodes)), fps=round(first.fps), robot_type=env
        )
    return made


def columns_of(episode: Episode) -> dict[str, np.ndarray]:
    """Row i holds an observation, the action executed after it, and its outcome."""
    seen, outcomes = episode.observations[:-1], episode.outcomes
    columns = {key: np.array([observation[key] for observation in seen]) for key in seen[0]}
    columns["action"] = episode.actions
    columns["next.reward"] = np.array([outcome.reward for outcome in outcomes], np.float32)
    if episode.success is not None:
        columns["next.success"] = np.array([bool(outcome.success) for outcome in outcomes])
    columns["next.done"] = np.array([outcome.done for outcome in outcomes])
    # LeRobot's tables hold vectors, and its videos all else.
    return {k: v.reshape(len(v), -1) if v.ndim == 3 else v for k, v in columns.items()}


def _agent(config: CollectConfig, tasks: Sequence[Task]) -> Agent:
    if config.policy is None:
        task = tasks[0]
        size = (config.size, config.size) if config.size else task.image_size
        return Expert({f"observation.images.{c}": size for c in config.cameras or task.cameras})
    # An expert does not wait for torch.
    from etude.families.policy.agent import agent_of
    from etude.workflows.policies import open_policy

    agent = agent_of(open_policy(config.policy, config.device))
    agent.check_tasks(tasks, f"The policy cannot do all of {config.env}.")
    return agent
