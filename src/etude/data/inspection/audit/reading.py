"""From a data set to the traces that the audit compares."""

import math
from collections.abc import Mapping

import numpy as np

from etude.data.episode import Dataset, Episode, spread
from etude.data.inspection.audit.footage import Footage
from etude.data.inspection.audit.rotations import make_continuous
from etude.data.inspection.audit.traces import Dimension, Trace, Traces
from etude.data.keys import words
from etude.data.survey import MOST_EPISODES, numbers_of

_MOST_STEPS = 1_000_000
_MOST_VALUES = 20_000_000
_SCENE_WORDS = {"object", "objects", "obj", "environment", "goal"}


def audited_episodes(dataset: Dataset) -> list[int]:
    """The indices of those whose numbers are sound: all, or an even spread of a large set."""
    keys = {None, dataset.action_key, *dataset.state_keys}
    broken = {p.episode for p in dataset.problems if p.severity == "error" and p.key in keys}
    lengths = {i: len(e) for i, e in enumerate(dataset) if len(e) and e.id not in broken}
    if not lengths:
        return []
    width = len(_dimensions(dataset, dataset[next(iter(lengths))]))
    steps = min(_MOST_STEPS, _MOST_VALUES // max(width, 1))
    sound = [index for index, length in lengths.items() if length <= steps]
    most = len(sound) * steps // max(sum(lengths[index] for index in sound), 1)
    return [sound[i] for i in spread(len(sound), min(most, MOST_EPISODES))]


def read_traces(
    dataset: Dataset, indices: list[int], footage: Mapping[str, Mapping[str, Footage]]
) -> Traces:
    """`footage` is by camera, then by episode id."""
    dimensions = _dimensions(dataset, dataset[indices[0]])
    keys = list({(d.key, d.is_action): None for d in dimensions})
    traces = []
    for episode in (dataset[index] for index in indices):
        parts = [np.empty((len(episode), 0)), *(numbers_of(episode, key) for key, _ in keys)]
        filmed = {key: each[episode.id] for key, each in footage.items() if episode.id in each}
        traces.append(Trace(episode.id, episode.task, np.hstack(parts), filmed))
    make_continuous([trace.values for trace in traces])
    return Traces(traces, dimensions, dataset.fps)


def scene_keys(dataset: Dataset) -> list[str]:
    """State keys that describe objects, which may fall and bounce, beside those of the robot."""
    keys = [key for key in dataset.state_keys if _SCENE_WORDS & {*words(key)}]
    return keys if keys != dataset.state_keys else []


def _dimensions(dataset: Dataset, episode: Episode) -> list[Dimension]:
    roles = [(key, False) for key in dataset.state_keys if key not in scene_keys(dataset)]
    # The classes of discrete actions have no distances between them.
    if dataset.action_key and episode.actions.dtype.kind == "f":
        roles.append((dataset.action_key, True))
    return [
        Dimension(key, number, name, is_action)
        for key, is_action in roles
        for number, name in enumerate(
            dataset.names.get(key) or [""] * math.prod(episode[key].shape[1:])
        )
    ]
