"""A policy's examples: what was seen at a step, the task, and the actions that followed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from etude.data.cached import Actions, CachedField, state_of
from etude.data.corpus import Corpus
from etude.data.episode import Dataset
from etude.data.frames import LARGE, Frames
from etude.data.in_memory import InMemoryDataset
from etude.data.mixture import Mixture
from etude.data.shards import Sharded
from etude.data.windows import windows_of
from etude.families.encoded import Encoded
from etude.families.inputs import cameras_in, state_keys_in
from etude.families.policy.config import PolicySpec
from etude.families.policy.observation_encoder import Inputs
from etude.families.policy.tasks import plain_name
from etude.families.skills.chunks import chunks_at
from etude.families.skills.model import Skills
from etude.families.skills.shapes import states_for

_START = 3


@dataclass(frozen=True)
class Examples:
    """A batch."""

    inputs: Inputs
    actions: Tensor
    """(batch, length, width), in the data's units."""
    real: Tensor
    """Bool (batch, length): False where the episode's last action repeats to fill the chunk."""
    past: Tensor
    """The two actions before the chunk, (batch, 2, width). At an episode's start, its first."""
    tokens: Tensor | None
    """The chunk's, (batch, tokens)."""

    @classmethod
    def of(cls, batch: Mapping[str, Tensor], spec: PolicySpec) -> "Examples":
        actions, length = batch["actions"], spec.chunk.length
        frames = [batch[f"frames/{number}"] for number in range(len(spec.cameras))]
        state = batch.get("state", actions.new_zeros(len(actions), spec.senses.history, 0))
        tokens = batch["tokens"][:, 0] if "tokens" in batch else None
        inputs = Inputs(frames, state, batch["task"][:, 0])
        return cls(inputs, actions[:, 2:], batch["mask"][:, -length:], actions[:, :2], tokens)


def examples_of(
    corpus: Corpus, spec: PolicySpec, tasks: Sequence[str], skills: Skills | None = None
) -> InMemoryDataset:
    """One for each step. `task` counts among `tasks`, and `tokens` come with `skills`."""
    history, length = spec.senses.history, spec.chunk.length
    now = max(history - 1, 2)
    seen, present = range(now + 1 - history, now + 1), range(now, now + 1)

    def fields(dataset: Dataset) -> dict[str, CachedField]:
        found: dict[str, CachedField] = {
            "actions": Actions(dataset),
            "task": _Task(dataset, spec, tasks),
        }
        cameras = zip(cameras_in(dataset, list(spec.cameras)), spec.cameras.values(), strict=True)
        for number, (key, camera) in enumerate(cameras):
            found[f"frames/{number}"] = Frames(dataset, key, camera.size)
        if spec.state:
            found["state"] = states_for(dataset, spec.state)
        return found | ({"tokens": _Tokens(dataset, skills)} if skills else {})

    images = seen if spec.senses.image_history else present
    steps = {f"frames/{number}": images for number in range(len(spec.cameras))}
    steps |= {"actions": range(now - 2, now + length), "state": seen}
    steps |= {"task": present, "tokens": present}
    return InMemoryDataset(
        windows_of(corpus, fields, now + length, pad=(now, length - 1), steps=steps)
    )


def with_starts_repeated(examples: InMemoryDataset, times: int) -> InMemoryDataset:
    """But not where a shard or a video would be read again for those few steps."""
    shares = dict(zip(examples.parts, examples.weights, strict=True))
    for part, share in list(shares.items()):
        is_cached = sum(field.nbytes for field in part.fields.values()) <= LARGE
        if times and is_cached and not isinstance(part.dataset, Sharded):
            starts = part.first(_START)
            shares[starts] = times * share * len(starts) / len(part)
    return InMemoryDataset(Mixture(list(shares), list(shares.values()))) if times else examples


class _Task(CachedField):
    """The number of each step's task. It is too quick to be worth caching."""

    def __init__(self, dataset: Dataset, spec: PolicySpec, tasks: Sequence[str]) -> None:
        super().__init__(dataset, "tasks", list(tasks), (), np.int64)
        numbers = {plain_name(task): number for number, task in enumerate(tasks)}
        others = {name: numbers.get(plain_name(task), -1) for name, task in spec.stand_ins.items()}
        self.spec, self.numbers = spec, others | numbers

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        episode = self.dataset[index]
        if not (self.spec.subtasks and episode.task_key):
            return np.full(stop - start, self.numbers[plain_name(episode.task)])
        return np.array([self.numbers[plain_name(task)] for task in episode.tasks[start:stop]])

    def read(self, index: int, start: int, stop: int) -> np.ndarray:
        return self.compute(index, start, stop)

    def prepare(self) -> None:
        pass


class _Tokens(Encoded):
    """Those of the chunk that starts at each step, from the frozen encoder without its dropout."""

    def __init__(self, dataset: Dataset, skills: Skills) -> None:
        self.keys = state_keys_in(dataset, skills.spec.chunk.state)
        source = (dataset.action_key, self.keys, skills.describe())
        super().__init__(dataset, source, skills, (skills.spec.network.tokens,), chunk=256)

    def encode(self, index: int, start: int, stop: int) -> np.ndarray:
        episode = self.dataset[index]
        chunks = chunks_at(episode.actions, start, stop, self.model.spec.chunk.length)
        state = state_of(episode, self.keys)[start:stop] if self.keys else None
        return self.model.encode(chunks, state)
