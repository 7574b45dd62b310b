"""The one loop in which an agent acts: for scoring, recording and ranking."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from etude.errors import ConfigError
from etude.sim.env import Agent, BatchEnv, Episode
from etude.sim.tasks import Cameras


def rollout(
    env: BatchEnv,
    agent: Agent,
    *,
    max_steps: int | None = None,
    videos: int = 0,
    record: bool = False,
) -> Generator[Episode, None, None]:
    """Every episode of `env`, once its batch has ended.

    Args:
        max_steps: The most actions in an episode, besides any limit of the environment's own.
        videos: How many episodes get `frames`.
        record: Keep the observation before and after every step. Otherwise only those that the
            agent reads are drawn, and only the latest are kept.
    """

    def observe(episodes: list[Episode], wanted: list[Episode]) -> None:
        for episode, observation in zip(wanted, env.observe(wanted) if wanted else [], strict=True):
            episode.observations.append(observation)
            if not record:
                del episode.observations[: -agent.history]
        if due := [e for e in episodes if e.index < videos and len(e.outcomes) % e.frame_skip == 0]:
            for episode, frame in zip(due, env.render(due), strict=True):
                episode.frames += [] if frame is None else [frame]

    def has_ended(episode: Episode) -> bool:
        is_late = max_steps is not None and len(episode.outcomes) * env.stride >= max_steps
        return episode.outcomes[-1].done or is_late

    with closing(env.batches()) as batches:
        for batch in batches:
            env.reset(batch, agent.cameras)
            observe(batch, batch)
            agent.reset(batch)
            queues: dict[Episode, deque[np.ndarray]] = {episode: deque() for episode in batch}
            running = batch
            while running:
                if waiting := [episode for episode in running if not queues[episode]]:
                    for episode, chunk in zip(waiting, agent.act(waiting), strict=True):
                        queues[episode].extend(np.split(chunk, len(chunk) // env.stride))
                outcomes = env.step(running, [queues[episode].popleft() for episode in running])
                for episode, outcome in zip(running, outcomes, strict=True):
                    episode.outcomes.append(outcome)
                observe(running, [e for e in running if record or len(queues[e]) < agent.history])
                running = [episode for episode in running if not has_ended(episode)]
            yield from batch


@dataclass
class Expert:
    """Each task's own script, as an `Agent`."""

    cameras: Cameras = field(default_factory=dict)
    history: int = 1

    def reset(self, episodes: Sequence[Episode]) -> None:
        self.scripts = {}
        for episode in episodes:
            if episode.task.expert is None:
                raise ConfigError(
                    f"{episode.task.name} has no scripted expert. Name a --policy to record."
                )
            self.scripts[episode] = episode.task.expert()

    def act(self, episodes: Sequence[Episode]) -> Sequence[np.ndarray]:
        return [self.scripts[episode](episode.observations[-1])[None] for episode in episodes]
