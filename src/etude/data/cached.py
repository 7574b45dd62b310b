"""Per-step arrays that are computed once and then read from the cache."""

import hashlib
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from etude.data.episode import Dataset, Episode
from etude.data.files.handles import release_all
from etude.data.problems import counted
from etude.data.progress import with_progress
from etude.data.spare_cores import on_spare_cores
from etude.errors import BadSampleError, DataError
from etude.storage import cache
from etude.storage.checksums import digest

log = logging.getLogger(__name__)

_ALONE_SECONDS = 3
"""A fill that is not half done by then takes on the other cores."""


def id_hash(episode_id: str) -> int:
    """64 bits that depend on an episode's id alone."""
    raw = episode_id.encode(errors="surrogateescape")
    return int.from_bytes(hashlib.sha256(raw).digest()[:8], "big")


class CachedField(ABC):
    """One array for each step of a data set. A subclass says how to `compute` it.

    It is always computed over the same chunks of an episode, so rounding cannot depend on what
    was asked for first. No file stays open and nothing is kept in memory between reads.

    Args:
        kind: Names the arrays in `etude cache`, such as `tokens`.
        inputs: JSON-like values: everything but the data set that decides the result.
        shape: Of one step's array.
        chunk: Steps that are computed together.
    """

    def __init__(
        self,
        dataset: Dataset,
        kind: str,
        inputs: Any,
        shape: Sequence[int],
        dtype: DTypeLike,
        chunk: int = 64,
    ) -> None:
        self.dataset, self.kind, self.chunk = dataset, kind, chunk
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        described = (kind, inputs, self.shape, self.dtype.str, chunk)
        self.fingerprint = digest(dataset.fingerprint, *described)
        self.key = digest(self.fingerprint, dataset.files.stamp)
        self.lengths = np.fromiter(map(len, dataset), np.int64, len(dataset))
        self.step_bytes = math.prod(self.shape) * self.dtype.itemsize
        self._ids = np.fromiter((id_hash(episode.id) for episode in dataset), np.uint64)
        self._storing = True
        self.faults: dict[str, str] = {}
        """Why each of the chunks that have failed so far did."""

    @abstractmethod
    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        """The arrays of some steps of `dataset[index]`, (stop - start, *shape).

        This may run in any process at any time, so it must draw no random numbers.
        """

    @property
    def nbytes(self) -> int:
        return int(self.lengths.sum()) * self.step_bytes

    def read(self, index: int, start: int, stop: int) -> np.ndarray:
        """Steps `start` to `stop` of `dataset[index]`, (stop - start, *shape)."""
        length = self.lengths.item(index)
        if not 0 <= start <= stop <= length:
            raise IndexError(f"Steps {start} to {stop} are not among the episode's {length}.")
        values = np.empty((stop - start, *self.shape), self.dtype)
        for first in range(start - start % self.chunk, stop, self.chunk):
            chunk = range(first, min(first + self.chunk, length))
            low, high = max(start, first), min(stop, chunk.stop)
            part = values[low - start : high - start]
            offset = (low - first) * self.step_bytes
            if not cache.read_into(self.kind, self._name(index, first), part.data, offset):
                part[:] = self._make(index, chunk, low, high)
        return values

    def read_steps(self, index: int, steps: np.ndarray) -> np.ndarray:
        """Like `read`, for steps that are in order and near each other, but may repeat."""
        return self.read(index, int(steps[0]), int(steps[-1]) + 1)[steps - steps[0]]

    def episodes(self) -> Iterator[np.ndarray]:
        """Each episode's steps, whole."""
        return (self.read(index, 0, stop) for index, stop in enumerate(self.lengths.tolist()))

    def prepare(self) -> None:
        """Fill the cache, unless it is too small to keep everything. Damage stops nothing."""
        if self.nbytes > cache.bound():
            log.warning(
                f"The {self.kind} of {self.dataset.source} take {self.nbytes / 1e6:,.0f} MB, more "
                "than the cache may hold, so they are computed as needed. To train faster, raise "
                "ETUDE_CACHE_SIZE."
            )
            return
        count, started, alone = len(self.lengths), time.monotonic(), True
        indices = with_progress(range(count), f"Caching {self.kind}:", counted(count, "episode"))
        with ExitStack() as helping:
            for index in indices:
                if not self._fill(index):
                    return
                if alone and time.monotonic() - started > _ALONE_SECONDS and 2 * index < count:
                    helping.enter_context(on_spare_cores(self._fill, range(count - 1, index, -1)))
                    alone = False
        release_all()  # From here on, the cache is read instead of the files.

    def _fill(self, index: int) -> bool:
        """Cache one episode. False once the cache takes no more."""
        for first in range(0, self.lengths.item(index), self.chunk):
            with suppress(BadSampleError):  # It is noted in `faults`.
                self.read(index, first, first + 1)
            if not self._storing:
                return False
        return True

    def _name(self, index: int, first: int) -> str:
        return f"{self.key}-{self._ids.item(index):x}-{first}"

    def _make(self, index: int, chunk: range, start: int, stop: int) -> np.ndarray:
        name = self._name(index, chunk.start)
        if name in self.faults:  # One damaged step must not spoil its neighbours.
            return self.compute(index, start, stop)
        try:
            values = np.ascontiguousarray(self.compute(index, chunk.start, chunk.stop), self.dtype)
        except BadSampleError as error:
            self.faults[name] = str(error)
            return self.compute(index, start, stop)
        if values.shape != (len(chunk), *self.shape):
            raise DataError(
                f"The {self.kind} of episode {self.dataset[index].id} in {self.dataset.source} "
                f"have shape {values.shape}, not {(len(chunk), *self.shape)} like the others'. "
                "Leave it out with --pick.exclude."
            )
        self._storing = cache.store(
            self.kind, name, values.nbytes, lambda to: to.write(values.data)
        )
        return values[start - chunk.start : stop - chunk.start]


class Actions(CachedField):
    """Float32 (width,) for each step, or an int64 scalar for discrete actions."""

    def __init__(self, dataset: Dataset) -> None:
        first = dataset[0].actions
        super().__init__(dataset, "actions", dataset.action_key, first.shape[1:], first.dtype, 4096)

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        return self.dataset[index].actions[start:stop]


class States(CachedField):
    """The state keys side by side, float32 (width,) for each step."""

    def __init__(self, dataset: Dataset, keys: Sequence[str] = ()) -> None:
        self.keys = list(keys) or dataset.state_keys
        if not self.keys:
            raise DataError(f"{dataset.source} has no state. Name its keys with --read.state.")
        shape = state_of(dataset[0], self.keys).shape[1:]
        super().__init__(dataset, "states", self.keys, shape, np.float32, 4096)

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        return state_of(self.dataset[index], self.keys)[start:stop]


def state_of(episode: Episode, keys: Sequence[str]) -> np.ndarray:
    """Float32 (time, width)."""
    parts = [np.asarray(episode[key][:], np.float32) for key in keys]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
