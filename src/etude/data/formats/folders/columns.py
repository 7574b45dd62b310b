"""The columns of an episode whose frames are image files or a video file."""

from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.columns import LazyColumn, Unreadable
from etude.data.episode import Column
from etude.data.files.images import decode_depth, decode_image, decode_images
from etude.data.files.paths import read_sample
from etude.data.files.video import VideoColumn, Videos
from etude.data.formats.folders.layout import Track
from etude.data.keys import is_depth
from etude.errors import BadSampleError


@dataclass(frozen=True, slots=True)
class EpisodeRef:
    tracks: Mapping[str, Track]
    length: int
    values: Mapping[str, np.ndarray]


@dataclass
class FolderStore:
    root: Path
    stills: bool = False
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    """Why a video file cannot be read."""
    videos: Videos = field(default_factory=Videos)

    def names(self, ref: EpisodeRef) -> Collection[str]:
        # No list is made, since a table may have thousands of columns. The last map comes first.
        maps: list[Any] = [{"file_name": None} if self.stills else {}, ref.values, ref.tracks]
        return ChainMap(*maps)

    def column(self, ref: EpisodeRef, key: str) -> Column:
        if key in ref.values and key not in ref.tracks:
            return ref.values[key]
        if key not in ref.tracks:
            return np.array(list(next(iter(ref.tracks.values())).files()))
        # If no file could be read: a size whose sides cannot be taken for channels.
        track, size = ref.tracks[key], self.sizes.get(key, (2, 2))
        if not track.is_video:
            return _Images(self, track, ref.length, size, is_depth(key))
        if reason := self.faults.get(track.file(0)):
            return Unreadable((ref.length, *size, 3), np.uint8, reason)
        return VideoColumn(self.videos, self.root / track.file(0), ref.length, size)


class _Images(LazyColumn):
    def __init__(
        self, store: FolderStore, track: Track, length: int, size: tuple[int, int], depth: bool
    ) -> None:
        self.store, self.track, self.size, self.depth = store, track, size, depth
        self.shape = (length, *size) if depth else (length, *size, 3)
        self.dtype = np.dtype(np.float32 if depth else np.uint8)

    def __getitem__(self, steps: Any, /) -> np.ndarray:
        if self.store.stills and not self.depth and isinstance(steps, int | np.integer):
            # A lone still keeps its own size, so that training resizes it only once.
            return decode_image(*self._load(range(len(self))[steps]))
        return super().__getitem__(steps)

    def read(self, start: int, stop: int) -> np.ndarray:
        raws, names = zip(*map(self._load, range(start, stop)), strict=True)
        if not self.depth:
            return decode_images(raws, names, self.size)
        maps = list(map(decode_depth, raws, names))
        for name, depths in zip(names, maps, strict=True):
            if depths.shape != self.size:
                raise BadSampleError(f"{name} is {depths.shape}, unlike the other depth maps.")
        return np.stack(maps)

    def name_of(self, step: int) -> str:
        return self.track.file(step)

    def _load(self, step: int) -> tuple[bytes, str]:
        if step >= len(self.track):
            folder = self.store.root / self.track.folder
            raise BadSampleError(f"{folder} has no image for step {step}. Copy it again.")
        path = self.store.root / self.track.file(step)
        return read_sample(path), str(path)
