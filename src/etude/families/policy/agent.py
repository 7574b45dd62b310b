"""A policy as the `Agent` of a rollout, whose keys need not be those of the training data."""

from collections.abc import Sequence

import numpy as np

from etude.data.keys import Selection
from etude.errors import ConfigError, DataError
from etude.families.policy.interface import ChunkPolicy, Observation
from etude.families.policy.model import Policy
from etude.families.policy.observations import Seen
from etude.families.policy.tasks import plain_name
from etude.sim.env import Episode
from etude.sim.keys import as_columns, take
from etude.sim.tasks import Cameras, Task

_ROWS = 8
"""Rounding depends on a batch's size, and may on the row."""


def agent_of(policy: ChunkPolicy, batch_invariant: bool = True) -> "ChunkAgent":
    return (
        PolicyAgent(policy, batch_invariant) if isinstance(policy, Policy) else ChunkAgent(policy)
    )


class ChunkAgent:
    """Asks about one episode at a time. A policy that names no keys is sent all of them."""

    def __init__(self, policy: ChunkPolicy) -> None:
        self.policy, self.interface = policy, policy.interface
        self.cameras: Cameras = {key: shape[:2] for key, shape in self.interface.cameras.items()}
        self.history, self.execute = self.interface.history, self.interface.execute
        self.sources: dict[str, dict[str, Selection]] = {}

    def reset(self, episodes: Sequence[Episode]) -> None:
        remedy = "If it has another name there, give --env-rename NAME {key}."
        for task, first in ((episode.task, episode.observations[0]) for episode in episodes):
            if task.name not in self.sources:
                self.sources[task.name] = self.interface.keys.match(
                    as_columns(first), task.name, remedy, task.aliases, by_shape=first
                )

    def act(self, episodes: Sequence[Episode]) -> Sequence[np.ndarray]:
        answers = (self.policy.infer(self._steps(e), self.prompt(e.task), e.rng) for e in episodes)
        return [self._executed(answer.actions) for answer in answers]

    def check_tasks(self, tasks: Sequence[Task], refusal: str) -> None:
        """Another program refuses a task when it is asked."""

    def _executed(self, chunk: np.ndarray) -> np.ndarray:
        if not np.isfinite(chunk).all():
            raise DataError("The policy's actions are NaN. Its training must have diverged.")
        self.execute = self.execute or -(-len(chunk) // 2)
        return chunk[: self.execute]

    def _steps(self, episode: Episode) -> list[Observation]:
        sources, recent = self.sources[episode.task.name], episode.observations[-self.history :]
        return [take(sources, step) if sources else step for step in recent]

    def prompt(self, task: Task) -> str | None:
        known = self.interface.tasks
        return known[0] if len(known) == 1 else self._wording(task)

    def _wording(self, task: Task) -> str | None:
        """An environment's words for a task need not be the data's."""
        known, names = {*map(plain_name, self.interface.tasks)}, (task.instruction, *task.synonyms)
        return next((name for name in names if plain_name(name) in known), names[0]) or None


class PolicyAgent(ChunkAgent):
    """If `batch_invariant`, every batch has one size and each episode keeps to one row, so that no
    bit of an episode depends on what runs beside it."""

    policy: Policy

    def __init__(self, policy: Policy, batch_invariant: bool = True) -> None:
        super().__init__(policy)
        self.batch_invariant = batch_invariant

    def act(self, episodes: Sequence[Episode]) -> Sequence[np.ndarray]:
        if not self.batch_invariant:
            return self._plan(episodes)
        pages: list[dict[int, Episode]] = []
        for episode in episodes:
            row = episode.row % _ROWS
            if (page := next((page for page in pages if row not in page), None)) is None:
                pages.append(page := {})
            page[row] = episode
        chunks: dict[Episode, np.ndarray] = {}
        for page in pages:
            planned = self._plan([page.get(row) for row in range(_ROWS)])
            chunks |= {episode: planned[row] for row, episode in page.items()}
        return [chunks[episode] for episode in episodes]

    def check_tasks(self, tasks: Sequence[Task], refusal: str) -> None:
        """Unlike a suite's, a lone task's words need not be those of a policy's only task."""
        prompts = list(dict.fromkeys(map(self._wording, tasks)))
        try:
            self.policy.tasks.inputs(prompts if len(prompts) > 1 else [self.prompt(tasks[0])])
        except DataError as error:
            raise ConfigError(f"{refusal} {error}") from None

    def _plan(self, rows: Sequence[Episode | None]) -> list[np.ndarray]:
        """An empty row repeats another, and draws from no episode's generator."""
        asked = {e: (self._seen(e), self.prompt(e.task), e.rng) for e in rows if e}
        filler = (*next(iter(asked.values()))[:2], np.random.default_rng(0))
        chunks = self.policy.plan(*zip(*(asked[e] if e else filler for e in rows), strict=True))
        return [self._executed(chunk) for chunk in chunks]

    def _seen(self, episode: Episode) -> list[Seen]:
        return [Seen.of(step, self.policy.spec) for step in self._steps(episode)]
