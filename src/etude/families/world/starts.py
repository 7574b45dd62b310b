"""The true steps from which episodes are imagined: recorded ones, or a simulator's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TypeVar

import numpy as np

from etude.data.corpus import Corpus
from etude.data.episode import Dataset, Episode
from etude.data.frames import resize
from etude.data.pixels import FLIPPED_AXES
from etude.errors import BadSampleError, DataError
from etude.families.inputs import cameras_in, state_keys_in
from etude.families.world import shapes
from etude.families.world.config import WorldSpec
from etude.families.world.labels import Labels
from etude.sim.keys import KeyMap, as_columns, take
from etude.sim.simulators import Simulators
from etude.sim.tasks import Observation, Task

T = TypeVar("T")

_LARGEST_SIDE = 256
"""Policies see less than this, and drawing larger frames would take most of the time."""


@dataclass(frozen=True)
class Start:
    observation: Observation
    """Under the model's keys, as its data was read. The state is NaN where it is unknown."""
    first: Observation
    """The same of its episode's first step, with which the success classifier compares."""
    task: Task


@dataclass(frozen=True)
class RecordedStart(Start):
    episode: Episode
    keys: Mapping[str, str]
    steps: range
    """Of the episode, from this start to its first success, or else to its end."""
    succeeds: bool


def data_keys(dataset: Dataset, spec: WorldSpec) -> dict[str, str]:
    """What the data calls each of the model's cameras and state keys."""
    theirs = [*cameras_in(dataset, spec.cameras), *state_keys_in(dataset, spec.state)]
    followed = {key: key for key in spec.followed_state}
    return followed | dict(zip([*spec.cameras, *spec.state], theirs, strict=True))


def read_step(
    episode: Episode, keys: Mapping[str, str], spec: WorldSpec, at: int = 0
) -> Observation:
    step = {key: episode[keys[key]][at : at + 1][0] for key in spec.cameras}
    for key, width in (spec.followed_state | spec.state).items():
        values = (
            np.asarray(episode[keys[key]][at : at + 1]) if keys[key] in episode else np.zeros(0)
        )
        known = values.reshape(-1) if values.size == width else np.full(width, np.nan)
        step[key] = known.astype(np.float32)
    return step


def recorded_starts(
    corpus: Corpus, spec: WorldSpec, most: int, last: int | None = None
) -> list[RecordedStart]:
    """From each data set and each task in turn. A start that repeats another counts once.

    Args:
        last: Start only this many steps before an episode succeeds or ends.
    """
    shapes.check_suits(corpus.datasets, spec)
    starts: dict[tuple[object, ...], RecordedStart] = {}
    for dataset, index in _in_turn([_tasks_in_turn(dataset) for dataset in corpus.datasets]):
        episode, keys = dataset[index], data_keys(dataset, spec)
        try:
            labels = Labels(dataset, "success", spec.success, lenient=True)
            won = np.flatnonzero(labels.compute(index, 0, len(episode)) > 0).tolist()
            steps = range(won[0] + 1 if won else len(episode))[-(last or 0) :]
            first = sized(read_step(episode, keys, spec), spec)
            step = sized(read_step(episode, keys, spec, steps[0]), spec) if steps[0] else first
        except BadSampleError:
            if not corpus.skip_bad:
                raise
            continue
        task = _imagined(Task("", episode.task), spec)
        start = RecordedStart(step, first, task, episode, keys, steps, bool(won))
        starts.setdefault((episode.task, *(v.tobytes() for v in start.observation.values())), start)
        if len(starts) == most:
            break
    if not starts:
        raise DataError("No episode has a first frame to start from. `etude inspect` says why.")
    return list(starts.values())


def simulated_starts(simulators: Simulators, spec: WorldSpec, flip: str) -> list[Start]:
    """The first steps of their episodes, mirrored as the model's data was when it was read."""
    keys = KeyMap(spec.cameras, spec.followed_state | spec.state, spec.read.rename)
    starts, remedy = {}, "Give --env-rename NAME {key}, or leave out --same-starts."
    with closing(simulators.batches()) as batches:
        for batch in batches:
            simulators.reset(batch, spec.source_sizes())
            for episode, step in zip(batch, simulators.observe(batch), strict=True):
                task = episode.task
                sources = keys.match(as_columns(step), task.name, remedy, task.aliases)
                read = sized(mirrored(take(sources, step), spec.cameras, flip), spec)
                starts[episode.index] = Start(read, read, _imagined(task, spec))
    return [starts[index] for index in sorted(starts)]


def mirrored(step: Observation, cameras: Sequence[str], flip: str) -> Observation:
    return step | {key: np.flip(step[key], FLIPPED_AXES[flip]) for key in cameras}


def sized(step: Observation, spec: WorldSpec) -> Observation:
    sizes = spec.source_sizes(_LARGEST_SIDE)
    return step | {key: resize(step[key], size) for key, size in sizes.items()}


def _imagined(task: Task, spec: WorldSpec) -> Task:
    return Task(
        "the world model", task.instruction, aliases=spec.read.rename, synonyms=task.synonyms
    )


def _tasks_in_turn(dataset: Dataset) -> Iterator[tuple[Dataset, int]]:
    indices: dict[str, list[int]] = {}
    for index, episode in enumerate(dataset):
        if len(episode):
            indices.setdefault(episode.task, []).append(index)
    return ((dataset, index) for index in _in_turn(list(indices.values())))


def _in_turn(groups: Sequence[Iterable[T]]) -> Iterator[T]:
    return (item for item in chain.from_iterable(zip_longest(*groups)) if item is not None)
