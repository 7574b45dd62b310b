"""A round of attempts in any environment, held in memory as a policy's examples."""

from collections.abc import Sequence

import numpy as np

from etude.data.episode import Dataset
from etude.data.episode import Episode as Recorded
from etude.data.in_memory import ArrayField
from etude.data.windows import Windows
from etude.errors import DataError
from etude.families.policy.agent import PolicyAgent
from etude.families.policy.improvement.replanning import windows_like
from etude.families.policy.model import Policy
from etude.families.policy.observations import Seen
from etude.sim.env import BatchEnv, Episode
from etude.sim.keys import take
from etude.sim.rollout import rollout

_NOISE = 0.2
"""In standard deviations of the actions, or of their offsets from the state."""


class Explorer(PolicyAgent):
    """Plans twice as often as it will in use, and adds one random offset to each chunk."""

    def __init__(self, policy: Policy, batch_invariant: bool) -> None:
        super().__init__(policy, batch_invariant)
        self.execute = -(-policy.execute // 2)

    def act(self, episodes: Sequence[Episode]) -> Sequence[np.ndarray]:
        spread, shown = self.policy.chunk_scale.normalizer, self.policy.demonstrated
        size = _NOISE * (spread.scale * ~spread.constant).cpu().numpy()
        low, high = shown.low.cpu().numpy(), shown.high.cpu().numpy()
        return [
            (chunk + size * episode.rng.standard_normal(len(size), np.float32)).clip(low, high)
            for episode, chunk in zip(episodes, super().act(episodes), strict=True)
        ]


def attempt(
    env: BatchEnv, agent: PolicyAgent, max_steps: int | None, tries: int
) -> tuple[list[Recorded], float]:
    """From each start, the quickest success and one failure. Also the share of all that succeeded.

    `env` gives so many episodes of a task in a row the same start.
    """
    kept: dict[tuple[str, int, bool], Recorded] = {}
    outcomes = []
    for played in rollout(env, agent, max_steps=max_steps, record=True):
        if (won := played.success) is None:
            raise DataError(
                f"{played.task.name} never reports `success` or `is_success`, so there is nothing "
                "to improve on. Add one of them to its `info`."
            )
        successes = (n for n, outcome in enumerate(played.outcomes, 1) if outcome.success)
        length = next(successes, len(played.outcomes))
        key = played.task.name, played.number // tries, won
        if key not in kept or (won and length < len(kept[key])):
            kept[key] = Recorded(
                str(played.index), length, _columns(played, length, agent), success=won
            )
        outcomes.append(won)
    return [kept[key] for key in sorted(kept)], float(np.mean(outcomes))


def windows_from(episodes: list[Recorded], like: Windows, name: str) -> Windows:
    """Windows such as `like` has. The episodes of their `dataset` say which succeeded."""
    dataset = Dataset(source=name, format="rollouts", episodes=episodes, cameras=[], fingerprint="")
    keys = [key for key in like.fields if key in episodes[0]]
    joined = {key: np.concatenate([episode[key][:] for episode in episodes]) for key in keys}
    # Without their columns, which would double the memory.
    episodes[:] = [Recorded(e.id, len(e), {}, success=e.success) for e in episodes]
    return windows_like(like, {key: ArrayField(dataset, joined[key]) for key in keys})


def _columns(episode: Episode, length: int, agent: PolicyAgent) -> dict[str, np.ndarray]:
    """The fields of `examples_of`, for the first so many steps."""
    policy, sources = agent.policy, agent.sources[episode.task.name]
    steps = [Seen.of(take(sources, step), policy.spec) for step in episode.observations[:length]]
    seen = Seen.joined(steps, length)
    return {f"frames/{number}": frames for number, frames in enumerate(seen.frames)} | {
        "state": seen.state,
        "actions": episode.actions[:length].reshape(length, -1),
        "task": np.full(length, policy.tasks.number(agent.prompt(episode.task))),
    }
