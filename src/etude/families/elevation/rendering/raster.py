"""Which triangle each pixel sees: a scanline rasteriser with a depth buffer, compiled by numba."""

from typing import NamedTuple

import numba
import numpy as np

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")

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
    _, owners, planes = _drawn(x, y, nearness, size)
    pixels = np.flatnonzero(owners >= 0)
    triangles, weights = owners[pixels], np.empty((len(pixels), 3), np.float32)
    _weigh(planes, pixels, triangles, size, weights)
    return Hits(pixels, triangles, weights)


def nearest(x: np.ndarray, y: np.ndarray, nearness: np.ndarray, size: int) -> np.ndarray:
    """The greatest nearness at each pixel, (size, size), and 0 where there is nothing."""
    return _drawn(x, y, nearness, size)[0].reshape(size, size)


def _drawn(x: np.ndarray, y: np.ndarray, nearness: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    x, y, nearness = (np.ascontiguousarray(values, np.float32) for values in (x, y, nearness))
    depths, owners = np.zeros(size * size, np.float32), np.full(size * size, -1)
    # A corner's weight is a plane over the image: (triangle; corner; per x, per y or constant).
    planes = np.empty((x.shape[1], 3, 3))
    _fill(x, y, nearness, size, depths, owners, planes)
    return depths, owners, planes


@kernel
def _fill(
    x: np.ndarray,
    y: np.ndarray,
    nearness: np.ndarray,
    size: int,
    depths: np.ndarray,
    owners: np.ndarray,
    planes: np.ndarray,
) -> None:
    for t in range(x.shape[1]):
        top = max(np.ceil(min(y[0, t], y[1, t], y[2, t])), 0.0)
        bottom = min(np.floor(max(y[0, t], y[1, t], y[2, t])), size - 1.0)
        left, right = min(x[0, t], x[1, t], x[2, t]), max(x[0, t], x[1, t], x[2, t])
        area = (x[1, t] - x[0, t]) * (y[2, t] - y[0, t]) - (x[2, t] - x[0, t]) * (y[1, t] - y[0, t])
        if top > bottom or np.ceil(left) > np.floor(right) or area == 0:
            continue
        for c in range(3):
            x1, x2 = np.float64(x[c - 2, t]), np.float64(x[c - 1, t])
            y1, y2 = np.float64(y[c - 2, t]), np.float64(y[c - 1, t])
            planes[t, c, 0], planes[t, c, 1], planes[t, c, 2] = y1 - y2, x2 - x1, x1 * y2 - x2 * y1
        whole = np.copysign(abs(planes[t, 0, 2] + planes[t, 1, 2] + planes[t, 2, 2]) + 1e-30, area)
        for c in range(3):
            for term in range(3):
                planes[t, c, term] *= nearness[c, t] / whole

        for row in range(int(top), int(bottom) + 1):
            first, last, slope, level = 0.0, float(size), 0.0, 0.0
            for c in range(3):
                own_slope, own_level = planes[t, c, 0], planes[t, c, 1] * row + planes[t, c, 2]
                slope, level = slope + own_slope, level + own_level
                if own_slope > 0:
                    first = max(first, -own_level / own_slope)
                elif own_slope < 0:
                    last = min(last, -own_level / own_slope)
            first = min(np.ceil(first - _OVERLAP), size)
            last = min(max(np.floor(last + _OVERLAP), -1), size - 1)
            for column in range(int(first), int(last) + 1):
                near, pixel = np.float32(slope * column + level), row * size + column
                if near >= depths[pixel]:
                    depths[pixel], owners[pixel] = near, t


@kernel
def _weigh(
    planes: np.ndarray, pixels: np.ndarray, triangles: np.ndarray, size: int, weights: np.ndarray
) -> None:
    for n in range(len(pixels)):
        t, row, column = triangles[n], pixels[n] // size, pixels[n] % size
        a = planes[t, 0, 0] * column + planes[t, 0, 1] * row + planes[t, 0, 2]
        b = planes[t, 1, 0] * column + planes[t, 1, 1] * row + planes[t, 1, 2]
        c = planes[t, 2, 0] * column + planes[t, 2, 1] * row + planes[t, 2, 2]
        total = a + b + c
        weights[n, 0], weights[n, 1], weights[n, 2] = a / total, b / total, c / total
