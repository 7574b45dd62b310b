"""Video files as frames addressed by number, in the order they are shown."""

import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from etude.data.columns import LazyColumn
from etude.data.files.handles import Recent, size_in_bytes
from etude.data.files.paths import decoding
from etude.data.frames import resize
from etude.data.limits import check_pixels
from etude.data.problems import counted
from etude.errors import BadSampleError

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ogv"}
# A tag in another encoding must not stop a video from opening. PyAV 19 has no such option.
_LENIENT_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
# FFmpeg also follows playlists, with which a file could point at any other file or a URL.
_OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,ogg"}
# Newer PyAV converts on every core unless told not to, which can cost more than decoding.
_ONE_THREAD: dict[str, Any] = (
    {"threads": 1} if "threads" in str(VideoReformatter.reformat.__doc__) else {}
)
# Decoding this many unwanted frames costs about as much as a seek.
_SHORT_SKIP = 4


def is_video(head: bytes) -> bool:
    """Whether a file's first 12 bytes are those of a common video container."""
    is_mp4 = head[4:8] == b"ftyp" and head[8:12] not in (b"avif", b"heic", b"mif1", b"M4A ")
    return is_mp4 or head.startswith(b"\x1aE\xdf\xa3") or head[8:12] == b"AVI "


@dataclass(frozen=True)
class Timeline:
    """When each frame is shown, and where decoding can start."""

    ticks: np.ndarray
    keyframes: np.ndarray
    """Frame numbers."""
    tick_seconds: float
    stamped: bool
    """False where the container keeps no presentation times, so frames must be counted."""

    def __len__(self) -> int:
        return len(self.ticks)

    @property
    def nbytes(self) -> int:
        return self.ticks.nbytes + self.keyframes.nbytes

    @property
    def seconds(self) -> np.ndarray:
        """Since the first frame."""
        return (self.ticks - self.ticks[0]) * self.tick_seconds

    @property
    def fps(self) -> float | None:
        duration = float(self.ticks[-1] - self.ticks[0]) * self.tick_seconds
        return (len(self) - 1) / duration if duration > 0 else None


def nominal_rate(fps: float) -> float:
    """Containers that count in milliseconds make 30 look like 30.003."""
    return float(round(fps)) if abs(fps - round(fps)) < 5e-4 * fps else round(fps, 2)


