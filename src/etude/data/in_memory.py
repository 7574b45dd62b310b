"""Whole batches of windows at once, for networks so small that reading would take longer."""

import numpy as np

from etude.data.cached import CachedField
from etude.data.episode import Dataset
from etude.data.frames import Frames
from etude.data.mixture import Mixture
from etude.data.windows import Windows

_MOST_BYTES = 128 * 2**20
"""Of one field. Each process that reads holds a copy."""


class ArrayField(CachedField):
    """Values that are in memory already: those of all episodes' steps, end to end."""

    def __init__(self, dataset: Dataset, values: np.ndarray) -> None:
        super().__init__(dataset, "arrays", None, values.shape[1:], values.dtype)
        self.values, self.firsts = values, np.cumsum(self.lengths) - self.lengths

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        return self.values[self.firsts[index] :][start:stop]

    def read(self, index: int, start: int, stop: int) -> np.ndarray:
        return self.compute(index, start, stop)

    def prepare(self) -> None:
        pass


class InMemoryDataset(Mixture):
    """A mixture of `Windows` that keeps its small fields in memory. The examples are the same."""

    def __init__(self, mixture: Mixture) -> None:
        super().__init__(mixture.parts, mixture.weights)
        self._arrays: dict[CachedField, np.ndarray] = {}

    def read_batch(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """The examples, stacked."""
        numbers = np.searchsorted(self.offsets, indices, side="right") - 1
        batch: dict[str, np.ndarray] = {}
        for number in np.unique(numbers).tolist():
            rows = numbers == number
            part = self._read(self.parts[number], indices[rows] - self.offsets[number])
            if rows.all():
                return part
            for name, values in part.items():
                empty = np.empty((len(indices), *values.shape[1:]), values.dtype)
                batch.setdefault(name, empty)[rows] = values
        return batch

    def _read(self, windows: Windows, indices: np.ndarray) -> dict[str, np.ndarray]:
        episodes = windows.offsets.searchsorted(indices, "right") - 1
        starts = (indices - windows.offsets[episodes]) * windows.hop - windows.pad[0]
        wanted = starts[:, None] + np.arange(windows.length)
        kept = wanted.clip(0, windows.lengths[episodes, None] - 1)
        batch = {}
        for name, field in windows.fields.items():
            steps = kept[:, windows.steps[name]]
            if isinstance(field, Frames) or field.nbytes > _MOST_BYTES:
                pairs = zip(episodes.tolist(), steps, strict=True)
                batch[name] = np.stack([field.read_steps(*pair) for pair in pairs])
            else:
                batch[name] = self._whole(field)[windows.firsts[episodes, None] + steps]
        return batch | ({"mask": wanted == kept} if any(windows.pad) else {})

    def _whole(self, field: CachedField) -> np.ndarray:
        if field not in self._arrays:
            self._arrays[field] = np.concatenate(list(field.episodes()))
        return self._arrays[field]
