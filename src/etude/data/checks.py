"""The checks that are cheap enough to run before every training: none decodes a frame."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

import numpy as np

from etude.data.episode import Dataset, Problem
from etude.data.survey import DROP_REMEDY, MOST_EPISODES, survey
from etude.errors import DataError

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
    keys = [
        *(dataset.cameras if "cameras" in uses else []),
        *([dataset.action_key] if "actions" in uses else []),
        *(dataset.state_keys if "state" in uses else []),
    ]
    if len(dataset) > MOST_EPISODES and {"actions", "state"} & {*uses}:
        dataset = survey(dataset, len(dataset))  # Opening looked at only a spread of them.
    unpicked = {dataset[place].id for place in np.flatnonzero(~picked).tolist()}
    known = [
        problem
        for problem in dataset.problems
        if problem.key in (None, *keys) and problem.episode not in unpicked
    ]
    errors: list[Problem] = []
    lesser: list[Problem] = []
    for problem in known:
        # NaNs are read without complaint, so no example would be replaced because of them.
        replaced = skip and not drop and problem.episode and problem.key in (None, *dataset.cameras)
        (lesser if problem.severity == "warning" or replaced else errors).append(problem)
    if lesser:
        log.warning(_listed(lesser))
    if not errors:
        return picked
    if whole := [problem for problem in errors if problem.episode is None]:
        raise DataError(_listed(whole))
    if not drop:
        message = _listed(errors)
        raise DataError(message if DROP_REMEDY in message else f"{message}\n{DROP_REMEDY}")
    broken = {problem.episode for problem in errors}
    causes = _listed([replace(problem, remedy="") for problem in errors])
    log.warning(f"Leaving out {len(broken)} broken episodes or shards:\n{causes}")
    return picked & np.fromiter((episode.id not in broken for episode in dataset), bool)


def _listed(problems: list[Problem]) -> str:
    lines = list(dict.fromkeys(map(str, problems)))
    if len(lines) > _SHOWN:
        lines[_SHOWN:] = [f"And {len(lines) - _SHOWN:,} more, which `etude inspect` lists."]
    return "\n".join(lines)
