"""The true first steps from which episodes are imagined: recorded ones, or a simulator's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TypeVar

import numpy as np

from etude.data.corpus import Corpus
from etude.data.episode import Dataset, Episode
from etude.data.frames import resize
from etude.data.keys import Selection
from etude.errors import BadSampleError, ConfigError, DataError
from etude.families.world import shapes
from etude.families.world.config import WorldSpec
from etude.sim.config import PaceConfig
from etude.sim.rollouts import Attempt, Rollouts
from etude.sim.tasks import Cameras, Task

T = TypeVar("T")

_LARGEST_SIDE = 256
"""Policies see less than this, and drawing larger frames would take most of the time."""


@dataclass(frozen=True)
class Start:
    frames: list[np.ndarray]
    """For each of the model's cameras, uint8 (height, width, 3), as its data was read."""
    state: np.ndarray
    """Float32 (width,): the keys that the model follows, side by side. NaN where unknown."""
    task: str


def recorded_starts(corpus: Corpus, spec: WorldSpec, most: int) -> list[Start]:
    """From each data set and each task in turn. A start that repeats another counts once."""
    shapes.check_suits(corpus.datasets, spec)
    starts: dict[tuple[object, ...], Start] = {}
    for dataset, episode in _in_turn([_tasks_in_turn(dataset) for dataset in corpus.datasets]):
        try:
            frames = [episode[key][:1][0] for key in shapes.cameras_in(dataset, spec.cameras)]
        except BadSampleError:
            if not corpus.skip_bad:
                raise
            continue
        state = {key: _first(episode, key, width) for key, width in spec.followed_state.items()}
        start = _start(frames, state, episode.task, spec)
        key = (start.task, start.state.tobytes(), *(frame.tobytes() for frame in start.frames))
        starts.setdefault(key, start)
        if len(starts) == most:
            break
    if not starts:
        raise DataError("No episode has a first frame to start from. `etude inspect` says why.")
    return list(starts.values())


def simulated_starts(
    tasks: Sequence[Task], spec: WorldSpec, count: int, seed: int, pace: PaceConfig
) -> list[Start]:
    """Those that `etude eval --env` scores: the first of each task, then the second, and so on.

    The frames are as the simulator gives them, which is how a policy is given live ones.
    """
    idle = _Idle(dict.fromkeys(spec.cameras, spec.tokenizer.source_size), spec.actions.size)
    rollouts = Rollouts(
        tasks=tasks, player=idle, count=count, purpose="scoring", seed=seed, step_limit=1, pace=pace
    )
    starts = []
    for attempt in sorted(rollouts.play(), key=lambda a: (a.number, tasks.index(a.task))):
        frames = [_observed(attempt, key, spec) for key in spec.cameras]
        state = {key: _observed(attempt, key, spec) for key in spec.followed_state}
        if (found := {key: part.size for key, part in state.items()}) != spec.followed_state:
            raise ConfigError(
                f"The world model follows a state of the widths {spec.followed_state}, but that of "
                f"{attempt.task.gymnasium_id} has {found}. Leave out --same-starts."
            )
        starts.append(_start(frames, state, attempt.task.instruction, spec))
    return starts


@dataclass(frozen=True)
class _Idle:
    cameras: Cameras
    width: int

    def plan(self, attempts: Sequence[Attempt]) -> Sequence[np.ndarray]:
        return [np.zeros((1, self.width), np.float32) for _ in attempts]


def _observed(attempt: Attempt, key: str, spec: WorldSpec) -> np.ndarray:
    observation = {name: value[None] for name, value in attempt.observations[0].items()}
    before = [old for old, new in spec.read.rename.items() if new == key]
    for name in filter(None, [attempt.task.aliases.get(key), key, *before]):
        try:
            return Selection.parse(name, observation).take(observation)[0]
        except DataError:
            continue
    raise ConfigError(
        f"The world model needs {key}, but {attempt.task.gymnasium_id} observes "
        f"{', '.join(observation)}. Leave out --same-starts."
    )


def _start(
    frames: Sequence[np.ndarray], state: Mapping[str, np.ndarray], task: str, spec: WorldSpec
) -> Start:
    source = np.array(spec.tokenizer.source_size)
    height, width = np.ceil(source * min(1, _LARGEST_SIDE / source.max())).astype(int).tolist()
    joined = np.concatenate([np.zeros(0), *(part.reshape(-1) for part in state.values())])
    return Start([resize(f, (height, width)) for f in frames], joined.astype(np.float32), task)


def _first(episode: Episode, key: str, width: int) -> np.ndarray:
    values = np.asarray(episode[key][:1]) if key in episode else np.zeros(0)
    return values if values.size == width else np.full(width, np.nan)


def _tasks_in_turn(dataset: Dataset) -> Iterator[tuple[Dataset, Episode]]:
    places: dict[str, list[int]] = {}
    for place, episode in enumerate(dataset):
        if len(episode):
            places.setdefault(episode.task, []).append(place)
    return ((dataset, dataset[place]) for place in _in_turn(list(places.values())))


def _in_turn(groups: Sequence[Iterable[T]]) -> Iterator[T]:
    return (item for item in chain.from_iterable(zip_longest(*groups)) if item is not None)
