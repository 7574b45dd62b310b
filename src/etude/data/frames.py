"""Camera frames at the size that a model works in."""

import math

import numpy as np
from PIL import Image

from etude.data.cached import CachedField
from etude.data.episode import Column, Dataset
from etude.data.files.handles import Recent
from etude.errors import DataError, suggest
from etude.storage import cache

LARGE = 16 * 10**9
"""Decoded bytes above which a data set is streamed. Fixed, since it decides the default order."""
_BULKY = 128 * 128 * 3
_BYTES_AT_ONCE = 32 * 2**20

Size = int | tuple[int, int]
"""(height, width), or the side of a square."""


def resize(frames: np.ndarray, size: Size) -> np.ndarray:
    """Stretch uint8 (..., height, width, 3) to `size`, with an antialiased bilinear filter."""
    height, width = _sides(size)
    if frames.shape[-3:-1] == (height, width):
        return frames
    resized = np.empty((*frames.shape[:-3], height, width, 3), np.uint8)
    for position in np.ndindex(frames.shape[:-3]):
        image = Image.fromarray(frames[position])
        resized[position] = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return resized


class Frames(CachedField):
    """One camera, uint8 (height, width, 3) for each step, decoded once into the cache."""

    def __init__(self, dataset: Dataset, camera: str, size: Size) -> None:
        if camera not in dataset.cameras:
            hint = suggest(camera, dataset.cameras) if dataset.cameras else "It has none."
            raise DataError(f"{dataset.source} has no camera {camera!r}. {hint}")
        super().__init__(dataset, "frames", camera, (*_sides(size), 3), np.uint8)
        self.camera, self.size = camera, size
        self.streamed = not self._is_worth_caching()
        self._columns: Recent[Column] = Recent(4096)

    def compute(self, index: int, start: int, stop: int) -> np.ndarray:
        if not self.dataset.stills:
            return self._resized(self.dataset[index][self.camera], start, stop)
        column = self._columns.get(index, lambda: self.dataset[index][self.camera])
        if stop - start == 1:
            return resize(column[start], self.size)[None]
        frames = np.empty((stop - start, *self.shape), np.uint8)
        for step in range(start, stop):  # Each has its own size.
            frames[step - start] = resize(column[step], self.size)
        return frames

    def read(self, index: int, start: int, stop: int) -> np.ndarray:
        return (self.compute if self.streamed else super().read)(index, start, stop)

    def prepare(self) -> None:
        if not (self.streamed and self.dataset.stills):
            super().prepare()

    def _resized(self, column: Column, start: int, stop: int) -> np.ndarray:
        """A few at a time, since a chunk of a large camera would take gigabytes at full size."""
        run = max(_BYTES_AT_ONCE // math.prod(column.shape[1:]), 1)
        firsts = range(start, stop, run)
        parts = [resize(column[first : min(first + run, stop)], self.size) for first in firsts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _is_worth_caching(self) -> bool:
        room = cache.bound()
        if not self.dataset.stills:
            # It pays for as long as the episodes that are shuffled together can all stay.
            return room >= min(self.nbytes, LARGE // 2)
        # A still decodes as fast alone, and at its full size takes ten times its room as a JPEG.
        shrinks = self.step_bytes < math.prod(self.dataset[0][self.camera].shape[1:])
        return self.nbytes <= min(LARGE, room // 2) and (shrinks or self.step_bytes < _BULKY)

    def _make(self, index: int, chunk: range, start: int, stop: int) -> np.ndarray:
        # Frames do not depend on their chunk, so one that cannot be stored need not be decoded.
        if self._storing:
            return super()._make(index, chunk, start, stop)
        return self.compute(index, start, stop)


def _sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
