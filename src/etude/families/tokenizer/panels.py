"""Images laid out in labelled rows, large enough to look at."""

from collections.abc import Mapping

import numpy as np
from einops import rearrange
from PIL import Image, ImageDraw, ImageFont

_SIDE = 192
"""Images are enlarged by a whole factor, up to about this many pixels."""
_GAP = 2
_LABEL_HEIGHT = 24
_PAPER, _INK = 32, (240, 240, 240)


def labelled_rows(rows: Mapping[str, np.ndarray]) -> np.ndarray:
    """Put each row's images side by side under its label, and the rows under each other.

    Args:
        rows: Each uint8 (columns, ..., height, width, 3).

    Returns:
        (..., taller, wider, 3).
    """
    strips, zoom = [], max(1, _SIDE // max(max(row.shape[-3:-1]) for row in rows.values()))
    for label, images in rows.items():
        images = images.repeat(zoom, axis=-3).repeat(zoom, axis=-2)
        margins = [(0, 0)] * (images.ndim - 3) + [(0, _GAP), (_GAP, _GAP), (0, 0)]
        strip = rearrange(
            np.pad(images, margins, constant_values=_PAPER),
            "column ... height width rgb -> ... height (column width) rgb",
        )
        banner = _banner(label, strip.shape[-2])
        strips += [np.broadcast_to(banner, (*strip.shape[:-3], *banner.shape)), strip]
    return np.concatenate(strips, axis=-3)


def _banner(label: str, width: int) -> np.ndarray:
    banner = Image.new("RGB", (width, _LABEL_HEIGHT), (_PAPER,) * 3)
    ImageDraw.Draw(banner).text((6, 3), label, fill=_INK, font=ImageFont.load_default(15))
    return np.asarray(banner)
