"""Where an episode's motion starts and ends."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from etude.data.columns import Rows
from etude.data.episode import Dataset, Episode, Mapped, spread
from etude.data.survey import CONSTANT_RANGE, numbers_of
from etude.storage.checksums import digest

log = logging.getLogger(__name__)

_HOLD = 8
"""Idle steps that trimming leaves at the end, which show that the robot is to stay there."""
_TOLERANCE = 0.03
"""Of the usual travel of a key's larger dimensions."""
_LOOSEST = 0.3
"""Of a dimension's own travel, since it may be small only because its unit is large."""
_SAMPLED_EPISODES = 200


def without_idle(dataset: Dataset) -> Dataset:
    """Cut each episode's idle start and end. One that never moves stays whole."""
    spans = {
        episode.id: range(span.start, min(span.stop + _HOLD, len(episode)))
        for episode, span in zip(dataset, moving_spans(dataset), strict=True)
        if span and (span.start or span.stop + _HOLD < len(episode))
    }
    if not spans:
        return dataset
    episodes = Mapped(dataset.episodes, partial(_trimmed, spans=spans))
    before, after = sum(map(len, dataset)), sum(map(len, episodes))
    log.info(
        f"Trimming {before - after:,} idle steps of {before:,}. --pick.no-trim-idle keeps them."
    )
    # Cache entries go by this, and by each episode's id.
    fingerprint = digest(dataset.fingerprint, [(k, v.start, v.stop) for k, v in spans.items()])
    return replace(dataset, episodes=episodes, fingerprint=fingerprint)


def _trimmed(episode: Episode, spans: Mapping[str, range]) -> Episode:
    if (span := spans.get(episode.id)) is None:
        return episode
    columns = {key: Rows(whole, span.start, len(span)) for key, whole in episode.columns.items()}
    return replace(episode, length=len(span), columns=columns, task=episode.tasks[span.start])


def moving_spans(dataset: Dataset) -> list[range]:
    """For each episode, the steps from its last one at rest to its first one at rest again.

    The span is empty if neither state nor action ever changes. Without a state, a constant action
    may be a steady velocity, so every span is the whole episode.
    """
    if not dataset.state_keys:
        return [range(len(episode)) for episode in dataset]
    keys = [*dataset.state_keys, *filter(None, [dataset.action_key])]
    sample = [dataset[index] for index in spread(len(dataset), _SAMPLED_EPISODES)]
    tolerance = np.concatenate(
        [rest_tolerance([_values(episode, [key]) for episode in sample]) for key in keys]
    )
    return [moving_span(_values(episode, keys), tolerance) for episode in dataset]


def rest_tolerance(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """How far each dimension of one key may stray while the robot counts as at rest.

    Args:
        episodes: (time, width) each.

    Returns:
        (width,), infinite for dimensions that are constant or only jitter.
    """

    def usual(values: list[np.ndarray]) -> np.ndarray:
        # The upper quartile, since some tasks may leave a joint unused.
        return np.quantile(values, 0.75, axis=0)

    steps = [np.abs(np.diff(values, axis=0, prepend=values[:1])) for values in episodes]
    travel = usual([np.ptp(values, axis=0) for values in episodes])
    size = usual([np.abs(values).max(0) for values in episodes])
    tick = np.median([step.min(0, where=step > 0, initial=np.inf) for step in steps], axis=0)
    bends = [np.abs(np.diff(values, 2, axis=0)) for values in episodes if len(values) > 2]
    # For white noise, this is about six standard deviations.
    white = (
        8 * np.median([np.quantile(bend, 0.25, axis=0) for bend in bends], axis=0) if bends else 0
    )
    noise = np.maximum(white, 3 * tick)

    large = np.maximum(np.quantile(travel, 0.75), travel)
    # A gripper may have one tick only, but it opens fully, and seldom.
    is_gripper = (travel >= size / 2) & (usual([step.sum(0) for step in steps]) <= 8 * travel)
    jitters = (travel < 2 * noise) & (travel < _TOLERANCE * large) & ~is_gripper
    tolerance = np.minimum(np.maximum(noise, _TOLERANCE * large), _LOOSEST * travel)
    return np.where(jitters | (travel < CONSTANT_RANGE), np.inf, tolerance)


def moving_span(values: np.ndarray, tolerance: np.ndarray) -> range:
    """The steps of one episode, (time, width), without its idle start and end."""
    start, end = _idle_steps(values, tolerance), _idle_steps(values[::-1], tolerance)
    return range(start, max(len(values) - end, start))


def _idle_steps(values: np.ndarray, tolerance: np.ndarray) -> int:
    distance = (np.abs(values - values[0]) / tolerance).max(1)
    if distance.max() <= 1:
        return len(values)
    step = int(np.argmax(distance > 1))
    # The motion began where the distance last began to grow.
    while step and distance[step] > max(distance[step - 1], 0.05):
        step -= 1
    return step


def _values(episode: Episode, keys: Sequence[str]) -> np.ndarray:
    return np.hstack([numbers_of(episode, key) for key in keys]).astype(np.float64)
