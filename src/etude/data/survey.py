"""The checks that are cheap enough to run whenever a data set is opened."""

import hashlib
import math
from dataclasses import replace

import numpy as np

from etude.data.columns import Unreadable
from etude.data.episode import Dataset, Episode, spread
from etude.data.limits import check_unpacked_size
from etude.data.problems import DROP_REMEDY, Problem, counted
from etude.errors import DataError
from etude.storage.checksums import digest

CONSTANT_RANGE = 1e-4
"""A dimension that spans less than this, in the data's own units, counts as constant."""
MOST_EPISODES = 2000
_MOST_CLASSES = 4096


def survey(dataset: Dataset, most: int = MOST_EPISODES) -> Dataset:
    """Read the actions and states of up to `most` episodes, to check and to fingerprint them.

    They are a sliver of the bytes, so samples of the files would miss an edit to one of them.
    """
    problems = list(dataset.problems)
    reported = {(p.episode, p.key) for p in problems if p.severity == "error"}
    keys = [*filter(None, [dataset.action_key]), *dataset.state_keys]
    content = hashlib.sha256()
    shapes: dict[str, tuple[int, ...]] = {}
    for index in spread(len(dataset), most if keys else 0):
        episode = dataset[index]
        for key in [*dataset.cameras, *keys]:
            if {(episode.id, key), (episode.id, None)} & reported:
                continue
            if key not in episode:
                fault = f"Episode {episode.id} has no {key}. Choose other keys, or mend it."
            elif key in keys:
                fault = _check_values(episode, key, shapes, content)
            else:
                fault = _known_fault(episode, key)
            if fault:
                problems.append(Problem("error", fault, DROP_REMEDY, key, episode.id))
    fingerprint = digest(dataset.fingerprint, content.hexdigest())
    return replace(dataset, problems=problems, fingerprint=fingerprint)


def numbers_of(episode: Episode, key: str) -> np.ndarray:
    """All of a key, (time, width). A sparse file can declare more than any memory holds."""
    column = episode[key]
    check_unpacked_size(math.prod(column.shape) * column.dtype.itemsize, key)
    return np.ascontiguousarray(column[:]).reshape(len(episode), -1)


def _known_fault(episode: Episode, camera: str) -> str:
    column = episode[camera]
    return column.reason if isinstance(column, Unreadable) else ""


def _check_values(
    episode: Episode, key: str, shapes: dict[str, tuple[int, ...]], content: "hashlib._Hash"
) -> str:
    try:
        values = numbers_of(episode, key)
    except DataError as error:
        return f"Episode {episode.id}, {key}: {error}"
    content.update(values.data)
    if shapes.setdefault(key, values.shape[1:]) != values.shape[1:]:
        return (
            f"{key} is {values.shape[1]} wide in episode {episode.id}, but {shapes[key][0]} wide "
            "before it. Keep each robot's episodes in a data set of their own."
        )
    if not np.isfinite(values).all():
        faults = np.argwhere(~np.isfinite(values))
        step, dimension = faults[0]
        name = "NaN" if np.isnan(values[step, dimension]) else "infinity"
        others = f", and {counted(len(faults) - 1, 'more value is', 'more values are')} not finite"
        return (
            f"{key} holds {name} in episode {episode.id}, step {step}, dimension {dimension}"
            f"{others if len(faults) > 1 else ''}. Mend the values."
        )
    is_class = key == episode.action_key and values.dtype.kind in "iu" and values.shape[1] == 1
    if is_class and not 0 <= values.min() <= values.max() < _MOST_CLASSES:
        return (
            f"{key} runs from {values.min()} to {values.max()} in episode {episode.id}, but "
            f"integer actions are classes from 0 to {_MOST_CLASSES - 1}. If they are amounts, "
            "pass --read.discrete-actions False."
        )
    return ""
