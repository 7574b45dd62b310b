"""The little that the audit keeps of one camera's video of one episode."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from etude.data.episode import spread

HEIGHT, WIDTH = 48, 64
_BACKGROUND_FRAMES = 15
_VISIBLE_CHANGE = 12
"""Grey levels."""


def thumbnails(frames: np.ndarray) -> np.ndarray:
    """uint8 (time, 48, 64, 3). Averaging hides most of what sensors and codecs add."""
    stride = max(min(frames.shape[1] // HEIGHT, frames.shape[2] // WIDTH) // 3, 1)
    images = map(Image.fromarray, frames[:, ::stride, ::stride])
    return np.stack([np.asarray(i.resize((WIDTH, HEIGHT), Image.Resampling.BOX)) for i in images])


@dataclass(frozen=True)
class Footage:
    """In grey levels. Changes are from each frame to the next, (time - 1,)."""

    brightest: np.ndarray
    mean_change: np.ndarray
    peak_change: np.ndarray
    first: np.ndarray
    last: np.ndarray
    """(48, 64), as is `first`."""
    background: np.ndarray
    """The median frame, in colour."""
    changing: float
    """The share of the image that is seldom its background."""

    @classmethod
    def of(cls, runs: Iterable[np.ndarray]) -> "Footage":
        """From the `thumbnails` of one run of frames after another, which it does not keep."""
        brightest, means, peaks, kept = [], [], [], []
        last, steps, every = np.empty((0, HEIGHT, WIDTH), np.int16), 0, 1
        for frames in runs:
            grey = np.concatenate([last, _grey(frames)])
            changes, last = np.abs(np.diff(grey, axis=0)), grey[-1:].copy()
            brightest.append(frames.max((1, 2, 3)))
            means.append(changes.mean((1, 2)))
            peaks.append(changes.max((1, 2)))
            kept += list(frames[-steps % every :: every].copy())
            steps += len(frames)
            while len(kept) > 4 * _BACKGROUND_FRAMES:
                kept, every = kept[::2], 2 * every
        sample = np.stack([kept[i] for i in spread(len(kept), _BACKGROUND_FRAMES)])
        background = np.sort(sample, axis=0)[len(sample) // 2].copy()
        differs = np.abs(_grey(sample) - _grey(background)) > _VISIBLE_CHANGE
        return cls(
            brightest=np.concatenate(brightest),
            mean_change=np.concatenate(means),
            peak_change=np.concatenate(peaks),
            first=_grey(kept[0]),
            last=last[0],
            background=background,
            changing=float((differs.mean(0) > 0.15).mean()),
        )


def _grey(frames: np.ndarray) -> np.ndarray:
    return (frames[..., 0].astype(np.int16) + frames[..., 1] + frames[..., 2]) // 3
