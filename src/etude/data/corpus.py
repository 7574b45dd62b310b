"""The chosen episodes of one or more data sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from etude.data.columns import Picked, Pooled
from etude.data.episode import Column, Dataset, Episode, Mapped
from etude.data.keys import OUTCOME_KEYS
from etude.errors import DataError
from etude.storage.checksums import digest

_RATE_TOLERANCE = 2e-3
"""Enough to take 29.97 for 30."""
_POOLS: dict[str, np.ufunc] = {
    key: np.add if outcome == "reward" else np.maximum
    for outcome, keys in OUTCOME_KEYS.items()
    for key in keys
}


@dataclass(frozen=True)
class Corpus:
    datasets: Sequence[Dataset]
    """Each holds only its chosen episodes, and at least one."""
    weights: Sequence[float] = ()
    """One for each data set, or none to draw in proportion to size."""
    shuffle_window: int | None = None
    skip_bad: bool = False
    """Whether unreadable examples will be replaced, so that finding one need not stop a run."""

    @cached_property
    def fingerprint(self) -> str:
        return digest(list(map(episodes_fingerprint, self.datasets)), list(self.weights))

    @property
    def ids(self) -> list[str]:
        return [episode.id for dataset in self.datasets for episode in dataset]

    @property
    def fps(self) -> float | None:
        """The lowest step rate, if any data set states one."""
        return min((dataset.fps for dataset in self.datasets if dataset.fps), default=None)

    def at_rate(self, fps: float | None) -> "Corpus":
        """Keep every n-th step of faster data. Data of unknown rate is taken as it is."""
        return replace(self, datasets=[_at_rate(dataset, fps) for dataset in self.datasets])


def subset(dataset: Dataset, indices: np.ndarray) -> Dataset:
    """Some episodes. The fingerprint stays, so that all subsets share what is cached."""
    return replace(dataset, episodes=Mapped(indices, dataset.episodes.__getitem__))


def episodes_fingerprint(dataset: Dataset) -> str:
    """Unlike `dataset.fingerprint`, this tells subsets apart."""
    value = dataset.fingerprint
    for first in range(0, len(dataset), 1024):
        value = digest(value, [episode.id for episode in dataset[first : first + 1024]])
    return value


def _at_rate(dataset: Dataset, fps: float | None) -> Dataset:
    if not fps or not dataset.fps:
        return dataset
    every = round(dataset.fps / fps)
    if abs(every * fps / dataset.fps - 1) > _RATE_TOLERANCE:
        raise DataError(
            f"{dataset.source} has {dataset.fps:g} steps a second, from which {fps:g} cannot be "
            f"had by skipping steps. Use data at {fps:g}, or at a whole multiple of it."
        )
    if every == 1:
        return dataset
    episodes = Mapped(dataset.episodes, partial(_subsample, every=every))
    return replace(
        dataset, episodes=episodes, fps=fps, fingerprint=digest(dataset.fingerprint, every)
    )


def _subsample(episode: Episode, every: int) -> Episode:
    rows = np.arange(0, len(episode), every)
    columns: dict[str, Column] = {}
    for key, column in episode.columns.items():
        # What was earned or reached in a skipped step still happened.
        pool = _POOLS.get(key.lower()) if column.dtype.kind in "biuf" else None
        columns[key] = Pooled(column, every, pool) if pool else Picked(column, rows)
    return replace(episode, length=len(rows), columns=columns)
