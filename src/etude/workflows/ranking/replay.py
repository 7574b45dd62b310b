"""Recorded actions, replayed in the world model, to test it and a policy against the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from etude.families.world.env import WorldModelEnv
from etude.families.world.starts import RecordedStart, mirrored, read_step, sized
from etude.sim.env import Agent, Episode
from etude.sim.rollout import rollout
from etude.sim.tasks import Cameras

_NEGLIGIBLE = 0.1
"""In variances of the actions. For a policy that hardly heeds what it sees."""
_MOMENTS = 4
"""Within the task's length, at which a policy is asked."""


@dataclass
class _Replay:
    """An `Agent` that takes given actions, so many at a time, and then holds the last."""

    actions: Sequence[np.ndarray]
    every: int
    history: int = 1
    cameras: Cameras = field(default_factory=dict)
    seen: list[tuple[int, Episode]] = field(default_factory=list)
    """Each time it was asked: the actions taken so far, and the episode as it stood."""

    def reset(self, episodes: Sequence[Episode]) -> None:
        self.taken = 0

    def act(self, episodes: Sequence[Episode]) -> Sequence[np.ndarray]:
        self.seen += [(self.taken, replace(e, observations=[*e.observations])) for e in episodes]
        steps, self.taken = self.taken + np.arange(self.every), self.taken + self.every
        return [self.actions[e.index].take(steps, axis=0, mode="clip") for e in episodes]


def action_gap(env: WorldModelEnv, starts: Sequence[RecordedStart], agent: Agent) -> float:
    """How far an agent's actions on imagined observations lie from those on the true ones.

    0 is as close as two of its samples for one observation, and 1 as far as for unrelated ones.
    """
    spec = env.model.spec
    every = spec.stride * max(1, task_length(starts) // (spec.stride * _MOMENTS))
    replay = _Replay([s.episode.actions[s.steps] for s in starts], every, agent.history)
    list(rollout(replace(env, starts=starts), replay, max_steps=_MOMENTS * every + 1))
    imagined, true = [], []
    for taken, episode in replay.seen:
        if 0 < taken < len((start := starts[episode.index]).steps):
            recent = start.steps[: taken + 1][-agent.history :]
            steps = (sized(read_step(start.episode, start.keys, spec, at), spec) for at in recent)
            observations = [mirrored(step, spec.cameras, env.flip) for step in steps]
            imagined.append(episode)
            true.append(replace(episode, observations=observations))
    if not true:
        return 0

    scale = env.model.network.actions.value.scale.cpu().numpy()

    def act(episodes: Sequence[Episode], seed: int) -> np.ndarray:
        seeded = [replace(e, rng=np.random.default_rng([seed, n])) for n, e in enumerate(episodes)]
        agent.reset(seeded)
        return np.stack(agent.act(seeded)) / scale

    reference, again = act(true, 0), act(true, 1)
    gap, noise = (np.square(other - reference).mean() for other in (act(imagined, 1), again))
    unrelated = 2 * reference.var(axis=0).mean()
    return float((gap - noise) / max(unrelated - noise, _NEGLIGIBLE))


def success_by_wrong_actions(
    env: WorldModelEnv, starts: Sequence[RecordedStart], steps: int
) -> float:
    """The share of late starts that succeed under the actions with which their episodes began."""
    replay = _Replay([start.episode.actions[:steps] for start in starts], env.stride * steps)
    episodes = rollout(replace(env, starts=starts), replay, max_steps=steps)
    return float(np.mean([bool(episode.success) for episode in episodes]))


def task_length(starts: Sequence[RecordedStart]) -> int:
    """The steps in which the quickest quarter succeed, or if none does, end."""
    lengths = [len(s.steps) for s in [s for s in starts if s.succeeds] or starts]
    return int(np.percentile(lengths, 25))
