"""The columns of a LeRobot episode: rows in a parquet file, and a stretch of each video."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from etude.data.columns import Joined, LazyColumn, Unreadable
from etude.data.episode import Column
from etude.data.files.images import decode_depth, decode_images
from etude.data.files.parquet import Tables
from etude.data.files.video import VideoColumn, Videos, nearest
from etude.data.problems import counted
from etude.errors import BadSampleError


class Clip(NamedTuple):
    """An episode's stretch of a video file, in seconds. In v2 it is the whole file."""

    file: str
    start: float = 0.0
    end: float | None = None


class EpisodeRef(NamedTuple):
    number: int
    file: str
    first_row: int
    length: int
    first_index: int
    task_index: int
    clips: tuple[Clip, ...]


class Feature(NamedTuple):
    kind: Literal["values", "image", "depth", "video", "derived"]
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass
class LeRobotStore:
    root: Path
    fps: float | None
    tasks: dict[int, str]
    video_keys: list[str]
    """The cameras that may have videos, in the order of each episode's clips."""
    features: dict[str, Feature] = field(default_factory=dict)
    parts: dict[str, tuple[str, slice]] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    """Why a video file cannot be read."""
    video_ends: dict[str, float] = field(default_factory=dict)
    """Where the last episode in each v3.0 video file ends, in seconds."""
    video_offsets: dict[str, float] = field(default_factory=dict)
    """The time of a video file's first frame, where the episode table does not count from 0."""
    tables: Tables = field(default_factory=Tables)
    videos: Videos = field(default_factory=Videos)

    def names(self, ref: EpisodeRef) -> Sequence[str]:
        return [*self.features, *self.parts]

    def column(self, ref: EpisodeRef, key: str) -> Column:
        if key not in self.features:
            whole, chosen = self.parts[key]
            return Joined([(self.column(ref, whole), chosen)])
        feature = self.features[key]
        if feature.kind == "derived" and key == "task":
            indices = self.column(ref, "task_index")[:].reshape(-1).tolist()
            return np.array([self.tasks.get(index, "") for index in indices], object)
        if feature.kind == "derived":
            steps = np.arange(ref.length)
            return {
                "frame_index": steps,
                "index": ref.first_index + steps,
                "episode_index": np.full_like(steps, ref.number),
                "task_index": np.full_like(steps, ref.task_index),
            }[key]
        if feature.kind != "video":
            return _Stored(self, ref, key)
        clip = ref.clips[self.video_keys.index(key)]
        if clip.file in self.faults:
            return Unreadable((ref.length, *feature.shape), np.uint8, self.faults[clip.file])
        if offset := self.video_offsets.get(clip.file):
            clip = Clip(clip.file, clip.start - offset, (clip.end or 0) - offset)
        return EpisodeVideo(self, ref, clip, (feature.shape[0], feature.shape[1]))


class _Stored(LazyColumn):
    def __init__(self, store: LeRobotStore, ref: EpisodeRef, key: str) -> None:
        self.store, self.ref, self.key = store, ref, key
        self.kind, shape, self.dtype = store.features[key]
        self.shape = (ref.length, *shape)

    def read(self, start: int, stop: int) -> np.ndarray:
        root, tables = self.store.root, self.store.tables
        path, rows = root / self.ref.file, self.ref.first_row + np.array([start, stop])
        if self.kind == "values":
            values = tables.values(path, self.key, *rows)
            try:
                # Whole numbers with gaps arrive as floats, and must keep their NaNs.
                has_gaps = values.dtype.kind == "f" and self.dtype.kind != "f"
                values = values if has_gaps else values.astype(self.dtype, copy=False)
                return values.reshape(stop - start, *self.shape[1:])
            except (TypeError, ValueError):
                raise BadSampleError(
                    f"{self.key} in {path} is {values.dtype} of shape {values.shape[1:]}, but "
                    f"{self.dtype} of shape {self.shape[1:]} elsewhere. Record or convert it again."
                ) from None
        raws = tables.images(path, self.key, rows[0], rows[1], root)
        names = [f"Row {row} of {self.key} in {path}" for row in range(*rows)]
        if self.kind == "depth":
            return np.stack(list(map(decode_depth, raws, names)))
        return decode_images(raws, names, (self.shape[1], self.shape[2]))


class EpisodeVideo(VideoColumn):
    """Pairs steps with frames by number where their counts agree, and otherwise by time."""

    def __init__(
        self, store: LeRobotStore, ref: EpisodeRef, clip: Clip, size: tuple[int, int]
    ) -> None:
        super().__init__(store.videos, store.root / clip.file, ref.length, size)
        self.store, self.ref, self.clip = store, ref, clip

    @cached_property
    def span(self) -> range:
        timeline, clip = self.videos.timeline(self.path), self.clip
        if clip.end is None:
            return range(len(timeline))
        fps = self.store.fps
        if fps and round(self.store.video_ends[clip.file] * fps) == len(timeline):
            return range(round(clip.start * fps), round(clip.end * fps))
        slack = 0.5 / (timeline.fps or fps or 1)
        return range(*timeline.seconds.searchsorted([clip.start - slack, clip.end - slack]))

    def frame_numbers(self, start: int, stop: int) -> np.ndarray:
        if len(self.span) == len(self):
            return self.span.start + np.arange(start, stop)
        timeline = self.videos.timeline(self.path)
        fps = self.store.fps or timeline.fps or 1
        times = np.arange(start, stop) / fps
        if "timestamp" in self.store.features:
            stamps = self.store.column(self.ref, "timestamp")[:].reshape(-1)
            # A clock that was running before the episode began counts from its first step.
            times = stamps[start:stop] - (stamps[0] if stamps[0] > timeline.seconds[-1] else 0)
        wanted, seconds = self.clip.start + times.astype(np.float64), timeline.seconds
        numbers = nearest(seconds, wanted)
        # The small margin is for float32 timestamps that fall midway between two frames.
        close = np.abs(seconds[numbers] - wanted) <= 0.51 / min(fps, timeline.fps or fps)
        matched = close & (numbers >= self.span.start) & (numbers < self.span.stop)
        if not matched.all():
            raise BadSampleError(
                f"{self.path} has {counted(len(self.span), 'frame')} for the "
                f"{counted(len(self), 'step')} of episode {self.ref.number}, and none at the "
                f"time of step {start + matched.argmin()}. Copy or record it again."
            )
        return numbers
