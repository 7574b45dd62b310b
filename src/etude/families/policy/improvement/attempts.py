"""A round of attempts in any environment, held in memory as a policy's examples."""

import numpy as np

from etude.data.episode import Dataset
from etude.data.episode import Episode as Recorded
from etude.data.in_memory import ArrayField
from etude.data.windows import Windows
from etude.errors import DataError
from etude.families.policy.agent import PolicyAgent
from etude.families.policy.improvement.replanning import windows_like
from etude.families.policy.observations import Seen
from etude.sim.env import BatchEnv, Episode
from etude.sim.keys import take
from etude.sim.rollout import rollout


def attempt(
    env: BatchEnv, agent: PolicyAgent, max_steps: int | None, like: Windows, name: str
) -> Windows:
    """Windows such as `like` has. The episodes of their `dataset` say which succeeded."""
    episodes = []
    for played in rollout(env, agent, max_steps=max_steps, record=True):
        if played.success is None:
            raise DataError(
                f"{played.task.name} never reports `success` or `is_success`, so there is nothing "
                "to improve on. Add one of them to its `info`."
            )
        columns = _columns(played, agent)
        length = len(columns["actions"])
        episodes.append(Recorded(str(played.index), length, columns, success=played.success))
    dataset = Dataset(source=name, format="rollouts", episodes=episodes, cameras=[], fingerprint="")
    keys = [key for key in like.fields if key in episodes[0]]
    joined = {key: np.concatenate([episode[key][:] for episode in episodes]) for key in keys}
    # Without their columns, which would double the memory.
    episodes[:] = [Recorded(e.id, len(e), {}, success=e.success) for e in episodes]
    return windows_like(like, {key: ArrayField(dataset, joined[key]) for key in keys})


def _columns(episode: Episode, agent: PolicyAgent) -> dict[str, np.ndarray]:
    """The fields of `examples_of`, up to the first success."""
    policy, sources = agent.policy, agent.sources[episode.task.name]
    successes = (n for n, outcome in enumerate(episode.outcomes, 1) if outcome.success)
    length = next(successes, len(episode.outcomes))
    steps = [Seen.of(take(sources, step), policy.spec) for step in episode.observations[:length]]
    seen = Seen.joined(steps, length)
    return {f"frames/{number}": frames for number, frames in enumerate(seen.frames)} | {
        "state": seen.state,
        "actions": episode.actions[:length].reshape(length, -1),
        "task": np.full(length, policy.tasks.number(agent.prompt(episode.task))),
    }
