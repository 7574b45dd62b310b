"""A policy in a simulator, whose keys need not be those of the training data."""

import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from etude.data.keys import Selection, is_camera
from etude.errors import ConfigError, DataError
from etude.families.policy.observations import Seen
from etude.sim.rollouts import Attempt
from etude.sim.tasks import Cameras, Observation, Task

if TYPE_CHECKING:
    from etude.families.policy.model import Policy

log = logging.getLogger(__name__)

_ROWS = 8
"""Rounding depends on a batch's size, and may on the row. So there is one size, and each episode
keeps to one row."""


class PolicyPlayer:
    def __init__(self, policy: "Policy") -> None:
        self.policy, self.spec = policy, policy.spec
        self._sources: dict[str, dict[str, Selection]] = {}

    @property
    def cameras(self) -> Cameras:
        return {key: camera.source for key, camera in self.spec.cameras.items()}

    def plan(self, attempts: Sequence[Attempt]) -> Sequence[np.ndarray]:
        pages: list[dict[int, Attempt]] = []
        for attempt in attempts:
            row = attempt.place % _ROWS
            if (page := next((page for page in pages if row not in page), None)) is None:
                pages.append(page := {})
            page[row] = attempt
        chunks = {attempt: chunk for page in pages for attempt, chunk in self._plan(page).items()}
        return [chunks[attempt][: self.policy.execute] for attempt in attempts]

    def _plan(self, page: dict[int, Attempt]) -> dict[Attempt, np.ndarray]:
        prompt = self.policy.tasks.prompt_in
        asked = {row: (self._seen(a), prompt(a.task), a.mind) for row, a in page.items()}
        filler = (*next(iter(asked.values()))[:2], np.random.default_rng(0))
        rows = [asked.get(row, filler) for row in range(_ROWS)]
        chunks = self.policy.plan(*zip(*rows, strict=True))
        if not np.isfinite(chunks).all():
            raise DataError("The policy's actions are NaN. Its training must have diverged.")
        return {attempt: chunks[row] for row, attempt in page.items()}

    def _seen(self, attempt: Attempt) -> list[Seen]:
        task, recent = attempt.task, attempt.observations[-self.spec.senses.history :]
        if task.gymnasium_id not in self._sources:
            keys = [*self.spec.cameras, *self.spec.state]
            self._sources[task.gymnasium_id] = {k: self._source(k, task, recent[0]) for k in keys}
        sources = self._sources[task.gymnasium_id].items()
        return [Seen.of({k: _take(at, one) for k, at in sources}, self.spec) for one in recent]

    def _source(self, key: str, task: Task, observation: Observation) -> Selection:
        """Where a key is in an observation: by its name, another name, or else its shape alone."""
        width = self.spec.state.get(key)

        def suits(value: np.ndarray) -> bool:
            sighted = is_camera("", value.shape, value.dtype)
            return sighted if width is None else value.size == width and not sighted

        last = re.split(r"[./]", key)[-1]
        before = [old for old, new in self.spec.rename.items() if new == key]
        for name in filter(None, [*map(task.aliases.get, (key, last)), key, *before, last]):
            try:
                selection = Selection.parse(name, observation)
            except DataError:
                continue
            if suits(_take(selection, observation)):
                return selection
        alike = [name for name, value in observation.items() if suits(value)]
        widths = [*self.spec.state.values(), *(None for _ in self.spec.cameras)]
        if len(alike) == widths.count(width) == 1:
            log.info(f"Taking the environment's {alike[0]} for the policy's {key}.")
            return Selection.parse(alike[0], observation)
        has = ", ".join(f"{name} {value.shape}" for name, value in observation.items())
        raise ConfigError(
            f"The policy needs {key}{f' ({width} numbers)' if width else ''}, but "
            f"{task.gymnasium_id} observes {has}. Use the environment that its data came from."
        )


def _take(selection: Selection, observation: Observation) -> np.ndarray:
    return selection.take({key: observation[key][None] for key in selection.keys})[0]
