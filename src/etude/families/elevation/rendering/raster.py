"""Which triangle each pixel sees: a scanline rasteriser with a depth buffer, in whole arrays."""

from typing import NamedTuple

import numpy as np

_PIXELS_AT_ONCE = 4_000_000
_OVERLAP = 1e-6
"""Pixels by which triangles are widened, so that rounding opens no cracks between them."""


class Hits(NamedTuple):
    """The pixels that the object covers."""

    pixels: np.ndarray
    """Their indices in the flattened image."""
    triangles: np.ndarray
    weights: np.ndarray
    """Of the triangle's corners, (pixels, 3), corrected for perspective."""


def rasterise(x: np.ndarray, y: np.ndarray, nearness: np.ndarray, size: int) -> Hits:
    """Each argument is (3 corners, triangles). Pixel centres lie at whole x and y.

    Args:
        nearness: One over the depth, which unlike the depth is linear across the image.
    """
    top, bottom = np.ceil(y.min(axis=0)).clip(0), np.floor(y.max(axis=0)).clip(max=size - 1)
    left, right = np.ceil(x.min(axis=0)).clip(0), np.floor(x.max(axis=0)).clip(max=size - 1)
    area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
    shown = np.flatnonzero((top <= bottom) & (left <= right) & (area != 0))
    x, y, nearness = (values.take(shown, axis=1).astype(float) for values in (x, y, nearness))
    top, heights = top[shown].astype(int), (bottom - top + 1)[shown].astype(int)

    # A corner's weight is a plane over the image: (per x, per y or constant; corner; triangle).
    x1, x2, y1, y2 = x[[1, 2, 0]], x[[2, 0, 1]], y[[1, 2, 0]], y[[2, 0, 1]]
    planes = np.stack([y1 - y2, x2 - x1, x1 * y2 - x2 * y1])
    planes *= nearness / np.copysign(np.abs(planes[2].sum(axis=0)) + 1e-30, area[shown])

    # Positive floats sort as their bits do, so one maximum finds the nearest triangle's number.
    nearest = np.zeros(size * size, np.int64)
    batches = np.cumsum(heights * (right - left + 1)[shown], dtype=float) // _PIXELS_AT_ONCE
    for batch in np.split(np.arange(len(shown)), np.flatnonzero(np.diff(batches)) + 1):
        owners, rows = _runs(top[batch], heights[batch])
        pixels, spans, near = _fill(planes.take(batch[owners], axis=2), rows, size)
        bits = near.astype(np.float32).view(np.int32).astype(np.int64)
        np.maximum.at(nearest, pixels, bits << 32 | batch[owners][spans])

    pixels = np.flatnonzero(nearest)
    seen = nearest[pixels] & 0xFFFFFFFF
    per_x, per_y, constant = planes.take(seen, axis=2)
    weights = per_x * (pixels % size) + per_y * (pixels // size) + constant
    return Hits(pixels, shown[seen], (weights / weights.sum(axis=0)).T.astype(np.float32))


def _fill(planes: np.ndarray, rows: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """For each pixel within some rows of triangles: its index, its span and its nearness."""
    slopes, levels = planes[0], planes[1] * rows + planes[2]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = -levels / slopes
    first = np.ceil(np.where(slopes > 0, crossings, 0).max(axis=0) - _OVERLAP).clip(0, size)
    last = np.floor(np.where(slopes < 0, crossings, size).min(axis=0) + _OVERLAP).clip(-1, size - 1)
    spans, columns = _runs(first.astype(int), (last - first + 1).clip(0).astype(int))
    nearness = slopes.sum(axis=0)[spans] * columns + levels.sum(axis=0)[spans]
    return rows[spans] * size + columns, spans, nearness


def _runs(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of consecutive numbers, end to end: for each number its run, and the number."""
    runs = np.arange(len(counts)).repeat(counts)
    return runs, np.arange(len(runs)) + (firsts - counts.cumsum() + counts)[runs]
