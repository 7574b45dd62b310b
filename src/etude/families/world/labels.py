"""Rewards, successes and ends, found under the names that data sets give them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from etude.data.cached import CachedField, state_of
from etude.data.episode import Dataset, Episode, spread
from etude.data.keys import OUTCOME_KEYS
from etude.data.normalizer import Normalizer
from etude.errors import BadSampleError, DataError
from etude.families.world.config import Head, SuccessSpec, WorldSpec

OWN_FLAGS = SuccessSpec()

_SAMPLED_EPISODES = 64


def label_of(head: Head) -> str:
    return head.removesuffix("_sign")


def has_label(dataset: Dataset, label: str, success: SuccessSpec = OWN_FLAGS) -> bool:
    if label == "state":
        return bool(dataset.state_keys)
    if label != "success":
        return _key(dataset, label) is not None
    return (
        dataset.fingerprint in success.labels
        or _success_column(dataset, success)[0] is not None
        or any(episode.success is not None for episode in dataset)
    )


def pays_only_for_success(datasets: Sequence[Dataset]) -> bool:
    """Whether rewards are 0 or 1, as robomimic's and LIBERO's are. Decided from some episodes."""
    seen: set[float] = set()
    for dataset in datasets:
        key = _key(dataset, "reward")
        for episode in (dataset[index] for index in spread(len(dataset), _SAMPLED_EPISODES)):
            if key and _has_number(episode, key):
                with suppress(BadSampleError):
                    seen |= {*np.unique(episode[key][:]).tolist()}
    return {1} <= seen <= {0, 1}


class Labels(CachedField):
    """A float32 for each step: what followed its action, or NaN where the data does not say.

    Args:
        lenient: Take a column of another shape as saying nothing. It may only share the name.
    """

    def __init__(
        self, dataset: Dataset, label: str, success: SuccessSpec = OWN_FLAGS, lenient: bool = False
    ) -> None:
        self.label, self.lenient = label, lenient
        self.column, self.least = _key(dataset, label), None
        self.outcomes: Mapping[str, bool] = {}
        if label == "success":
            self.column, self.least = _success_column(dataset, success)
            self.outcomes = success.labels.get(dataset.fingerprint, {})
        inputs = (label, self.column, self.least, self.outcomes, lenient)
        super().__init__(dataset, "labels", inputs, (), np.float32, 4096)

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        episode = self.dataset[index]
        values = np.full(len(episode), np.nan, np.float32)
        outcome = self.outcomes.get(episode.id, episode.success)
        column = None if episode.id in self.outcomes else self.column
        if column and _has_number(episode, column):
            values[:] = np.reshape(episode[column][:], -1)
            if self.least is not None:
                values = np.where(np.isnan(values), values, values >= np.float32(self.least))
        elif column and column in episode and not self.lenient:
            raise DataError(
                f"{column} of {self.dataset.source} must be one number a step, not "
                f"{episode[column].dtype} {episode[column].shape[1:]}. Give it another name with "
                "--read.rename."
            )
        elif self.label == "success" and outcome is not None:
            # Only the whole episode is labelled, so a success is taken to come with its last step.
            values[:-1], values[-1:] = 0, outcome
        return values[start:stop]


class KnownStates(CachedField):
    """The state, float32 (width,), or NaN where an episode lacks it.

    Frames are learned without the state, so its faults must not stop a run that never asked for it.
    """

    def __init__(self, dataset: Dataset, widths: Mapping[str, int]) -> None:
        self.keys = list(widths)
        shape = (sum(widths.values()),)
        super().__init__(dataset, "states", ("or NaN", self.keys), shape, np.float32, 4096)

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        return _known_states(self.dataset[index], self.keys, *self.shape)[start:stop]


def robot_states(episode: Episode, spec: WorldSpec) -> np.ndarray:
    """What the network reads at each step, as `KnownStates` gives it."""
    return _known_states(episode, list(spec.robot_state), sum(spec.robot_state.values()))


def _known_states(episode: Episode, keys: list[str], width: int) -> np.ndarray:
    try:
        state = state_of(episode, keys)
    except (DataError, ValueError):
        state = np.zeros(0)
    shape = (len(episode), width)
    return state if state.shape == shape else np.full(shape, np.nan, np.float32)


def fit_known_states(
    normalizer: Normalizer, datasets: Sequence[Dataset], widths: Mapping[str, int]
) -> None:
    states = [KnownStates(data, widths) for data in datasets if widths]
    known = (part[np.isfinite(part).all(axis=1)] for s in states for part in s.episodes())
    if (some := next(filter(len, known), None)) is not None:
        normalizer.fit(chain([some], known))


def _success_column(dataset: Dataset, success: SuccessSpec) -> tuple[str | None, float | None]:
    """A key, and if it holds rewards, the least that counts."""
    if success.reward is not None and (key := _key(dataset, "reward")):
        return key, success.reward
    return _key(dataset, "success"), None


def _has_number(episode: Episode, key: str) -> bool:
    """Whether a key holds one number a step."""
    column = episode.columns.get(key)
    return column is not None and column.dtype.kind in "biuf" and np.prod(column.shape[1:]) == 1


def _key(dataset: Dataset, label: str) -> str | None:
    keys = dataset[0].keys()
    return next((key for name in OUTCOME_KEYS[label] for key in keys if key.lower() == name), None)
