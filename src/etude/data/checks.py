"""The checks that are cheap enough to run before every training: none decodes a frame."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from etude.data.choices import all_keys
from etude.data.config import PickConfig
from etude.data.episode import Dataset
from etude.data.problems import DROP_REMEDY, Problem, counted
from etude.data.survey import MOST_EPISODES, survey
from etude.errors import DataError

log = logging.getLogger(__name__)

Use = Literal["cameras", "actions", "state", "views"]
"""`views` are the cameras with their elevations."""
EVERYTHING: tuple[Use, ...] = ("cameras", "actions", "state")

_SHOWN = 5


def sound_episodes(
    dataset: Dataset, picked: np.ndarray, uses: Collection[Use], pick: PickConfig, *, skip: bool
) -> np.ndarray:
    """Refuse faults in the picked episodes and the keys in use, and log the lesser ones.

    Args:
        picked: Bool, (episodes,).
        skip: Let damaged files pass, since the examples in them will be replaced.

    Returns:
        `picked`, without the broken episodes if `pick` drops those.
    """
    if len(dataset) > MOST_EPISODES and {"actions", "state"} & {*uses}:
        dataset = survey(dataset, len(dataset))  # Opening looked at only a spread of them.
    known, drop = list(_relevant(dataset, picked, uses, pick)), pick.drop_broken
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
    count = counted(len(broken), "broken episode or shard", "broken episodes or shards")
    log.warning(f"Leaving out {count}:\n{causes}")
    return picked & np.fromiter((episode.id not in broken for episode in dataset), bool)


def keys_for(dataset: Dataset, use: Use) -> list[str]:
    if use == "actions":
        return [dataset.action_key] if dataset.action_key else []
    return dataset.state_keys if use == "state" else dataset.cameras


def _relevant(
    dataset: Dataset, picked: np.ndarray, uses: Collection[Use], pick: PickConfig
) -> Iterator[Problem]:
    used = {key for use in uses for key in keys_for(dataset, use)}
    used |= {"elevation"} if "views" in uses else set()
    lacks_keys = not all(keys_for(dataset, use) for use in uses if use != "state")
    readable = set(all_keys(dataset)) if any(p.key for p in dataset.problems) else set()
    # An episode whose file is lost is not in the data set, but can be excluded all the same.
    unpicked = {*pick.exclude, *(dataset[index].id for index in np.flatnonzero(~picked).tolist())}
    only = set() if dataset.stills else set(pick.episodes)
    for problem in dataset.problems:
        is_unlisted = only and problem.episode and problem.episode not in only
        if problem.episode in unpicked or is_unlisted:
            continue
        if problem.key is None or problem.key in used:
            yield problem
        elif problem.key not in readable and problem.episode is None:
            # The key is lost as a whole. That matters more if nothing takes its place.
            yield problem if lacks_keys else replace(problem, severity="warning")


def _listed(problems: list[Problem]) -> str:
    lines = list(dict.fromkeys(map(str, problems)))
    if len(lines) > _SHOWN:
        lines[_SHOWN:] = [f"And {len(lines) - _SHOWN:,} more, which `etude inspect` lists."]
    return "\n".join(lines)
