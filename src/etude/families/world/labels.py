"""Rewards, successes and ends, found under the names that data sets give them."""

import numpy as np

from etude.data.derived import Derived
from etude.data.episode import Dataset
from etude.data.keys import OUTCOME_KEYS
from etude.errors import DataError
from etude.families.world.config import Head


def label_of(head: Head) -> str:
    return head.removesuffix("_sign")


def has_label(dataset: Dataset, label: str) -> bool:
    if label == "state":
        return bool(dataset.state_keys)
    marked = label == "success" and any(episode.success is not None for episode in dataset)
    return marked or _key(dataset, label) is not None


class Labels(Derived):
    """A float32 for each step: what followed its action, or NaN where the data does not say."""

    def __init__(self, dataset: Dataset, label: str) -> None:
        self.label, self.column = label, _key(dataset, label)
        super().__init__(dataset, "labels", (label, self.column), (), np.float32, 4096)

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        episode = self.dataset[index]
        values = np.full(len(episode), np.nan, np.float32)
        if self.column is not None and self.column in episode:
            stored = np.asarray(episode[self.column][:])
            if stored.size != len(episode) or stored.dtype.kind not in "biuf":
                raise DataError(
                    f"{self.column} of {self.dataset.source} must be one number a step, not "
                    f"{stored.dtype} {stored.shape[1:]}. Give it another name with --read.rename."
                )
            values[:] = stored.reshape(-1)
        elif self.label == "success" and episode.success is not None:
            # Only the whole episode is marked, so a success is taken to come with its last step.
            values[:-1], values[-1] = 0, episode.success
        return values[start:stop]


def _key(dataset: Dataset, label: str) -> str | None:
    keys = dataset[0].keys()
    return next((key for name in OUTCOME_KEYS[label] for key in keys if key.lower() == name), None)
