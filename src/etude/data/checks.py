"""The checks that are cheap enough to run before every training: none decodes a frame."""

import logging
from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np

from etude.data.episode import Dataset, Episode, Problem
from etude.errors import BadSampleError, DataError

log = logging.getLogger(__name__)

Use = Literal["cameras", "actions", "state"]
EVERYTHING: tuple[Use, ...] = ("cameras", "actions", "state")

_SHOWN = 5


def sound_episodes(
    dataset: Dataset, picked: np.ndarray, uses: Collection[Use], *, drop: bool, skip: bool
) -> np.ndarray:
    """Refuse faults in the picked episodes and the keys in use, and log the lesser ones.

    Args:
        picked: Bool, (episodes,).
        drop: Leave out broken episodes instead.
        skip: Let damaged files pass, since the examples in them will be replaced.

    Returns:
        `picked`, without what was dropped.
    """
    numbers = [
        *([dataset.action_key] if "actions" in uses and dataset.action_key else []),
        *(dataset.state_keys if "state" in uses else []),
    ]
    keys = [*(dataset.cameras if "cameras" in uses else []), *numbers]
    named = {problem.episode for problem in dataset.problems}
    unpicked, invalid = set(), []
    for episode, used in zip(dataset, picked, strict=True):
        if used:
            invalid += _invalid_values(dataset, episode, keys, numbers)
        elif episode.id in named:
            unpicked.add(episode.id)

    known = [
        problem
        for problem in dataset.problems
        if problem.key in (None, *keys) and problem.episode not in unpicked
    ]
    errors = [problem for problem in known if problem.severity == "error"]
    passed = [problem for problem in errors if skip and not drop and problem.episode is not None]
    _warn([problem for problem in known if problem.severity == "warning"] + passed)
    errors = [problem for problem in errors if problem not in passed] + invalid
    if not errors:
        return picked
    if whole := [problem for problem in errors if problem.episode is None]:
        raise DataError(_listed(whole))
    if not drop:
        raise DataError(f"{_listed(errors)}\nTo go on without these, add --pick.drop-broken.")
    broken = {problem.episode for problem in errors}
    log.warning(f"Leaving out {len(broken)} broken episodes:\n{_listed(errors)}")
    return picked & np.fromiter((episode.id not in broken for episode in dataset), bool)


def _invalid_values(
    dataset: Dataset, episode: Episode, keys: list[str], numbers: list[str]
) -> Iterator[Problem]:
    def fault(key: str, cause: str) -> Problem:
        message = f"{dataset.source}, episode {episode.id}: {cause}"
        return Problem("error", message, key=key, episode=episode.id)

    for key in keys:
        if key not in episode:
            yield fault(key, f"there is no {key}.")
        elif key in numbers:
            try:
                values = np.asarray(episode[key][:])
            except BadSampleError as error:
                yield fault(key, str(error))
                continue
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                values = values.reshape(len(values), -1)
                step, dimension = np.argwhere(~np.isfinite(values))[0]
                value = "NaN" if np.isnan(values[step, dimension]) else "infinite"
                yield fault(key, f"{key} is {value} at step {step}, dimension {dimension}.")


def _warn(problems: list[Problem]) -> None:
    if problems:
        log.warning(_listed(problems))


def _listed(problems: list[Problem]) -> str:
    lines = list(dict.fromkeys(map(str, problems)))
    if len(lines) > _SHOWN:
        lines[_SHOWN:] = [f"And {len(lines) - _SHOWN:,} more, which `etude inspect` lists."]
    return "\n".join(lines)
