"""Several episodes as one video."""

from collections.abc import Sequence

import numpy as np

from etude.data.frames import resize

_SIDE = 128
_BORDER = 4
_PAUSE = 8
"""Frames at the end, to show how the longest episode turned out."""
_COLOURS = {True: (46, 160, 67), False: (207, 34, 46), None: (128, 128, 128)}


def side_by_side(
    episodes: Sequence[Sequence[np.ndarray]], successes: Sequence[bool | None]
) -> np.ndarray:
    """Uint8 (time, height, width, 3). An episode that has ended stays, framed by its outcome."""
    length = max(map(len, episodes)) + _PAUSE
    tiles = []
    for frames, success in zip(episodes, successes, strict=True):
        height, width, _ = frames[0].shape
        shown = resize(np.array(frames), (_SIDE, round(_SIDE * width / height)))
        tile = np.full(
            (length, _SIDE + 2 * _BORDER, shown.shape[2] + 2 * _BORDER, 3), 255, np.uint8
        )
        tile[len(frames) - 1 :] = _COLOURS[success]
        steps = np.arange(length).clip(max=len(frames) - 1)
        tile[:, _BORDER:-_BORDER, _BORDER:-_BORDER] = shown[steps]
        tiles.append(tile)
    return np.concatenate(tiles, axis=2)
