"""What chunks of actions take from their data, and whether data suits a trained model."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from etude.data.cached import States, state_of
from etude.data.episode import Dataset, Episode, spread
from etude.data.keys import full_name
from etude.errors import ConfigError, DataError, suggest
from etude.families.inputs import state_keys_in
from etude.families.skills.angles import find_wraps
from etude.families.skills.config import ChunkConfig, ChunkSpec

log = logging.getLogger(__name__)

_SAMPLED_EPISODES = 64
_CLOSELY = 0.4
"""A state follows an action if their difference varies less than this share of the action."""


def chunk_spec(config: ChunkConfig, dataset: Dataset) -> ChunkSpec:
    width = action_width(dataset)
    anchors = _anchors(config.relative_to, dataset, width)
    length = config.length or max(16, math.ceil((dataset.fps or 0) / 2))
    wraps = find_wraps([episode.actions for episode in sample_of(dataset)])
    spec = ChunkSpec(length=length, width=width, scaling=config.scaling, wraps=wraps)
    if max(anchors, default=-1) < 0:
        return spec
    return replace(spec, anchors=tuple(anchors), state=dataset.state_widths)


def sample_of(dataset: Dataset, most: int = 1000) -> list[Episode]:
    return [dataset[index] for index in spread(len(dataset), most)]


def announce(spec: ChunkSpec) -> None:
    if spec.anchors:
        count = sum(index >= 0 for index in spec.anchors)
        log.info(f"{count} of {spec.width} action dimensions are taken relative to the state.")
    for wrap in spec.wraps:
        log.info(f"Action dimension {wrap.index} is an angle that wraps around at {wrap.start:g}.")


def action_width(dataset: Dataset) -> int:
    if dataset.action_key is None:
        raise DataError(f"{dataset.source} has no actions. `etude inspect` lists what it holds.")
    if (actions := dataset[0].actions).ndim == 1:
        raise DataError(
            f"The actions of {dataset.source} are classes, and a policy needs quantities. If they "
            "are quantities, add --read.discrete-actions False."
        )
    return actions.shape[1]


def check_suits(datasets: Sequence[Dataset], spec: ChunkSpec) -> None:
    for dataset in datasets:
        if (width := action_width(dataset)) != spec.width:
            raise DataError(
                f"The actions of {dataset.source} are {width} wide, but the model's are "
                f"{spec.width}. Use data of one robot only."
            )
        state_keys_in(dataset, spec.state)


def states_for(dataset: Dataset, wanted: Mapping[str, int]) -> States:
    return States(replace(dataset, state_keys=state_keys_in(dataset, wanted)))


def _anchors(key: str | None, dataset: Dataset, width: int) -> list[int]:
    widths = dataset.state_widths
    if key is None or (key == "auto" and not widths):
        return []
    if key == "auto":
        return _followers(dataset)
    if (name := full_name(key, widths)) not in widths:
        hint = suggest(key, widths) if widths else "The data has none."
        raise ConfigError(f"chunk.relative-to must be a state key, not {key}. {hint}")
    first = sum(list(widths.values())[: list(widths).index(name)])
    return [first + index if index < widths[name] else -1 for index in range(width)]


def _followers(dataset: Dataset) -> list[int]:
    """For each action dimension, the part of the state that is nearest to it, if any is near."""
    sample = sample_of(dataset, _SAMPLED_EPISODES)
    actions = np.concatenate([episode.actions for episode in sample])
    states = np.concatenate([state_of(episode, dataset.state_keys) for episode in sample])
    anchors = []
    for action in actions.T:
        apart = np.abs(states - action[:, None]).mean(axis=0)
        is_close = apart.min() < _CLOSELY * np.abs(action - action.mean()).mean()
        anchors.append(int(apart.argmin()) if is_close else -1)
    return anchors
