"""Image arrays of any layout and range, as uint8 RGB."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from etude.data.columns import LazyColumn
from etude.data.episode import Column, spread
from etude.data.files.images import composite
from etude.data.frames import resize
from etude.data.limits import check_pixels
from etude.data.read_config import PixelRange, ReadConfig
from etude.errors import BadSampleError, DataError

_CHANNELS = (1, 3, 4)
_BOUNDS = {"0..255": (0, 255), "0..1": (0, 1), "-1..1": (-1, 1), "0..65535": (0, 65535)}
FLIPPED_AXES = {"none": (), "vertical": (-3,), "horizontal": (-2,), "both": (-3, -2)}
_SAMPLED_EPISODES = 6
_SAMPLED_RUN = 8


@dataclass(frozen=True)
class PixelFormat:
    """How one camera's frames are stored. It is decided once for a data set, never per frame."""

    size: tuple[int, int]
    range: PixelRange = "0..255"
    channels_first: bool = False
    bgr: bool = False
    flip: str = "none"

    def convert(self, frames: np.ndarray) -> np.ndarray:
        if frames.ndim == 3:
            frames = frames[..., None]
        elif self.channels_first:
            frames = np.moveaxis(frames, 1, -1)
        if frames.dtype != np.uint8 or self.range != "0..255":
            frames = _to_bytes(frames, *_BOUNDS[self.range])
        if frames.shape[-1] == 4:
            frames = composite(frames)
        elif frames.shape[-1] == 1:
            frames = frames.repeat(3, axis=-1)
        if self.bgr:
            frames = frames[..., ::-1]
        return np.ascontiguousarray(np.flip(frames, FLIPPED_AXES[self.flip]))

    def describe(self) -> str:
        """How this differs from plain RGB bytes; empty if it does not."""
        changes = {
            f"scaled from {self.range}": self.range != "0..255",
            "with its channels first": self.channels_first,
            "with red and blue swapped": self.bgr,
            f"flipped ({self.flip})": self.flip != "none",
        }
        return ", ".join(change for change, applies in changes.items() if applies)


class Camera(LazyColumn):
    def __init__(self, stored: Column, pixels: PixelFormat, stills: bool) -> None:
        self.stored, self.pixels, self.stills = stored, pixels, stills
        self.shape, self.dtype = (len(stored), *pixels.size, 3), np.dtype(np.uint8)

    def read(self, start: int, stop: int) -> np.ndarray:
        return resize(self.pixels.convert(self.stored[start:stop]), self.pixels.size)

    def __getitem__(self, steps: Any, /) -> np.ndarray:
        if self.stills and isinstance(steps, int | np.integer):  # A lone still keeps its own size.
            return self.pixels.convert(self.stored[steps][None])[0]
        return super().__getitem__(steps)


def could_be_frames(shape: tuple[int, ...]) -> bool:
    """Whether one step's shape can be taken for an image, if the user says that it is one."""
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {*_CHANNELS}))


def judge_pixels(key: str, columns: Sequence[Column], options: ReadConfig) -> PixelFormat:
    """Decide a camera's format from its columns in a few episodes."""
    shape = columns[0].shape[1:]
    if not could_be_frames(shape) or columns[0].dtype.kind not in "buif":
        raise DataError(f"{key} has shape {shape} at each step, so it cannot be a camera.")
    first = len(shape) == 3 and _has_channels_first(key, shape, options.layout)
    height, width = shape[1:] if first else shape[:2]
    check_pixels(height, width, key)
    return PixelFormat(
        size=(height, width),
        range=options.pixel_range or _judge_range(key, columns),
        channels_first=first,
        bgr=options.channel_order == "bgr",
        flip=options.flip or "none",
    )


def _has_channels_first(key: str, shape: tuple[int, ...], layout: str | None) -> bool:
    first, last = shape[0] in _CHANNELS, shape[2] in _CHANNELS
    if first != last:
        return first
    if layout is None:
        raise DataError(
            f"The frames of {key} have shape {shape}, so their channels could be first or last. "
            "Say which with --read.layout chw or --read.layout hwc."
        )
    return layout == "chw"


def _judge_range(key: str, columns: Sequence[Column]) -> PixelRange:
    dtype = columns[0].dtype
    if dtype == np.uint8:
        return "0..255"
    low = high = 0.0
    for index in spread(len(columns), _SAMPLED_EPISODES):
        middle = len(columns[index]) // 2
        try:
            frames = columns[index][max(middle - _SAMPLED_RUN, 0) : middle + _SAMPLED_RUN]
        except BadSampleError:
            continue
        finite = frames[np.isfinite(frames)]
        low, high = float(finite.min(initial=low)), float(finite.max(initial=high))
    # The margins allow for the overshoot that resampling leaves.
    if high <= 1.5 and low >= -1.5 and dtype.kind in "bf":
        return "-1..1" if low < -0.25 else "0..1"
    if low >= -0.25 * high and high <= 65535:
        return "0..255" if high <= 384 else "0..65535"
    raise DataError(
        f"The pixels of {key} run from {low:.4g} to {high:.4g}, which is no usual range. "
        "Undo any normalisation, or name the range with --read.pixel-range."
    )


def _to_bytes(frames: np.ndarray, black: int, white: int) -> np.ndarray:
    values = frames.astype(np.float32)
    if (black, white) != (0, 255):
        values -= black
        values *= 255 / (white - black)
    if np.isnan(values.max()):
        raise BadSampleError("A camera's frames hold NaN. `etude inspect` names the episode.")
    return np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)