def nearest(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index in ascending `times` that is closest to each of `wanted`."""
    return np.searchsorted((times[1:] + times[:-1]) / 2, wanted)


class Videos:
    """Reads any of a data set's videos. The latest stay open, each where its last read ended."""

    def __init__(self) -> None:
        self._decoders: Recent[Decoder] = Recent(8)
        self._timelines: Recent[Timeline] = Recent(4 * 2**20, size_in_bytes)

    def timeline(self, path: Path) -> Timeline:
        return self._timelines.get(path, lambda: scan_video(path, str(path)))

    def read(self, path: Path, numbers: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """uint8 (len(numbers), height, width, 3)."""
        decoder = self._decoders.get(path, lambda: Decoder(path, str(path), self.timeline(path)))
        return decoder.read(numbers.tolist(), size)


class VideoColumn(LazyColumn):
    """The first frames of a file, one a step."""

    def __init__(self, videos: Videos, path: Path, length: int, size: tuple[int, int]) -> None:
        self.videos, self.path, self.size = videos, path, size
        self.shape, self.dtype = (length, *size, 3), np.dtype(np.uint8)

    @property
    def span(self) -> range:
        """The frames of the file that belong to this episode."""
        return range(len(self))

    def frame_numbers(self, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.videos.read(self.path, self.frame_numbers(start, stop), self.size)


def video_size(source: bytes | Path, name: str) -> tuple[int, int]:
    """The upright height and width of the first frame."""
    with decoding(name), _open(source, name) as container:
        for frame in container.decode(container.streams.video[0]):
            sideways = _quarter_turns(frame) % 2
            return (frame.width, frame.height) if sideways else (frame.height, frame.width)
    raise BadSampleError(f"{name} holds no frames. Copy or download it again.")


class Decoder:
    """One open video. It seeks only if decoding on from the last frame read would cost more."""

    position: int
    pixels: np.ndarray

    def __init__(self, source: bytes | Path, name: str, timeline: Timeline) -> None:
        self.source, self.name, self.timeline = source, name, timeline
        self.lock = threading.Lock()
        # Each frame would otherwise build its own converter, which costs more than decoding it.
        self.converter = VideoReformatter()
        with decoding(name):
            self._rewind()

    def read(self, numbers: Sequence[int], size: tuple[int, int]) -> np.ndarray:
        """uint8 (len(numbers), height, width, 3)."""
        frames = np.empty((len(numbers), *size, 3), np.uint8)
        with self.lock, decoding(self.name):
            for i, number in enumerate(numbers):
                frames[i] = resize(self._frame(number), size)
        return frames

    def _frame(self, number: int) -> np.ndarray:
        if number >= len(self.timeline):
            raise BadSampleError(
                f"{self.name} ends after {counted(len(self.timeline), 'frame')}, before frame "
                f"{number}. Copy or download it again."
            )
        if number != self.position:
            try:
                self._advance(number)
            except BaseException:
                self.position = len(self.timeline)  # Unknown, so the next read must seek.
                raise
        return self.pixels

    def _advance(self, number: int) -> None:
        if not 0 < number - self.position <= _SHORT_SKIP:
            keyframes = self.timeline.keyframes
            keyframe = int(keyframes[np.searchsorted(keyframes, number, side="right") - 1])
            if number < self.position or keyframe > self.position + 1:
                self._seek(keyframe)
        frame = self._decode_to(number)
        if frame is None:
            # Some containers seek past the keyframe that was asked for.
            self._rewind()
            frame = self._decode_to(number)
        if frame is None or frame.is_corrupt:
            raise BadSampleError(
                f"Frame {number} of {self.name} is damaged. Copy or download the file again."
            )
        pixels = self.converter.reformat(frame, format="rgb24", **_ONE_THREAD).to_ndarray()
        turns = _quarter_turns(frame)
        self.pixels = np.rot90(pixels, turns) if turns else pixels

    def _decode_to(self, number: int) -> av.VideoFrame | None:
        ticks = self.timeline.ticks
        for frame in self.frames:
            if not self.timeline.stamped or frame.pts is None:
                self.position += 1
            else:
                self.position = int(ticks.searchsorted(frame.pts))
            if self.position >= number:
                return frame if self.position == number else None
        return None

    def _seek(self, keyframe: int) -> None:
        if self.timeline.stamped:
            stream = self.container.streams.video[0]
            self.container.seek(int(self.timeline.ticks[keyframe]), stream=stream)
            self.frames, self.position = self.container.decode(stream), keyframe - 1
        elif keyframe <= self.position:
            self._rewind()

    def _rewind(self) -> None:
        self.container = _open(self.source, self.name)
        self.frames, self.position = self.container.decode(self.container.streams.video[0]), -1


def scan_video(source: bytes | Path, name: str) -> Timeline:
    """Count packets, since a container's own frame count may be absent or wrong."""
    with decoding(name), _open(source, name) as container:
        stream = container.streams.video[0]
        # AVI keeps only the decoding order, and MPEG streams stamp only some frames.
        stamped = container.format.name not in ("avi", "mpeg")
        stamps, keys = [], []
        for packet in container.demux(stream):
            if packet.size and not packet.is_discard:
                stamps.append(packet.pts)
                keys.append(packet.is_keyframe)
        if not stamps:
            raise BadSampleError(f"{name} holds no frames. Copy or download it again.")
        if not stamped or None in stamps or len(set(stamps)) < len(stamps):
            period = 1 / float(stream.guessed_rate or 30)
            return Timeline(np.arange(len(stamps)), np.array([0]), period, stamped=False)
        ticks = np.array(stamps, np.int64)
        keyframes = np.union1d([0], np.flatnonzero(np.array(keys)[np.argsort(ticks)]))
        return Timeline(np.sort(ticks), keyframes, float(stream.time_base or 0), stamped=True)


def _open(source: bytes | Path, name: str) -> av.container.InputContainer:
    file = str(source.absolute()) if isinstance(source, Path) else io.BytesIO(source)
    container = av.open(file, "r", container_options=_OPEN_OPTIONS, **_LENIENT_TAGS)
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise BadSampleError(f"{name} holds no video that can be decoded. Replace or remove it.")
    codec = container.streams.video[0].codec_context
    check_pixels(codec.height, codec.width, name)
    # Workers give the parallelism. A decoder's threads add work, and do not survive a fork.
    codec.thread_count = 1
    return container


def _quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90) % 4
